package local

import (
	"context"
	"time"

	"example.com/muster/agent/checks"
	"example.com/muster/internal/model"
)

// minDeregisterAfter is Consul's floor, which clients that ask for less rely on.
const minDeregisterAfter = time.Minute

func (s *State) checkOptions() checks.Options {
	return checks.Options{OutputMaxSize: s.config.CheckOutputMaxSize, TLS: s.opts.CheckTLS}
}

// start sets a check going, if the State is running. The caller holds mu.
func (s *State) start(c *check) {
	if s.running == nil {
		return
	}
	ctx, cancel := context.WithCancel(s.running)
	c.cancel = cancel
	s.armReaper(c)
	opts := s.checkOptions()
	report := func(result checks.Result) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if ctx.Err() == nil && s.setState(c, result) {
			s.refreshAliases()
		}
	}
	switch kind, forbidden := c.def.Type(), s.config.allowScript(c); {
	case isMaintenance(c.def.ID), s.aliases[c.def.ID] == c:
	case forbidden != nil:
		// It was stored while scripts were allowed. Dropping it would make its service look healthy.
		s.setState(c, checks.Result{Status: model.HealthCritical, Output: forbidden.Error()})
	case kind == model.CheckTTL:
		s.armExpiry(c)
	case kind == model.CheckAlias:
		token := func() string { return s.tokens().forEntry(c.def.Token, c.fromConfig) }
		s.workers.Go(func() { checks.RunAlias(ctx, c.def, s.opts.Catalog, token, report) })
	default:
		s.workers.Go(func() { checks.Run(ctx, c.def, opts, report) })
	}
}

// stop ends a check's goroutine and timers. The caller holds mu.
func (c *check) stop() {
	if c.cancel != nil {
		c.cancel()
		c.cancel = nil
	}
	stopTimer(&c.expiry)
	stopTimer(&c.reaper)
}

func stopTimer(t **time.Timer) {
	if *t != nil {
		(*t).Stop()
		*t = nil
	}
}

// setState records a result and reports whether it is news. The caller holds mu.
func (s *State) setState(c *check, state checks.Result) bool {
	if !c.unproven && state.Status == c.entry.Status && state.Output == c.entry.Output {
		return false
	}
	previous := c.entry.Status
	switch {
	case state.Status == model.HealthPassing && previous != state.Status:
		s.log.Info("check is now passing", "check", c.def.ID)
	case state.Status != model.HealthPassing && (previous != state.Status || c.entry.Output == "" && state.Output != ""):
		// The output stays out of the log: it is another program's, and may hold anything.
		s.log.Warn("check is now "+state.Status, "check", c.def.ID)
	}
	c.entry, c.unproven = s.describe(c, state), false
	if previous != state.Status {
		s.armReaper(c)
	}
	s.unsettle(key{checkID: c.def.ID})
	s.markChanged()
	return true
}

// refreshAliases updates the checks that mirror this node. The caller holds mu.
func (s *State) refreshAliases() {
	for _, c := range s.aliases {
		walk := aliasWalk{state: s, seen: map[string]bool{}}
		walk.visit("")
		walk.visit(c.def.AliasService)
		if c.unproven && walk.unproven {
			continue
		}
		result := checks.Mirror(walk.targets)
		if id := c.def.AliasService; id != "" && s.services[id] == nil {
			result = checks.Missing(id, s.opts.NodeName)
		}
		s.setState(c, result)
	}
}

// aliasWalk collects the real checks behind an alias. Looking through other
// aliases, not at them, stops a cycle from holding itself critical.
type aliasWalk struct {
	state    *State
	seen     map[string]bool
	targets  []*model.HealthCheck
	unproven bool
}

func (w *aliasWalk) visit(serviceID string) {
	if w.seen[serviceID] {
		return
	}
	w.seen[serviceID] = true
	for id, c := range w.state.owned[serviceID] {
		switch target := c.def.AliasService; {
		case w.state.aliases[id] == nil:
			w.targets = append(w.targets, c.entry)
			w.unproven = w.unproven || c.unproven
		case target != "" && w.state.services[target] == nil:
			w.targets = append(w.targets, w.state.describe(c, checks.Missing(target, w.state.opts.NodeName)))
		default:
			w.visit(target)
		}
	}
}

// armReaper keeps the timer of deregister_critical_service_after in line with
// the check's state. The caller holds mu.
func (s *State) armReaper(c *check) {
	stopTimer(&c.reaper)
	if c.entry.Status != model.HealthCritical {
		c.criticalSince = time.Time{}
		return
	}
	if c.criticalSince.IsZero() {
		c.criticalSince = time.Now()
	}
	if c.cancel != nil && c.def.ServiceID != "" && c.def.DeregisterCriticalServiceAfter > 0 {
		c.reaper = time.AfterFunc(time.Until(c.reapTime()), func() { s.reap(c) })
	}
}

func (c *check) reapTime() time.Time {
	return c.criticalSince.Add(max(c.def.DeregisterCriticalServiceAfter.Std(), minDeregisterAfter))
}

func (s *State) reap(c *check) {
	s.edit.Lock()
	defer s.edit.Unlock()
	s.mu.Lock()
	due := c.reaper != nil && !time.Now().Before(c.reapTime())
	s.mu.Unlock()
	if !due {
		return
	}
	if err := s.commit(s.removal(c.def.ServiceID)); err != nil {
		s.log.Error("cannot deregister a critical service; will try again", "service", c.def.ServiceID, "error", err)
		s.mu.Lock()
		defer s.mu.Unlock()
		if c.reaper != nil {
			c.reaper.Reset(minDeregisterAfter)
		}
		return
	}
	s.log.Info("deregistered a service that stayed critical", "service", c.def.ServiceID, "check", c.def.ID)
}
