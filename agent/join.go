package agent

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"

	"golang.org/x/sync/errgroup"

	"example.com/muster/agent/config"
	"example.com/muster/agent/internal/agentapi"
	"example.com/muster/agent/retryjoin"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/standing"
	"example.com/muster/internal/tlsconf"
)

// joiner connects one gossip pool to its join loop.
type joiner struct {
	// name is the pool's section in `agent info`.
	name     string
	pool     *gossip.Pool
	port     uint16
	dial     func(ctx context.Context, addr netip.AddrPort, onlyCluster string) gossip.Contact
	settings func(*config.Config) config.Join
	standing func() standing.Standing
	changed  func() <-chan struct{}
	memory   *memory
	loop     *retryjoin.Loop
}

func (a *Agent) joiners() []*joiner {
	if a.wan == nil {
		return []*joiner{a.lan}
	}
	return []*joiner{a.lan, a.wan}
}

func (a *Agent) startJoiners(context.Context) error {
	discovered := func() {}
	if a.server != nil {
		discovered = a.server.Discovered
	}
	a.lan = &joiner{
		name: "retry_join_lan", pool: a.node.LAN(), port: a.config.Ports.SerfLAN, standing: a.standing, changed: a.node.Changed,
		dial:     a.dialer(a.node.LAN()),
		settings: func(c *config.Config) config.Join { return c.JoinLAN },
	}
	a.prepareLoop(a.lan, "retry_join", lanMemoryFile, discovered)
	if a.server != nil && a.server.WAN() != nil {
		a.wan = &joiner{
			name: "retry_join_wan", pool: a.server.WAN(), port: a.config.Ports.SerfWAN, standing: a.server.WANStanding, changed: a.server.WAN().Changed,
			dial:     a.dialer(a.server.WAN()),
			settings: func(c *config.Config) config.Join { return c.JoinWAN },
		}
		a.prepareLoop(a.wan, "retry_join_wan", wanMemoryFile, func() {})
		a.wan.memory.except = a.config.Datacenter
	}
	a.declareMetrics()
	return nil
}

func (a *Agent) prepareLoop(j *joiner, setting, file string, discovered func()) {
	s := j.settings(a.config)
	j.memory = loadMemory(a.dir, file, a.config.Datacenter, s)
	j.loop = retryjoin.NewLoop(retryjoin.LoopOptions{
		Pool: j, Sources: s.Retry, Setting: setting, Port: j.port, Interval: s.RetryInterval, Max: s.RetryMax,
		Discovered: discovered, Logger: a.log.Named(j.name),
	})
}

// standing adds the servers' troubles, and what the node does not know of: a certificate that cannot be had.
func (a *Agent) standing() standing.Standing {
	st := a.node.Standing()
	for _, f := range a.node.Troubles() {
		if f.Code.IsWarning() {
			st.Warnings = append(st.Warnings, f)
		} else {
			st.Faults = append(st.Faults, f)
		}
	}
	if a.attester != nil {
		a.attester.Amend(&st)
	}
	if a.autocert == nil || a.autocert.Ready() {
		return st
	}
	if err := a.autocert.Err(); err != nil && st.Leader != "" {
		hint := "set auto_encrypt.allow_tls on the servers, and give acl.tokens.agent node:write on this node"
		if _, tlsHint, ok := tlsconf.Explain(err); ok {
			hint = tlsHint
		}
		st.Faults = append(st.Faults, *fault.New(fault.TLSFailed, "auto_encrypt has no certificate: %v", err).Fix("%s", hint))
	}
	// Nothing can be asked of the leader yet, so the agent is not ready.
	st.Leader, st.Waiting = "", "a certificate from the servers"
	return st
}

// join tries start_join once, and then sets the loops going.
func (a *Agent) join(ctx context.Context) error {
	for _, j := range a.joiners() {
		if sources := j.settings(a.config).Start; len(sources) > 0 {
			if _, err := j.joinOnce(ctx, sources...); err != nil {
				return fmt.Errorf("-join (start_join) reached nobody: %w\nUse -retry-join to keep trying instead", err)
			}
		}
		a.member.run(j.loop.Run)
		a.member.run(func(ctx context.Context) error { return j.memory.follow(ctx, j.pool) })
	}
	return nil
}

// joinOnce dials all that the sources find. It fails if nothing answered, not even this agent.
func (j *joiner) joinOnce(ctx context.Context, sources ...*retryjoin.Source) (agentapi.JoinResult, error) {
	const maxDials, maxErrors = 64, 8
	var mu sync.Mutex
	var result agentapi.JoinResult
	var errs []error
	var dials errgroup.Group
	dials.SetLimit(maxDials)
	var lookups sync.WaitGroup
	record := func(c retryjoin.Contact, err error) {
		mu.Lock()
		defer mu.Unlock()
		switch {
		case err != nil:
			errs = append(errs, err)
		case c.Fault != nil:
			errs = append(errs, fmt.Errorf("%s: %w", c.Fault.Code, c.Fault))
		case c.Self:
			result.Self = true
		default:
			result.Joined++
		}
	}
	for _, source := range sources {
		lookups.Go(func() {
			found, err := source.Lookup(ctx, j.port)
			if err != nil {
				record(retryjoin.Contact{}, withHint(err))
			}
			for _, addr := range found.Addrs {
				dials.Go(func() error {
					record(j.Join(ctx, addr, ""), nil)
					return nil
				})
			}
		})
	}
	lookups.Wait()
	_ = dials.Wait()
	if result.Joined > 0 || result.Self {
		return result, nil
	}
	return result, errors.Join(errs[:min(len(errs), maxErrors)]...)
}

// withHint spells out a look-up's reason and hint, for callers that print only the error.
func withHint(err error) error {
	if e, ok := errors.AsType[*retryjoin.Error](err); ok && e.Hint != "" {
		return fmt.Errorf("%s: %w; %s", e.Reason, err, e.Hint)
	}
	return err
}

func (j *joiner) Join(ctx context.Context, addr netip.AddrPort, onlyCluster string) retryjoin.Contact {
	c := j.dial(ctx, addr, onlyCluster)
	return retryjoin.Contact{Self: c.Self, Name: c.Peer.Name, Fault: c.Fault}
}

func (j *joiner) Alive(name string) bool {
	m, ok := j.pool.Member(name)
	return ok && m.Live()
}

func (j *joiner) Standing() standing.Standing { return j.standing() }

func (j *joiner) Changed() <-chan struct{} { return j.changed() }

func (j *joiner) Remembered() ([]netip.AddrPort, string) { return j.memory.recall() }

// JoinStatus returns the LAN join loop's status, and a channel that is closed when its state or reason next changes.
func (a *Agent) JoinStatus() (retryjoin.Status, <-chan struct{}) {
	changed := a.lan.loop.Changed()
	return a.lan.loop.Status(), changed
}
