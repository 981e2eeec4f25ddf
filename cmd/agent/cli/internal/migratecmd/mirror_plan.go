package migratecmd

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"example.com/muster/internal/model"
)

const (
	// A mirror in Consul never has its original's name. Consul's leader goes on removing, or failing, any node that has the
	// name of a member that has left. In Muster the name is kept if it is free, so that the agent takes its mirror over.
	inConsulSuffix = "-muster"
	inMusterSuffix = "-consul"

	// agentCheck carries the state of serfHealth. Under that ID, a leader would take the node for a member that is gone.
	agentCheck = "mirrored-serfHealth"
	// heldMeta is on the mirror in Consul of a machine that is about to move, and says until when it is held.
	heldMeta = "muster-held-until"
)

func isMirror(n *model.WholeNode) bool { return n != nil && n.Node.IsMirror(n.AgentHealth() != nil) }

func alive(n *model.WholeNode) bool {
	return n != nil && (n.AgentHealth() == nil || n.AgentHealth().Status != model.HealthCritical)
}

// hasLiveAgent is alive, but false for an external node.
func hasLiveAgent(n *model.WholeNode) bool { return alive(n) && n.AgentHealth() != nil }

// own returns the cluster's own node of that name, or nil.
func (c catalog) own(name string) *model.WholeNode {
	if n := c[name]; !isMirror(n) {
		return n
	}
	return nil
}

func (c catalog) mirror(name string) *model.WholeNode {
	if n := c[name]; isMirror(n) {
		return n
	}
	return nil
}

func sameMachine(a, b *model.WholeNode) bool {
	return a != nil && b != nil && (a.Node.Address == b.Node.Address || (a.Node.ID != "" && a.Node.ID == b.Node.ID))
}

// mirrorPlan is what each catalog needs.
type mirrorPlan struct {
	toConsul, toMuster []model.MirrorEdit
	// blocked are the nodes whose mirror's name is taken.
	blocked []string
	// inConsul and inMuster count the mirrors that each is to have.
	inConsul, inMuster int
}

// planMirrors works out the mirrors from the two catalogs. holds adds to those that Consul's catalog records.
func planMirrors(consul, muster catalog, holds map[string]time.Time, now time.Time) (plan mirrorPlan) {
	inConsul, inMuster := catalog{}, catalog{}
	place := func(wanted, there catalog, n *model.WholeNode) {
		if name := fold(n.Node.Node); there.own(name) == nil {
			wanted[name] = n
		} else {
			plan.blocked = append(plan.blocked, n.Node.Node)
		}
	}
	for name, m := range muster {
		c := consul.own(name)
		bothExternal := c != nil && c.AgentHealth() == nil && m.AgentHealth() == nil
		// Of two entries for one machine, Muster's counts unless its agent has failed.
		if !isMirror(m) && (!sameMachine(c, m) || (alive(m) && !bothExternal)) {
			place(inConsul, consul, mirrorOf(m, inConsulSuffix, false))
		}
	}
	for name, c := range consul {
		m := muster.own(name)
		switch {
		case isMirror(c) || (sameMachine(c, m) && (alive(m) || !alive(c))):
		case m != nil:
			place(inMuster, muster, mirrorOf(c, inMusterSuffix, false))
		default:
			inMuster[name] = mirrorOf(c, "", c.AgentHealth() == nil)
		}
	}
	for name, until := range heldNodes(consul, holds, now) {
		switch c, twin := consul.own(name), name+inConsulSuffix; {
		case alive(muster.own(name)):
		// An agent that has left may register again, an entry at a time and with no serfHealth, before it stops.
		case hasLiveAgent(c):
			held := mirrorOf(c, inConsulSuffix, false)
			held.Node.Meta[heldMeta] = until.UTC().Format(time.RFC3339)
			place(inConsul, consul, held)
		default:
			// The machine has no agent now, so its mirrors stay as they last were.
			for _, name := range []string{name, name + inMusterSuffix} {
				if n := muster.mirror(name); n != nil {
					inMuster[name] = n
				}
			}
			if n := consul.mirror(twin); n != nil {
				inConsul[twin] = n
			}
		}
	}
	slices.Sort(plan.blocked)
	plan.toConsul, plan.toMuster = mirrorEdits(inConsul, consul), mirrorEdits(inMuster, muster)
	plan.inConsul, plan.inMuster = len(inConsul), len(inMuster)
	return plan
}

func heldNodes(consul catalog, more map[string]time.Time, now time.Time) map[string]time.Time {
	held := map[string]time.Time{}
	for name, n := range consul {
		original, isTwin := strings.CutSuffix(name, inConsulSuffix)
		if until, err := time.Parse(time.RFC3339, n.Node.Meta[heldMeta]); err == nil && isTwin && isMirror(n) && until.After(now) {
			held[original] = until
		}
	}
	maps.Copy(held, more)
	return held
}

// mirrorOf copies a node. Only one that is to stay keeps its ID, and the definitions that an outside monitor would run.
func mirrorOf(n *model.WholeNode, suffix string, stays bool) *model.WholeNode {
	out := &model.WholeNode{Node: model.Node{
		Node: n.Node.Node + suffix, Address: n.Node.Address, TaggedAddresses: n.Node.TaggedAddresses, Meta: map[string]string{},
	}}
	maps.Copy(out.Node.Meta, n.Node.Meta)
	if out.Node.Meta[model.MirrorMeta] = model.MirrorOfAgent; stays {
		out.Node.ID, out.Node.Meta[model.MirrorMeta] = n.Node.ID, model.MirrorOfExternal
	}
	for _, s := range n.Services {
		if s.ID != model.ConsulServiceID {
			service := *s
			service.RaftIndex = model.RaftIndex{}
			out.Services = append(out.Services, &service)
		}
	}
	for _, c := range n.Checks {
		check := model.HealthCheck{Node: out.Node.Node, CheckID: c.CheckID, Name: c.Name, Status: c.Status, Notes: c.Notes, Output: c.Output, ServiceID: c.ServiceID}
		if stays {
			check.Type, check.Definition = c.Type, c.Definition
		}
		if c.CheckID == model.SerfCheckID {
			check.CheckID = agentCheck
		}
		// An agent that has just taken its mirror over has yet to remove that one.
		if c.CheckID != agentCheck && c.ServiceID != model.ConsulServiceID {
			out.Checks = append(out.Checks, &check)
		}
	}
	return out
}

// mirrorEdits returns what turns the mirrors in have into those wanted. Additions come first, so that a service
// that moves is never without an instance.
func mirrorEdits(wanted, have catalog) (edits []model.MirrorEdit) {
	var removals []model.MirrorEdit
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		add, remove := nodeEdits(wanted[name], cmp.Or(have[name], &model.WholeNode{}))
		edits, removals = append(edits, add...), append(removals, remove...)
	}
	for _, name := range slices.Sorted(maps.Keys(have)) {
		if n := have.mirror(name); n != nil && wanted[name] == nil {
			removals = append(removals, model.MirrorEdit{Deregister: &model.DeregisterRequest{Node: n.Node.Node}})
		}
	}
	return append(edits, removals...)
}

// nodeEdits sends the node's own checks first and each service with its checks, so that none looks healthy in between.
func nodeEdits(want, have *model.WholeNode) (add, remove []model.MirrorEdit) {
	services, checks, changed := map[string]*model.NodeService{}, map[string]*model.HealthCheck{}, map[string][]*model.HealthCheck{}
	for _, s := range have.Services {
		services[s.ID] = s
	}
	for _, c := range have.Checks {
		checks[c.CheckID] = c
	}
	for _, c := range want.Checks {
		if !sameCheck(c, checks[c.CheckID]) {
			changed[c.ServiceID] = append(changed[c.ServiceID], c)
		}
		delete(checks, c.CheckID)
	}
	n := &want.Node
	register := func(s *model.NodeService, checks []*model.HealthCheck) {
		add = append(add, model.MirrorEdit{Register: &model.RegisterRequest{
			ID: n.ID, Node: n.Node, Address: n.Address, TaggedAddresses: n.TaggedAddresses, NodeMeta: n.Meta, Service: s, Checks: checks,
		}})
	}
	if h := &have.Node; changed[""] != nil || n.Node != h.Node || n.Address != h.Address || !maps.Equal(n.Meta, h.Meta) || !maps.Equal(n.TaggedAddresses, h.TaggedAddresses) {
		register(nil, changed[""])
	}
	for _, s := range want.Services {
		if changed[s.ID] != nil || !sameService(s, services[s.ID]) {
			register(s, changed[s.ID])
		}
		delete(services, s.ID)
	}
	for _, id := range slices.Sorted(maps.Keys(services)) {
		remove = append(remove, model.MirrorEdit{Deregister: &model.DeregisterRequest{Node: n.Node, ServiceID: id}})
	}
	for _, id := range slices.Sorted(maps.Keys(checks)) {
		if services[checks[id].ServiceID] == nil {
			remove = append(remove, model.MirrorEdit{Deregister: &model.DeregisterRequest{Node: n.Node, CheckID: id}})
		}
	}
	return add, remove
}

func sameCheck(want, have *model.HealthCheck) bool {
	return have != nil && want.Status == have.Status && want.Output == have.Output && want.Name == have.Name && want.Notes == have.Notes &&
		want.ServiceID == have.ServiceID && reflect.DeepEqual(&want.Definition, &have.Definition)
}

// sameService leaves out the socket path, which Consul 1.7 does not keep.
func sameService(want, have *model.NodeService) bool {
	weights := func(s *model.NodeService) model.Weights {
		if s.Weights == nil || s.Weights.Passing == 0 {
			return model.DefaultWeights()
		}
		return *s.Weights
	}
	return have != nil && want.Service == have.Service && want.Address == have.Address && want.Port == have.Port &&
		want.EnableTagOverride == have.EnableTagOverride && weights(want) == weights(have) &&
		slices.Equal(want.Tags, have.Tags) && maps.Equal(want.Meta, have.Meta) && maps.Equal(want.TaggedAddresses, have.TaggedAddresses)
}
