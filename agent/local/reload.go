package local

import (
	"fmt"

	"example.com/muster/internal/model"
)

// Reload replaces everything that came from the config. What was registered
// through the API stays, unless the config has the same ID. Checks keep their
// state. After an error nothing has changed.
func (s *State) Reload(config Config) error {
	s.edit.Lock()
	defer s.edit.Unlock()
	return s.reload(config)
}

func (s *State) reload(config Config) error {
	ch, err := s.configChange(config)
	if err != nil {
		return err
	}
	s.dropUnchanged(ch)
	// The files only lose entries here, and the next start would drop those again.
	if err := s.persist(ch); err != nil {
		s.log.Warn("cannot update a stored registration", "error", err)
	}
	s.mu.Lock()
	old := s.config
	s.config, s.unsettled = config, nil
	for id, c := range s.checks {
		_, replaced := ch.checks[id]
		if !replaced && (old.CheckOutputMaxSize != config.CheckOutputMaxSize || (old.allowScript(c) == nil) != (config.allowScript(c) == nil)) {
			c.stop()
			s.start(c)
		}
	}
	s.mu.Unlock()
	s.apply(ch)
	return nil
}

// configChange returns the change that makes the state match config.
func (s *State) configChange(config Config) (*change, error) {
	ch, err := config.entries()
	if err != nil {
		return nil, err
	}
	for id, svc := range s.services {
		if svc.fromConfig && ch.services[id] == nil {
			ch.services[id] = nil
		}
	}
	for id, c := range ch.checks {
		owner := c.def.ServiceID
		if owner == "" || s.serviceAfter(ch, owner) != nil {
			continue
		}
		if !s.store.damaged[serviceFile(owner)] {
			return nil, fmt.Errorf("check %q: ServiceID %q does not exist; define that service, or remove service_id", id, owner)
		}
		s.log.Warn("skipping a check whose service's stored registration is damaged", "check", id, "service", owner)
		delete(ch.checks, id)
	}
	for id, c := range s.checks {
		orphan := c.def.ServiceID != "" && s.serviceAfter(ch, c.def.ServiceID) == nil
		if ch.checks[id] == nil && (c.fromConfig || orphan) {
			ch.checks[id] = nil
		}
	}
	return ch, nil
}

// entries validates the config's services and checks. As in Consul, the last
// definition of an ID counts.
func (config *Config) entries() (*change, error) {
	ch := newChange()
	last := map[string]int{}
	for i, def := range config.Services {
		last[def.ServiceID()] = i
	}
	for i, def := range config.Services {
		if err := validateService(&def); err != nil {
			return nil, fmt.Errorf("service %q: %w", def.ServiceID(), err)
		}
		if last[def.ServiceID()] == i {
			ch.addService(&def, true)
		}
	}
	for _, def := range config.Checks {
		if err := def.Validate(); err != nil {
			return nil, fmt.Errorf("check %q: %w", def.CheckID(), err)
		}
		ch.addCheck(&def, true)
	}
	for id, c := range ch.checks {
		if err := config.allowScript(c); err != nil {
			return nil, fmt.Errorf("check %q: %w", id, err)
		}
	}
	return ch, nil
}

// restore loads the stored registrations, the config and the TTL states.
func (s *State) restore(config Config) error {
	stored, consulStates := newChange(), s.store.takeOver()
	for _, r := range s.store.records() {
		if r.Service != nil {
			stored.addService(r.Service, false)
		}
		for _, def := range r.Checks {
			stored.addCheck(def, false)
		}
	}
	s.apply(stored)
	if err := s.reload(config); err != nil {
		return err
	}
	for _, svc := range s.services {
		svc.ownTags = false
	}
	var ttls []string
	for id, c := range s.checks {
		switch c.def.Type() {
		case model.CheckTTL:
			ttls = append(ttls, id)
		case "":
		default:
			c.unproven = true
		}
	}
	beats := s.store.heartbeats(ttls)
	s.adoptHeartbeats(beats, consulStates)
	for id, beat := range beats {
		c := s.checks[id]
		c.beat, c.savedBeat = beat, beat
		c.entry = s.describe(c, c.ttlState())
	}
	return nil
}
