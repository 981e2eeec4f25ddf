package local

import (
	"cmp"
	"maps"
	"reflect"
	"time"

	"example.com/muster/agent/checks"
	"example.com/muster/internal/model"
)

// change is a set of additions and removals that readers and the catalog see
// as one. A nil value removes its ID.
type change struct {
	services map[string]*service
	checks   map[string]*check
}

func newChange() *change {
	return &change{services: map[string]*service{}, checks: map[string]*check{}}
}

func (ch *change) addService(def *model.ServiceDefinition, fromConfig bool) {
	bare := *def
	bare.ID, bare.Check, bare.Checks = def.ServiceID(), nil, nil
	ch.services[bare.ID] = &service{def: &bare, fromConfig: fromConfig, entry: bare.NodeService(), ownTags: true}
	for _, c := range def.CheckDefinitions() {
		ch.addCheck(c, fromConfig)
	}
}

func (ch *change) addCheck(def *model.CheckDefinition, fromConfig bool) {
	named := *def
	named.ID = def.CheckID()
	ch.checks[named.ID] = &check{def: &named, fromConfig: fromConfig}
}

// serviceAfter returns the service as it will be once ch is applied.
func (s *State) serviceAfter(ch *change, id string) *service {
	if svc, ok := ch.services[id]; ok {
		return svc
	}
	return s.services[id]
}

// commit stores and applies a change. The caller holds edit.
func (s *State) commit(ch *change) error {
	s.dropUnchanged(ch)
	if err := s.persist(ch); err != nil {
		return err
	}
	s.apply(ch)
	return nil
}

// dropUnchanged makes a repeated registration cost nothing and disturb no check.
func (s *State) dropUnchanged(ch *change) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(ch.services, func(id string, svc *service) bool {
		old := s.services[id]
		// Registering again through the API takes overridden tags back; a reload does not.
		return svc != nil && old != nil && svc.fromConfig == old.fromConfig && reflect.DeepEqual(svc.def, old.def) &&
			(svc.fromConfig || sameService(svc.entry, old.entry))
	})
	maps.DeleteFunc(ch.checks, func(id string, c *check) bool {
		old := s.checks[id]
		return c != nil && old != nil && c.fromConfig == old.fromConfig && reflect.DeepEqual(c.def, old.def)
	})
}

// apply changes the state in memory. The caller holds edit.
func (s *State) apply(ch *change) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, svc := range ch.services {
		if svc != nil {
			s.services[id] = svc
			delete(s.removed, key{serviceID: id})
		} else if old := s.services[id]; old != nil {
			s.removed[key{serviceID: id}] = old.def.Token
			delete(s.services, id)
		}
	}
	for id, c := range ch.checks {
		s.unsettle(key{checkID: id})
		old := s.checks[id]
		if old != nil {
			s.unlink(old)
		}
		if c != nil {
			s.link(c, old)
		}
	}
	for id := range ch.services {
		s.serviceChanged(id)
	}
	s.refreshAliases()
	s.markChanged()
}

// serviceChanged updates what depends on a service's entry. The caller holds mu.
func (s *State) serviceChanged(id string) {
	s.unsettle(key{serviceID: id})
	for _, c := range s.owned[id] {
		s.unsettle(key{checkID: c.def.ID})
		c.entry = s.describe(c, checks.Result{Status: c.entry.Status, Output: c.entry.Output})
	}
	s.servicesChanged.Fire()
}

func (s *State) unlink(c *check) {
	id, owner := c.def.ID, c.def.ServiceID
	c.stop()
	s.removed[key{checkID: id}] = c.def.Token
	delete(s.checks, id)
	delete(s.aliases, id)
	delete(s.owned[owner], id)
	if len(s.owned[owner]) == 0 {
		delete(s.owned, owner)
	}
}

// link adds c in place of old, which may be nil.
func (s *State) link(c, old *check) {
	id, owner := c.def.ID, c.def.ServiceID
	state := checks.Result{Status: cmp.Or(c.def.Status, model.HealthCritical)}
	c.beat = checks.Heartbeat{Status: state.Status, At: time.Now()}
	if c.continues(old) {
		state = checks.Result{Status: old.entry.Status, Output: old.entry.Output}
		c.unproven, c.criticalSince, c.beat, c.savedBeat = old.unproven, old.criticalSince, old.beat, old.savedBeat
	}
	c.entry = s.describe(c, state)

	delete(s.removed, key{checkID: id})
	s.checks[id] = c
	if s.owned[owner] == nil {
		s.owned[owner] = map[string]*check{}
	}
	s.owned[owner][id] = c
	if c.def.Type() == model.CheckAlias && cmp.Or(c.def.AliasNode, s.opts.NodeName) == s.opts.NodeName {
		s.aliases[id] = c
	}
	s.start(c)
}

// continues reports whether c takes over the state of old. Either may be nil.
func (c *check) continues(old *check) bool {
	return c != nil && old != nil && c.def.Type() == old.def.Type() && c.def.ServiceID == old.def.ServiceID
}

// describe returns the catalog's form of a check in the given state.
func (s *State) describe(c *check, state checks.Result) *model.HealthCheck {
	entry := &model.HealthCheck{
		Node:        s.opts.NodeName,
		CheckID:     c.def.ID,
		Name:        c.def.Name,
		Status:      state.Status,
		Notes:       c.def.Notes,
		Output:      state.Output,
		ServiceID:   c.def.ServiceID,
		ServiceTags: []string{},
		Type:        cmp.Or(c.def.Type(), model.CheckMaintenance),
	}
	if svc := s.services[c.def.ServiceID]; svc != nil {
		entry.ServiceName, entry.ServiceTags = svc.entry.Service, svc.entry.Tags
	}
	return entry
}
