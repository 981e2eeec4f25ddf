package state

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"

	"example.com/muster/internal/model"
	"example.com/muster/server/internal/db"
)

// The functions in this file return a result and its index. The caller owns the slices and maps
// that they return, but not the rows in them. Lists are never nil.

// Instance is a service together with its node.
type Instance struct {
	Node    *model.Node
	Service *model.NodeService
}

func rowsOf[T any](rows iter.Seq[*T]) []*T { return slices.AppendSeq([]*T{}, rows) }

// Nodes lists by name the nodes that have all of meta.
func Nodes(v *db.View, meta map[string]string) ([]*model.Node, uint64) {
	return nodesWith(v.Untracked(), meta), allNodes.index(v)
}

func nodesWith(r db.Reader, meta map[string]string) []*model.Node {
	if len(meta) == 0 {
		return rowsOf(nodeTable.All(r))
	}
	key := slices.Min(slices.Collect(maps.Keys(meta)))
	return slices.DeleteFunc(rowsOf(nodesByMeta.Find(r, key, meta[key])), func(n *model.Node) bool { return !model.HasMeta(n.Meta, meta) })
}

// FindNode returns the node with this name, or else the only one whose ID starts with it, or nil.
// The index also covers the node's services.
func FindNode(v *db.View, nameOrID string) (*model.Node, uint64) {
	r, key := v.Untracked(), foldName(nameOrID)
	found, index := nodeTable.Get(r, key), nodeServices.indexOf(v, key)
	if found != nil || len(key) < idPrefixLen || strings.Trim(key, "0123456789abcdef-") != "" {
		return found, index
	}
	index = max(index, allNodes.index(v))
	for n := range nodesByID.Find(r, key[:idPrefixLen]) {
		if !strings.HasPrefix(foldName(n.ID), key) {
			continue
		}
		if found != nil {
			return nil, index
		}
		found = n
	}
	if found != nil {
		index = max(index, nodeServices.indexOf(v, foldName(found.Node)))
	}
	return found, index
}

// NodeServices is FindNode with the node's instances, by ID.
func NodeServices(v *db.View, nameOrID string) (n *model.Node, services []*model.NodeService, index uint64) {
	if n, index = FindNode(v, nameOrID); n != nil {
		for in := range instanceTable.Prefix(v.Untracked(), db.Key(foldName(n.Node))) {
			services = append(services, &in.Service)
		}
	}
	return n, services, index
}

// ServiceNames gives each service's name with the sorted tags of all its instances.
func ServiceNames(v *db.View) (map[string][]string, uint64) {
	names := map[string][]string{}
	for row := range nameTable.All(v.Untracked()) {
		if row.Tag == nil {
			names[row.Service] = []string{}
		} else {
			names[row.Service] = append(names[row.Service], *row.Tag)
		}
	}
	return names, allNames.index(v)
}

// AllInstances yields the instances on the nodes that have all of meta.
func AllInstances(v *db.View, meta map[string]string) (iter.Seq[Instance], uint64) {
	r := v.Untracked()
	return func(yield func(Instance) bool) {
		for _, n := range nodesWith(r, meta) {
			for in := range instanceTable.Prefix(r, db.Key(foldName(n.Node))) {
				if !yield(Instance{n, &in.Service}) {
					return
				}
			}
		}
	}, max(allInstances.index(v), allNodes.index(v))
}

// ServiceInstances lists a service's instances by node and ID.
func ServiceInstances(v *db.View, service string) ([]Instance, uint64) {
	r, name := v.Untracked(), foldName(service)
	return withNodes(r, instancesByName.Find(r, name)), serviceNodes.indexOf(v, name)
}

func withNodes(r db.Reader, rows iter.Seq[*instance]) []Instance {
	out := []Instance{}
	for in := range rows {
		out = append(out, Instance{nodeTable.Get(r, in.Node), &in.Service})
	}
	return out
}

// ServiceHealth lists a service's instances by node and ID, each with its node's checks and then its own.
func ServiceHealth(v *db.View, service string) ([]model.CheckServiceNode, uint64) {
	r, name := v.Untracked(), foldName(service)
	out := []model.CheckServiceNode{}
	for in := range instancesByName.Find(r, name) {
		out = append(out, healthOf(r, in))
	}
	return out, serviceHealth.indexOf(v, name)
}

func healthOf(r db.Reader, in *instance) model.CheckServiceNode {
	checks := slices.AppendSeq(make([]*model.HealthCheck, 0, 2), checksByOwner.Find(r, in.Node, ""))
	checks = slices.AppendSeq(checks, checksByOwner.Find(r, in.Node, in.Service.ID))
	return model.CheckServiceNode{Node: nodeTable.Get(r, in.Node), Service: &in.Service, Checks: checks}
}

// NodeChecks lists by ID the checks of a node and of its instances.
func NodeChecks(v *db.View, node string) ([]*model.HealthCheck, uint64) {
	name := foldName(node)
	return rowsOf(checkTable.Prefix(v.Untracked(), db.Key(name))), nodeChecks.indexOf(v, name)
}

// ServiceChecks lists by node and ID the checks of a service's instances on the nodes that have all of meta.
func ServiceChecks(v *db.View, service string, meta map[string]string) ([]*model.HealthCheck, uint64) {
	r, name := v.Untracked(), foldName(service)
	checks := []*model.HealthCheck{}
	for in := range instancesByName.Find(r, name) {
		if len(meta) == 0 || model.HasMeta(nodeTable.Get(r, in.Node).Meta, meta) {
			checks = slices.AppendSeq(checks, checksByOwner.Find(r, in.Node, in.Service.ID))
		}
	}
	slices.SortFunc(checks, func(a, b *model.HealthCheck) int {
		return cmp.Or(cmp.Compare(foldName(a.Node), foldName(b.Node)), cmp.Compare(a.CheckID, b.CheckID))
	})
	index := serviceChecks.indexOf(v, name)
	if len(meta) > 0 {
		index = max(index, serviceNodes.indexOf(v, name))
	}
	return checks, index
}

// ChecksInState lists by node and ID the checks with a status, or model.HealthAny, on the nodes that have all of meta.
func ChecksInState(v *db.View, status string, meta map[string]string) (checks []*model.HealthCheck, index uint64) {
	r := v.Untracked()
	status = strings.ToLower(status)
	rows, changes := checksByStatus.Find(r, status), checksInState+topic(status)
	if status == model.HealthAny {
		rows, changes = checkTable.All(r), allChecks
	}
	if len(meta) == 0 {
		return rowsOf(rows), changes.index(v)
	}
	checks = []*model.HealthCheck{}
	for _, n := range nodesWith(r, meta) {
		for c := range checkTable.Prefix(r, db.Key(foldName(n.Node))) {
			if status == model.HealthAny || c.Status == status {
				checks = append(checks, c)
			}
		}
	}
	return checks, max(changes.index(v), allNodes.index(v))
}

// AtAddress lists the nodes and instances that give an IP address as their own.
func AtAddress(v *db.View, address string) ([]*model.Node, []Instance, uint64) {
	ip, r := canonicalIP(address), v.Untracked()
	return rowsOf(nodesByIP.Find(r, ip)), withNodes(r, instancesByIP.Find(r, ip)), max(allNodes.index(v), allInstances.index(v))
}

// NodeAt returns the first node by name that has this IP address, or nil.
func NodeAt(r db.Reader, address string) *model.Node { return nodesByIP.First(r, canonicalIP(address)) }
