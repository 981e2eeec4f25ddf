package leader

import (
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/model"
	"example.com/muster/server/internal/db"
	"example.com/muster/server/state"
)

// reconcilePlanner compares gossip with the catalog. It does no I/O, and remembers only the previous pass.
type reconcilePlanner struct {
	datacenter string
	logger     hclog.Logger

	// known holds the node ID of each member.
	known map[string]string
	// doubted holds since when each node has seemed to be gone.
	doubted map[string]time.Time
	// clashes holds the members that were passed over, so that each is reported once.
	clashes map[string]bool
}

func (p *reconcilePlanner) plan(v *db.View, list []Member, now time.Time) reconcilePlan {
	plan := reconcilePlan{next: fullPassEvery}
	members := p.distinct(v, list)
	known, doubted := make(map[string]string, len(members)), map[string]time.Time{}
	for key, m := range members {
		known[key] = m.ID
		want := state.Membership{
			Name: m.Name, ID: m.ID, Address: m.Address, Datacenter: p.datacenter,
			Alive: m.Status == MemberAlive, Server: m.Server, Port: m.RPCPort, Meta: m.ServiceMeta,
		}
		// The node that an impostor stands in for is not there.
		if want.Alive && impostor(v, m) {
			if want.Alive = false; p.known[key] != m.ID {
				p.logger.Warn("a member has the name or the ID of an admitted node, and is kept out of the catalog; if it should replace that node, run 'agent admission revoke'",
					"member", m.Name, "address", m.Address)
			}
		}
		if m.Status != MemberLeft && (!want.Alive || !m.Unproved) && !want.Recorded(v) {
			plan.set = append(plan.set, want)
		}
	}
	nodes, _ := state.Nodes(v, nil)
	for _, n := range nodes {
		key := memberKey(n.Node)
		gone, sure := p.departed(v, n, members[key])
		if !gone {
			continue
		}
		since, ok := p.doubted[key]
		if !ok {
			since = now
		}
		doubted[key] = since
		if wait := reconcileGrace - now.Sub(since); sure || wait <= 0 {
			plan.remove = append(plan.remove, n)
		} else {
			plan.next = min(plan.next, wait)
		}
	}
	p.known, p.doubted = known, doubted
	return plan
}

// departed reports whether n's agent seems to be gone, and whether that is sure. m is the member of its name, or nil.
func (p *reconcilePlanner) departed(v *db.View, n *model.Node, m *Member) (gone, sure bool) {
	if m != nil && m.Status != MemberLeft {
		return false, false
	}
	managed := state.CheckByID(v, n.Node, model.SerfCheckID) != nil
	switch {
	case m == nil:
		id, reaped := p.known[memberKey(n.Node)]
		return managed, reaped && state.MayBe(n, id)
	case managed:
		return true, state.MayBe(n, m.ID)
	}
	// The agent registered itself after its node was removed: as it left, or because it is back.
	return n.ID != "" && strings.EqualFold(n.ID, m.ID), false
}

// distinct returns the members by key. Of live members that share a node ID, or a name but for its
// letter case, it keeps the one that the catalog has, or they would replace each other on every pass.
func (p *reconcilePlanner) distinct(v *db.View, list []Member) map[string]*Member {
	members, byID, clashes := make(map[string]*Member, len(list)), make(map[string]*Member, len(list)), map[string]bool{}
	// Holders go first, then other live members, then the failed and the departed.
	var ranks [MemberLeft + 2][]*Member
	for i := range list {
		m, rank := &list[i], list[i].Status+1
		if n := state.NodeByName(v, m.Name); m.Status == MemberAlive && n != nil && n.Node == m.Name && n.ID == m.ID {
			rank = 0
		}
		ranks[rank] = append(ranks[rank], m)
	}
	for _, rank := range ranks {
		for _, m := range rank {
			alive, other := m.Status == MemberAlive, members[memberKey(m.Name)]
			if other == nil && alive && m.ID != "" {
				other = byID[memberKey(m.ID)]
			}
			switch {
			case other == nil:
				members[memberKey(m.Name)], byID[memberKey(m.ID)] = m, m
			case alive:
				if clashes[m.Name] = true; !p.clashes[m.Name] {
					p.logger.Error("two live agents share a node ID or a name, and only one can be in the catalog; give each its own node_id and node_name",
						"kept", other.Name, "left_out", m.Name)
				}
			}
		}
	}
	p.clashes = clashes
	return members
}
