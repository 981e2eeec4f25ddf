// Package catalogapi serves /v1/catalog, /v1/health, /v1/coordinate and /v1/query.
package catalogapi

import (
	"net"
	"net/http"
	"slices"
	"strings"

	"example.com/muster/agent/httpapi"
	"example.com/muster/agent/internal/absentapi"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
)

// Options describe the agent that serves the routes.
type Options struct {
	NodeName   string
	Datacenter string
	// TranslateWANAddrs gives the "wan" tagged addresses in answers from other datacenters.
	TranslateWANAddrs bool
	// DisableCoordinates makes /v1/coordinate answer 401, as disable_coordinates does in Consul.
	DisableCoordinates bool
}

// Routes returns the routes.
func Routes(o Options) []httpapi.Route {
	return slices.Concat(o.catalogRoutes(), o.healthRoutes(), o.coordinateRoutes(), o.queryRoutes(), absentapi.Routes())
}

func (o Options) route(method, path string, handle func(*httpapi.Call) error) httpapi.Route {
	return httpapi.Route{Method: method, Path: path, Access: httpapi.ByServer(), Handle: func(c *httpapi.Call) error {
		if err := refuseTenancy(c); err != nil {
			return err
		}
		if o.TranslateWANAddrs {
			c.Writer.Header().Set("X-Consul-Translate-Addresses", "true")
		}
		return handle(c)
	}}
}

// named is a read whose path ends in the name of something.
func (o Options) named(path, what string, handle func(*httpapi.Call) error) httpapi.Route {
	return o.route(http.MethodGet, path, func(c *httpapi.Call) error {
		if c.Rest == "" {
			return httpapi.BadRequest("Missing %s", what)
		}
		return handle(c)
	})
}

// refuseTenancy keeps a question about another namespace or peer from being answered with local data.
func refuseTenancy(c *httpapi.Call) error {
	for _, name := range []string{"ns", "partition", "peer", "sameness-group"} {
		if v := c.Query.Get(name); v != "" && v != "default" && v != "*" {
			return httpapi.BadRequest("Invalid query parameter %q: Muster has no namespaces, partitions or peers; leave it out", name)
		}
	}
	return nil
}

func (o Options) selection(c *httpapi.Call) calls.Selection {
	s := calls.Selection{Filter: c.Query.Get("filter")}
	for _, pair := range c.Query["node-meta"] {
		if s.NodeMeta == nil {
			s.NodeMeta = map[string]string{}
		}
		key, value, _ := strings.Cut(pair, ":")
		s.NodeMeta[key] = value
	}
	switch near := c.Query.Get("near"); {
	case near == model.NearIP:
		s.Near.IP = sourceIP(c.Request)
	case near != model.NearAgent:
		s.Near.Node = near
	case o.isLocal(c.Query.Get("dc")):
		s.Near.Node = o.NodeName
	}
	return s
}

// sourceIP may trust X-Forwarded-For, since it decides only the order of a list.
func sourceIP(r *http.Request) string {
	if first, _, _ := strings.Cut(r.Header.Get("X-Forwarded-For"), ","); first != "" {
		return strings.TrimSpace(first)
	}
	host, _, _ := net.SplitHostPort(r.RemoteAddr)
	return host
}

func (o Options) serviceRequest(c *httpapi.Call) calls.ServiceRequest {
	return calls.ServiceRequest{Service: c.Rest, Tags: c.Query["tag"], Selection: o.selection(c)}
}

func nodeRequest(c *httpapi.Call) calls.NodeRequest {
	return calls.NodeRequest{Node: c.Rest, Filter: c.Query.Get("filter")}
}

func (o Options) isLocal(datacenter string) bool {
	return datacenter == "" || datacenter == o.Datacenter
}

func (o Options) translates(datacenter string) bool {
	return o.TranslateWANAddrs && !o.isLocal(datacenter)
}

type translatable[T any] interface{ ForWAN() T }

func forWAN[T translatable[T]](items []T) []T {
	out := make([]T, len(items))
	for i, item := range items {
		out[i] = item.ForWAN()
	}
	return out
}

// addressed renders a list whose addresses may need translating.
func addressed[T translatable[T]](o Options, c *httpapi.Call) func([]T) (httpapi.Reply, error) {
	if !o.translates(c.Query.Get("dc")) {
		return httpapi.JSON[[]T]
	}
	return func(items []T) (httpapi.Reply, error) { return httpapi.JSON(forWAN(items)) }
}
