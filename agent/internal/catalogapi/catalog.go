package catalogapi

import (
	"cmp"
	"maps"
	"net/http"
	"slices"

	"example.com/muster/agent/httpapi"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

func (o Options) catalogRoutes() []httpapi.Route {
	return []httpapi.Route{
		o.route(http.MethodPut, "/v1/catalog/register", func(c *httpapi.Call) error {
			return write(c, calls.CatalogRegister, func(q *model.RegisterRequest) string { return q.Datacenter })
		}),
		o.route(http.MethodPut, "/v1/catalog/deregister", func(c *httpapi.Call) error {
			return write(c, calls.CatalogDeregister, func(q *model.DeregisterRequest) string { return q.Datacenter })
		}),
		{
			Method: http.MethodGet, Path: "/v1/catalog/datacenters", Access: httpapi.Open("no ACL rule covers the names of datacenters"),
			Handle: func(c *httpapi.Call) error {
				names, err := calls.CatalogDatacenters.Call(c.Context(), c.RPC, rpc.None{})
				if err != nil {
					return err
				}
				return httpapi.SendJSON(c, names)
			},
		},
		o.route(http.MethodGet, "/v1/catalog/nodes", func(c *httpapi.Call) error {
			return httpapi.ReadList(c, calls.CatalogNodes, o.selection(c), addressed[*model.Node](o, c))
		}),
		o.route(http.MethodGet, "/v1/catalog/services", func(c *httpapi.Call) error {
			return httpapi.Read(c, calls.CatalogServices, o.selection(c), httpapi.JSON)
		}),
		o.named("/v1/catalog/service/*", "service name", func(c *httpapi.Call) error {
			return httpapi.ReadList(c, calls.CatalogServiceNodes, o.serviceRequest(c), addressed[*model.ServiceNode](o, c))
		}),
		o.named("/v1/catalog/node/*", "node name", func(c *httpapi.Call) error {
			return o.readNodeServices(c, httpapi.JSON)
		}),
		o.named("/v1/catalog/node-services/*", "node name", func(c *httpapi.Call) error {
			return o.readNodeServices(c, asServiceList)
		}),
	}
}

// write sends the body to the datacenter that ?dc= names, or else to the one in the body.
func write[Q any](c *httpapi.Call, m rpc.Write[Q, rpc.None], datacenter func(*Q) string) error {
	var q *Q
	if err := httpapi.Decode(c, &q); err != nil {
		return err
	}
	if q == nil {
		return httpapi.BadRequest("Request decode failed: the body must be a JSON object")
	}
	opts := c.Options()
	opts.Datacenter = cmp.Or(opts.Datacenter, datacenter(q))
	if _, err := m.Call(c.Context(), c.RPC, opts, *q); err != nil {
		return err
	}
	return httpapi.SendJSON(c, true)
}

func (o Options) readNodeServices(c *httpapi.Call, render func(*model.NodeServices) (httpapi.Reply, error)) error {
	translate := o.translates(c.Query.Get("dc"))
	return httpapi.Read(c, calls.CatalogNodeServices, nodeRequest(c), func(r *model.NodeServices) (httpapi.Reply, error) {
		if r == nil || !translate {
			return render(r)
		}
		wan := &model.NodeServices{Node: r.Node.ForWAN(), Services: map[string]*model.NodeService{}}
		for id, s := range r.Services {
			wan.Services[id] = s.ForWAN()
		}
		return render(wan)
	})
}

func asServiceList(r *model.NodeServices) (httpapi.Reply, error) {
	var list struct {
		Node     *model.Node
		Services []*model.NodeService
	}
	if r != nil {
		list.Node = r.Node
		list.Services = slices.AppendSeq([]*model.NodeService{}, maps.Values(r.Services))
		slices.SortFunc(list.Services, func(a, b *model.NodeService) int { return cmp.Compare(a.ID, b.ID) })
	}
	return httpapi.JSON(list)
}
