package state

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"example.com/muster/internal/model"
	"example.com/muster/server/internal/db"
)

// idPrefixLen is the shortest prefix of a node ID that finds the node.
const idPrefixLen = 2

var (
	nodeTable = db.NewTable("nodes", func(n *model.Node) string { return foldName(n.Node) }, nodesByID, nodesByIP, nodesByMeta).Marking(allNodes.touch)

	nodesByID = db.NewIndex("nodes by ID", func(n *model.Node) []string {
		if id := foldName(n.ID); len(id) >= idPrefixLen {
			return []string{db.Key(id[:idPrefixLen], id)}
		}
		return nil
	})
	nodesByIP   = db.NewIndex("nodes by IP", func(n *model.Node) []string { return ipKeys(n.Address) })
	nodesByMeta = db.NewIndex("nodes by meta", func(n *model.Node) (keys []string) {
		for k, v := range n.Meta {
			keys = append(keys, db.Key(k, v))
		}
		return keys
	})
)

// foldName gives the spelling under which a node, service or query is filed.
func foldName(name string) string { return strings.ToLower(name) }

// canonicalIP gives one spelling for each IP address, and "" for anything else.
func canonicalIP(address string) string {
	ip, err := netip.ParseAddr(strings.Trim(address, "[]"))
	if err != nil {
		return ""
	}
	return ip.Unmap().WithZone("").String()
}

func ipKeys(address string) []string {
	if ip := canonicalIP(address); ip != "" {
		return []string{db.Key(ip)}
	}
	return nil
}

// NodeByName returns the node with this name in any letter case, or nil.
func NodeByName(r db.Reader, node string) *model.Node { return nodeTable.Get(r, foldName(node)) }

// NodeByID returns the node with this whole ID, or nil.
func NodeByID(r db.Reader, id string) *model.Node {
	if id = foldName(id); len(id) < idPrefixLen {
		return nil
	}
	return nodesByID.First(r, id[:idPrefixLen], id)
}

// SameNode reports whether two nodes differ in nothing but their raft indexes.
func SameNode(a, b *model.Node) bool {
	return a.ID == b.ID && a.Node == b.Node && a.Address == b.Address && a.Datacenter == b.Datacenter &&
		maps.Equal(a.TaggedAddresses, b.TaggedAddresses) && maps.Equal(a.Meta, b.Meta)
}

// stamp returns the raft indexes for a row that replaces one created at created, which is 0 for none.
func stamp(tx *db.Tx, created uint64) model.RaftIndex {
	if created == 0 {
		created = tx.Index()
	}
	return model.RaftIndex{CreateIndex: created, ModifyIndex: tx.Index()}
}

// setNode creates or updates a node, and returns it as stored. A known ID under a new name
// is a rename: what the old name held is removed, and its agent registers that again.
func setNode(tx *db.Tx, n model.Node) (*model.Node, error) {
	name := foldName(n.Node)
	old, self := nodeTable.Get(tx, name), NodeByID(tx, n.ID)
	if old != nil && SameNode(old, &n) {
		return old, nil
	}
	// A node without an ID may be given one, but no other node may take over its name while it lives.
	if n.ID != "" && old != nil && old != self && (old.ID != "" || self != nil) && memberAlive(tx, name) {
		//nolint:staticcheck // Consul's text, which operators search for.
		return nil, fmt.Errorf("Error while renaming Node ID: %q: Node name %s is reserved by node %s with name %s (%s)",
			n.ID, n.Node, old.ID, old.Node, old.Address)
	}
	switch {
	case self != nil && self != old:
		n.RaftIndex = stamp(tx, self.CreateIndex)
		deleteNode(tx, self.Node)
	case old != nil:
		n.RaftIndex = stamp(tx, old.CreateIndex)
	default:
		n.RaftIndex = stamp(tx, 0)
	}
	if n.Meta == nil {
		// In Consul an agent's node always has a Meta object, and scripts index it unchecked.
		n.Meta = map[string]string{}
	}
	nodeTable.Put(tx, &n)
	touchName(tx, name, nodeServices)
	touchServicesOfNode(tx, name, serviceNodes, serviceHealth)
	switch {
	case old == nil:
		touchName(tx, name, nodeChecks)
	case old.Node != n.Node:
		for _, c := range slices.Collect(checkTable.Prefix(tx, db.Key(name))) {
			if _, err := setCheck(tx, *c); err != nil {
				return nil, err
			}
		}
	}
	return &n, nil
}

func memberAlive(r db.Reader, node string) bool {
	c := CheckByID(r, node, model.SerfCheckID)
	return c != nil && c.Status != model.HealthCritical
}

// deleteNode removes a node with its services, checks, coordinate and sessions.
func deleteNode(tx *db.Tx, node string) {
	name := foldName(node)
	n := nodeTable.Get(tx, name)
	if n == nil {
		return
	}
	for _, in := range slices.Collect(instanceTable.Prefix(tx, db.Key(name))) {
		deleteService(tx, name, in.Service.ID)
	}
	for _, c := range slices.Collect(checkTable.Prefix(tx, db.Key(name))) {
		deleteCheck(tx, name, c.CheckID)
	}
	coordinateTable.Delete(tx, name)
	endSessionsOfNode(tx, n.Node)
	admittedNodeLeft(tx, n.Node)
	nodeTable.Delete(tx, name)
	retireName(tx, name, nodeServices, nodeChecks, nodeOwnChecks)
}
