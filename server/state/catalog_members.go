package state

import (
	"cmp"
	"maps"
	"strings"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/model"
	"example.com/muster/server/internal/db"
)

// The commands with which the leader makes the catalog follow gossip. Each decides
// against the state that it is applied to, so it cannot undo what an agent has just registered.
var (
	MemberSet    = newCommand(22, capability.V1, applyMembership)
	MemberRemove = newCommand(23, capability.V1, applyMemberRemove)
)

// Membership is what gossip knows of an agent that is alive or has failed.
type Membership struct {
	Name       string
	ID         string
	Address    string
	Datacenter string
	Alive      bool
	// Server, Port and Meta describe its instance of the consul service.
	Server bool
	Port   int
	Meta   map[string]string
}

// NodeVersion names a node as long as it has not changed.
type NodeVersion struct {
	Node        string
	ModifyIndex uint64
}

// MayBe reports whether n can be the member with this ID: it is not if both have one, and they differ.
func MayBe(n *model.Node, id string) bool {
	return n != nil && (n.ID == "" || id == "" || strings.EqualFold(n.ID, id))
}

func (m Membership) check(alive bool) model.HealthCheck {
	c := model.HealthCheck{Node: m.Name, CheckID: model.SerfCheckID, Name: model.SerfCheckName}
	if c.Status, c.Output = model.HealthCritical, model.SerfCheckFailedOutput; alive {
		c.Status, c.Output = model.HealthPassing, model.SerfCheckAliveOutput
	}
	return c
}

// Recorded reports whether MemberSet has nothing to do.
func (m Membership) Recorded(r db.Reader) bool {
	n, c := NodeByName(r, m.Name), CheckByID(r, m.Name, model.SerfCheckID)
	if !m.Alive {
		return !MayBe(n, m.ID) || (c != nil && c.Status == model.HealthCritical)
	}
	if c == nil || c.Status != model.HealthPassing || n.Node != m.Name || n.Address != m.Address || n.ID != cmp.Or(m.ID, n.ID) {
		return false
	}
	s := ServiceByID(r, m.Name, model.ConsulServiceID)
	if s == nil || !m.Server {
		return s == nil && !m.Server
	}
	return s.Service == model.ConsulServiceName && s.Port == m.Port && maps.Equal(s.Meta, m.Meta)
}

func applyMembership(tx *db.Tx, m Membership) (done struct{}, err error) {
	old := NodeByName(tx, m.Name)
	if !m.Alive {
		if MayBe(old, m.ID) {
			_, err = setCheck(tx, m.check(false))
		}
		return done, err
	}
	n := model.Node{ID: m.ID, Node: m.Name, Address: m.Address, Datacenter: m.Datacenter}
	if MayBe(old, m.ID) {
		n.ID, n.TaggedAddresses, n.Meta = cmp.Or(m.ID, old.ID), old.TaggedAddresses, old.Meta
	} else if old != nil {
		// Gossip has given the name to a replacement, so its last holder is dead, whether or not a leader saw it fail.
		if _, err = setCheck(tx, m.check(false)); err != nil {
			return done, err
		}
	}
	if _, err = setNode(tx, n); err != nil {
		return done, err
	}
	if _, err = setCheck(tx, m.check(true)); err != nil {
		return done, err
	}
	if m.Server {
		_, err = setService(tx, m.Name, model.NodeService{ID: model.ConsulServiceID, Service: model.ConsulServiceName, Port: m.Port, Meta: m.Meta})
	} else {
		deleteService(tx, m.Name, model.ConsulServiceID)
	}
	return done, err
}

func applyMemberRemove(tx *db.Tx, q NodeVersion) (struct{}, error) {
	if n := NodeByName(tx, q.Node); n != nil && n.ModifyIndex == q.ModifyIndex {
		deleteNode(tx, q.Node)
	}
	return struct{}{}, nil
}
