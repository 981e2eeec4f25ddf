package endpoint_test

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"

	"example.com/muster/internal/model"
)

// naiveCatalog is the catalog as plain maps with no indexes, and with no raft indexes in its rows.
type naiveCatalog map[string]*naiveNode

type naiveNode struct {
	node     model.Node
	services map[string]model.NodeService
	checks   map[string]model.HealthCheck
}

// register reports whether the request is accepted.
func (cat naiveCatalog) register(q model.RegisterRequest) bool {
	name := strings.ToLower(q.Node)
	n := &naiveNode{services: map[string]model.NodeService{}, checks: map[string]model.HealthCheck{}}
	old, renamed := cat[name], ""
	if old != nil {
		n = &naiveNode{old.node, maps.Clone(old.services), maps.Clone(old.checks)}
	}
	if old == nil || !q.SkipNodeUpdate {
		for other, o := range cat {
			if q.ID != "" && o.node.ID == q.ID && other != name {
				renamed = other
			}
		}
		serf, gossips := n.checks[model.SerfCheckID]
		if gossips && serf.Status != model.HealthCritical && q.ID != "" && q.ID != n.node.ID && (n.node.ID != "" || renamed != "") {
			return false
		}
		n.node = model.Node{ID: q.ID, Node: q.Node, Address: q.Address, Datacenter: "dc1", Meta: map[string]string{}}
		maps.Copy(n.node.Meta, q.NodeMeta)
	}
	if s := q.Service; s != nil {
		n.services[s.ID] = *s
	}
	if c := q.Check; c != nil {
		if _, ok := n.services[c.ServiceID]; !ok && c.ServiceID != "" {
			return false
		}
		n.checks[c.CheckID] = *c
	}
	delete(cat, renamed)
	cat[name] = n
	return true
}

func (cat naiveCatalog) deregister(q model.DeregisterRequest) {
	switch n := cat[strings.ToLower(q.Node)]; {
	case n == nil:
	case q.ServiceID != "":
		delete(n.services, q.ServiceID)
		maps.DeleteFunc(n.checks, func(_ string, c model.HealthCheck) bool { return c.ServiceID == q.ServiceID })
	case q.CheckID != "":
		delete(n.checks, q.CheckID)
	default:
		delete(cat, strings.ToLower(q.Node))
	}
}

func (cat naiveCatalog) with(meta map[string]string) (nodes []*naiveNode) {
	for _, name := range slices.Sorted(maps.Keys(cat)) {
		if len(meta) == 0 || reflect.DeepEqual(cat[name].node.Meta, meta) {
			nodes = append(nodes, cat[name])
		}
	}
	return nodes
}

func (cat naiveCatalog) nodes(meta map[string]string) (out []*model.Node) {
	for _, n := range cat.with(meta) {
		out = append(out, &n.node)
	}
	return out
}

func (cat naiveCatalog) nodeServices(nameOrID string) *model.NodeServices {
	for name, n := range cat {
		if name == nameOrID || n.node.ID == nameOrID {
			out := &model.NodeServices{Node: &n.node, Services: map[string]*model.NodeService{}}
			for id, s := range n.services {
				out.Services[id] = &s
			}
			return out
		}
	}
	return nil
}

func (cat naiveCatalog) names(meta map[string]string) map[string][]string {
	out := map[string][]string{}
	for _, n := range cat.with(meta) {
		for _, s := range n.services {
			out[s.Service] = slices.Compact(slices.Sorted(slices.Values(slices.Concat(out[s.Service], s.Tags))))
		}
	}
	return out
}

func (cat naiveCatalog) checks(meta map[string]string, keep func(*model.HealthCheck) bool) (out []*model.HealthCheck) {
	for _, n := range cat.with(meta) {
		for _, id := range slices.Sorted(maps.Keys(n.checks)) {
			c := n.checks[id]
			c.Node, c.ServiceName, c.ServiceTags = n.node.Node, n.services[c.ServiceID].Service, n.services[c.ServiceID].Tags
			if keep(&c) {
				out = append(out, &c)
			}
		}
	}
	return out
}

func (cat naiveCatalog) health(keep func(*model.NodeService) bool) (out []model.CheckServiceNode) {
	for _, n := range cat.with(nil) {
		for _, id := range slices.Sorted(maps.Keys(n.services)) {
			if s := n.services[id]; keep(&s) {
				checks := cat.checks(nil, func(c *model.HealthCheck) bool { return c.Node == n.node.Node && cmp.Or(c.ServiceID, id) == id })
				slices.SortStableFunc(checks, func(a, b *model.HealthCheck) int { return cmp.Compare(a.ServiceID, b.ServiceID) })
				out = append(out, model.CheckServiceNode{Node: &n.node, Service: &s, Checks: checks})
			}
		}
	}
	return out
}

func (cat naiveCatalog) flat(keep func(*model.NodeService) bool) (out []*model.ServiceNode) {
	for _, in := range cat.health(keep) {
		out = append(out, model.Flatten(in.Node, in.Service))
	}
	return out
}
