package endpoint

import (
	"context"
	"errors"
	"slices"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/filter"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/state"
)

// CatalogOptions place the catalog among the datacenters.
type CatalogOptions struct {
	Datacenter string
	// Datacenters lists the known datacenters, this one included, nearest first. Nil means that there are no others.
	Datacenters func() []string
}

func (o CatalogOptions) datacenters() []string {
	if o.Datacenters == nil {
		return []string{o.Datacenter}
	}
	return o.Datacenters()
}

// RegisterCatalog registers the catalog and health calls.
func RegisterCatalog(d *dispatch.Dispatcher, o CatalogOptions) {
	dispatch.Write(d, calls.CatalogRegister, dispatch.Check(o.admitRegister), o.register)
	dispatch.Write(d, calls.CatalogDeregister, dispatch.Check(mayDeregister), catalogDeregister)
	dispatch.List(d, calls.CatalogNodes, dispatch.Filtered[calls.Selection](), dispatch.Sharing[calls.Selection, *model.Node]{Covers: coversNodes}, catalogNodes)
	dispatch.Read(d, calls.CatalogNode, dispatch.Filtered[calls.NodeRequest](), catalogNode)
	dispatch.Read(d, calls.CatalogNodeServices, dispatch.Filtered[calls.NodeRequest](), catalogNodeServices)
	dispatch.Read(d, calls.CatalogServices, dispatch.Filtered[calls.Selection](), catalogServices)
	dispatch.List(d, calls.CatalogServiceNodes, dispatch.Filtered[calls.ServiceRequest](), serviceNodeSharing(), catalogServiceNodes)
	dispatch.Read(d, calls.CatalogAddress, dispatch.Filtered[string](), catalogAddress)
	dispatch.Direct(d, calls.CatalogDatacenters, dispatch.Open[rpc.None]("no ACL rule covers the names of datacenters"),
		func(context.Context, rpc.Origin, rpc.None) ([]string, error) { return o.datacenters(), nil })
	registerHealth(d)
}

func (o CatalogOptions) admitRegister(c *dispatch.Context, q model.RegisterRequest) error {
	q.Datacenter = o.Datacenter
	// The permissions depend on the defaults. The handler reports what is invalid.
	_ = q.Prepare()
	return mayRegister(c, &q)
}

func (o CatalogOptions) register(ctx context.Context, c *dispatch.Context, q model.RegisterRequest) (rpc.None, error) {
	q.Datacenter = o.Datacenter
	if err := q.Prepare(); err != nil {
		return rpc.None{}, err
	}
	return state.CatalogRegister.Run(ctx, c.Log, q)
}

func catalogDeregister(ctx context.Context, c *dispatch.Context, q model.DeregisterRequest) (rpc.None, error) {
	if q.Node == "" {
		return rpc.None{}, errors.New("Must provide node") //nolint:staticcheck // Consul's text.
	}
	return state.CatalogDeregister.Run(ctx, c.Log, q)
}

func catalogNodes(c *dispatch.Context, q calls.Selection) ([]*model.Node, uint64, error) {
	f, err := dispatch.Filter[*model.Node](c, q.Filter)
	if err != nil {
		return nil, 0, err
	}
	c.Visit(state.CountNodes(c.View, q.NodeMeta))
	nodes, index := state.Nodes(c.View, q.NodeMeta)
	nodes = slices.DeleteFunc(nodes, func(n *model.Node) bool { return !seesNode(c, n.Node) || !f.Match(n) })
	sortNear(c, q.Near, nodes, func(n *model.Node) string { return n.Node })
	return nodes, index, nil
}

func catalogNode(c *dispatch.Context, q calls.NodeRequest) (*model.Node, uint64, error) {
	n, index := state.FindNode(c.View, q.Node)
	if n == nil || !seesNode(c, n.Node) {
		return nil, index, nil
	}
	return n, index, nil
}

func catalogNodeServices(c *dispatch.Context, q calls.NodeRequest) (*model.NodeServices, uint64, error) {
	f, err := dispatch.Filter[*model.NodeService](c, q.Filter)
	if err != nil {
		return nil, 0, err
	}
	n, services, index := state.NodeServices(c.View, q.Node)
	if n == nil || !seesNode(c, n.Node) {
		return nil, index, nil
	}
	out := &model.NodeServices{Node: n, Services: make(map[string]*model.NodeService, len(services))}
	for _, s := range services {
		if seesService(c, s.Service) && f.Match(s) {
			out.Services[s.ID] = s
		}
	}
	return out, index, nil
}

func catalogServices(c *dispatch.Context, q calls.Selection) (names map[string][]string, index uint64, err error) {
	f, err := dispatch.Filter[*model.ServiceNode](c, q.Filter)
	if err != nil {
		return nil, 0, err
	}
	if f == nil && len(q.NodeMeta) == 0 {
		c.Visit(state.CountNames(c.View))
		names, index = state.ServiceNames(c.View)
	} else {
		names, index = selectedServiceNames(c, q.NodeMeta, f)
	}
	for name := range names {
		if !seesService(c, name) {
			delete(names, name)
		}
	}
	return names, index, nil
}

func selectedServiceNames(c *dispatch.Context, meta map[string]string, f *filter.Filter[*model.ServiceNode]) (map[string][]string, uint64) {
	c.Visit(state.CountNodes(c.View, meta))
	instances, index := state.AllInstances(c.View, meta)
	names := map[string][]string{}
	for in := range instances {
		c.Visit(1)
		// A filter can test the node's fields, and so would give away those of a hidden node.
		if f == nil || (seesNode(c, in.Node.Node) && f.Match(model.Flatten(in.Node, in.Service))) {
			names[in.Service.Service] = append(names[in.Service.Service], in.Service.Tags...)
		}
	}
	for name, tags := range names {
		slices.Sort(tags)
		names[name] = append([]string{}, slices.Compact(tags)...)
	}
	return names, index
}

func catalogServiceNodes(c *dispatch.Context, q calls.ServiceRequest) ([]*model.ServiceNode, uint64, error) {
	c.Visit(instanceRows * state.CountInstances(c.View, q.Service))
	pick, err := serviceNodePicker(c, &q)
	if err != nil {
		return nil, 0, err
	}
	instances, index := state.ServiceInstances(c.View, q.Service)
	out := pickAll(instances, pick)
	sortNear(c, q.Near, out, func(s *model.ServiceNode) string { return s.Node })
	return out, index, nil
}

func serviceNodePicker(c *dispatch.Context, q *calls.ServiceRequest) (func(state.Instance) (*model.ServiceNode, bool), error) {
	f, err := dispatch.Filter[*model.ServiceNode](c, q.Filter)
	return func(in state.Instance) (*model.ServiceNode, bool) {
		if !selectsInstance(c, q, in.Node, in.Service) {
			return nil, false
		}
		flat := model.Flatten(in.Node, in.Service)
		return flat, f.Match(flat)
	}, err
}

func catalogAddress(c *dispatch.Context, address string) (calls.AddressOwners, uint64, error) {
	pick, err := serviceNodePicker(c, &calls.ServiceRequest{})
	nodes, instances, index := state.AtAddress(c.View, address)
	return calls.AddressOwners{
		Nodes:    slices.DeleteFunc(nodes, func(n *model.Node) bool { return !seesNode(c, n.Node) }),
		Services: pickAll(instances, pick),
	}, index, err
}

// selectsInstance applies ACLs and q's tags and node metadata.
func selectsInstance(c *dispatch.Context, q *calls.ServiceRequest, n *model.Node, s *model.NodeService) bool {
	return seesService(c, s.Service) && seesNode(c, n.Node) && model.HasMeta(n.Meta, q.NodeMeta) &&
		!slices.ContainsFunc(q.Tags, func(tag string) bool { return !s.HasTag(tag) })
}
