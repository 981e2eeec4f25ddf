package local

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"

	"example.com/muster/internal/model"
)

// maxChecksPerWrite keeps a request far below the size limit of an RPC.
const maxChecksPerWrite = 64

// write is one request to the catalog. Without register it removes key.
type write struct {
	key      key
	token    string
	register *model.RegisterRequest
}

// repeatedBy reports whether next would be refused for the same reason as w.
func (w write) repeatedBy(next write) bool {
	if w.token != next.token || (w.register == nil) != (next.register == nil) {
		return false
	}
	return w.register == nil || w.register.Service == next.register.Service
}

// plan returns the writes that would bring the catalog in line, and when the
// first output that it holds back is due. Additions come before removals, so
// that a service whose checks are replaced is never without any.
func (y *syncer) plan(tokens Tokens) (writes []write, nextOutput time.Time) {
	s := y.state
	s.mu.Lock()
	defer s.mu.Unlock()

	if !y.nodeInSync() {
		req := y.request()
		req.SkipNodeUpdate = false
		writes = append(writes, write{token: tokens.forNode(), register: req})
	}

	// An entry stays unsettled until a plan finds nothing to do about it, now or later.
	unsettled := y.unsettled()
	s.unsettled = map[key]bool{}

	// A service travels with its checks, or it would look healthy in between.
	carriers := map[string]write{}
	for k := range unsettled {
		id, svc := k.serviceID, s.services[k.serviceID]
		if svc == nil {
			continue
		}
		if sameService(svc.entry, y.services[id]) {
			svc.ownTags = false
			continue
		}
		w := write{key{serviceID: id}, tokens.forEntry(svc.def.Token, svc.fromConfig), y.request()}
		w.register.Service = svc.entry
		carriers[id] = w
		s.unsettle(k)
	}
	// Node checks go first, so that a node in maintenance never shows a healthy service.
	var afterServices []write
	now := time.Now()
	for k := range unsettled {
		id, c := k.checkID, s.checks[k.checkID]
		if c == nil {
			continue
		}
		entry, stale, due := y.compare(c, now)
		if stale || !due.IsZero() {
			s.unsettle(k)
		}
		if !due.IsZero() && (nextOutput.IsZero() || due.Before(nextOutput)) {
			nextOutput = due
		}
		if !stale {
			continue
		}
		if carrier, ok := carriers[c.def.ServiceID]; ok && len(carrier.register.Checks) < maxChecksPerWrite {
			carrier.register.Checks = append(carrier.register.Checks, entry)
			continue
		}
		token := tokens.forEntry(c.def.Token, c.fromConfig)
		if svc := s.services[c.def.ServiceID]; svc != nil && c.def.Token == "" {
			token = tokens.forEntry(svc.def.Token, svc.fromConfig)
		}
		w := write{key{checkID: id}, token, y.request()}
		w.register.Checks = []*model.HealthCheck{entry}
		if c.def.ServiceID == "" {
			writes = append(writes, w)
		} else {
			afterServices = append(afterServices, w)
		}
	}
	return slices.Concat(writes, slices.Collect(maps.Values(carriers)), afterServices, y.removals(unsettled, tokens)), nextOutput
}

// unsettled returns the entries to compare. The caller holds mu.
func (y *syncer) unsettled() map[key]bool {
	s := y.state
	if s.unsettled != nil {
		return s.unsettled
	}
	all := map[key]bool{}
	for _, ids := range []iter.Seq[string]{maps.Keys(s.services), maps.Keys(y.services)} {
		for id := range ids {
			all[key{serviceID: id}] = true
		}
	}
	for _, ids := range []iter.Seq[string]{maps.Keys(s.checks), maps.Keys(y.checks)} {
		for id := range ids {
			all[key{checkID: id}] = true
		}
	}
	for k := range s.removed {
		all[k] = true
	}
	return all
}

func (y *syncer) request() *model.RegisterRequest {
	opts, config := &y.state.opts, &y.state.config
	return &model.RegisterRequest{
		Datacenter:      opts.Datacenter,
		ID:              opts.NodeID,
		Node:            opts.NodeName,
		Address:         opts.Address,
		TaggedAddresses: config.TaggedAddresses,
		NodeMeta:        config.NodeMeta,
		// A service's token need not be allowed to write the node.
		SkipNodeUpdate: true,
	}
}

func (y *syncer) nodeInSync() bool {
	opts, config := &y.state.opts, &y.state.config
	return y.node != nil && y.node.ID == opts.NodeID && y.node.Address == opts.Address &&
		maps.Equal(y.node.Meta, config.NodeMeta) && maps.Equal(y.node.TaggedAddresses, config.TaggedAddresses)
}

// compare returns the check as the catalog should have it, whether to write it
// now and, if only its output is being held back, until when.
func (y *syncer) compare(c *check, now time.Time) (entry *model.HealthCheck, stale bool, due time.Time) {
	entry, remote := c.entry, y.checks[c.def.ID]
	status, output := entry.Status, entry.Output
	if c.unproven && remote != nil && remote.ServiceID == entry.ServiceID {
		status, output = remote.Status, remote.Output
	}
	if y.state.config.DiscardCheckOutput {
		output = ""
	}
	if status != entry.Status || output != entry.Output {
		amended := *entry
		amended.Status, amended.Output = status, output
		entry = &amended
	}
	switch due := y.outputDue[c.def.ID]; {
	case remote == nil || !sameCheck(entry, remote):
		return entry, true, time.Time{}
	case entry.Output == remote.Output:
		return entry, false, time.Time{}
	case remote.Output != "" && due.After(now):
		return entry, false, due
	default:
		return entry, true, time.Time{}
	}
}

// removals lists what the catalog has and this node does not. The leader's own
// entries stay.
func (y *syncer) removals(unsettled map[key]bool, tokens Tokens) (writes []write) {
	s := y.state
	for k := range unsettled {
		token, removed := s.removed[k]
		var remove bool
		switch c := y.checks[k.checkID]; {
		case y.services[k.serviceID] != nil:
			remove = s.services[k.serviceID] == nil && k.serviceID != model.ConsulServiceID
		case c != nil && s.checks[k.checkID] == nil && k.checkID != model.SerfCheckID:
			// It may go with its service, unless that comes back first.
			s.unsettle(k)
			remove = y.services[c.ServiceID] == nil || s.services[c.ServiceID] != nil
		case c == nil && removed:
			// An agent token that cannot read a service hides it from a full sync, so
			// what was removed here is deregistered even if it seems to be gone.
			if remove = y.sent[k]; !remove {
				y.forget(k)
			}
		}
		if remove {
			s.unsettle(k)
			writes = append(writes, write{key: k, token: cmp.Or(token, tokens.forNode())})
		}
	}
	// Services, which have no check ID, go first.
	slices.SortFunc(writes, func(a, b write) int { return cmp.Compare(a.key.checkID, b.key.checkID) })
	return writes
}

// wrote updates the picture of the catalog after a successful write.
func (y *syncer) wrote(w write) {
	s := y.state
	s.mu.Lock()
	defer s.mu.Unlock()
	req := w.register
	if req == nil {
		y.forget(w.key)
		if w.key.serviceID != "" {
			for id := range y.checksOf[w.key.serviceID] {
				y.forget(key{checkID: id})
			}
		}
		return
	}
	if !req.SkipNodeUpdate {
		y.node = &model.Node{ID: req.ID, Address: req.Address, TaggedAddresses: req.TaggedAddresses, Meta: req.NodeMeta}
	}
	if req.Service != nil {
		y.services[req.Service.ID] = req.Service
		y.sent[w.key] = true
		if svc := s.services[req.Service.ID]; svc != nil && svc.entry == req.Service {
			svc.ownTags = false
		}
	}
	for _, c := range req.Checks {
		y.setCheck(c.CheckID, c)
		y.sent[key{checkID: c.CheckID}] = true
		y.outputDue[c.CheckID] = time.Now().Add(jitter(max(s.config.CheckUpdateInterval, 0)))
	}
}

// forget drops all trace of an entry that the catalog no longer has. The caller holds mu.
func (y *syncer) forget(k key) {
	delete(y.services, k.serviceID)
	y.setCheck(k.checkID, nil)
	delete(y.outputDue, k.checkID)
	delete(y.sent, k)
	delete(y.complaints, k)
	delete(y.state.removed, k)
	y.state.unsettle(k)
}

// setCheck records what the catalog has under a check's ID, which may be nil.
func (y *syncer) setCheck(id string, c *model.HealthCheck) {
	if old := y.checks[id]; old != nil {
		delete(y.checks, id)
		if delete(y.checksOf[old.ServiceID], id); len(y.checksOf[old.ServiceID]) == 0 {
			delete(y.checksOf, old.ServiceID)
		}
	}
	if c == nil {
		return
	}
	if y.checksOf[c.ServiceID] == nil {
		y.checksOf[c.ServiceID] = map[string]bool{}
	}
	y.checks[id], y.checksOf[c.ServiceID][id] = c, true
}

// adoptTags follows a fresh reading of the catalog, and takes over its tags for services with enable_tag_override.
func (y *syncer) adoptTags() {
	s := y.state
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unsettled = nil
	for id, svc := range s.services {
		remote := y.services[id]
		if remote == nil || !svc.entry.EnableTagOverride || svc.ownTags || slices.Equal(remote.Tags, svc.entry.Tags) {
			continue
		}
		entry := *svc.entry
		entry.Tags = append([]string{}, remote.Tags...)
		svc.entry = &entry
		s.serviceChanged(id)
	}
}

func sameService(a, b *model.NodeService) bool {
	if a == b || b == nil {
		return a == b
	}
	return a.Service == b.Service && a.Kind == b.Kind && a.Address == b.Address && a.Port == b.Port &&
		a.SocketPath == b.SocketPath && a.EnableTagOverride == b.EnableTagOverride && weights(a) == weights(b) &&
		slices.Equal(a.Tags, b.Tags) && maps.Equal(a.Meta, b.Meta) && maps.Equal(a.TaggedAddresses, b.TaggedAddresses)
}

func weights(svc *model.NodeService) model.Weights {
	if svc.Weights == nil {
		return model.DefaultWeights()
	}
	return *svc.Weights
}

// sameCheck leaves out the output, and the service's name and tags, which the catalog fills in.
func sameCheck(a, b *model.HealthCheck) bool {
	return a.Status == b.Status && a.Name == b.Name && a.Notes == b.Notes && a.ServiceID == b.ServiceID && a.Type == b.Type
}
