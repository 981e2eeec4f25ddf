// Package overviewapi serves the reads that Consul lacks and the web UI needs: the health of all services,
// the held locks, and what a token may do.
package overviewapi

import (
	"net/http"

	"example.com/muster/agent/httpapi"
	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// Routes returns the routes. While ACLs are off, those about them answer 401.
func Routes(aclEnabled bool) []httpapi.Route {
	route := func(method, path string, handle func(*httpapi.Call) error) httpapi.Route {
		return httpapi.Route{Method: method, Path: path, Access: httpapi.ByServer(), Handle: handle}
	}
	aclRoute := func(method, path string, handle func(*httpapi.Call) error) httpapi.Route {
		if !aclEnabled {
			handle = func(*httpapi.Call) error { return acl.ErrDisabled }
		}
		return route(method, path, handle)
	}
	return []httpapi.Route{
		route(http.MethodGet, "/v1/health/summary", summary),
		route(http.MethodGet, "/v1/session/locks", locks),
		aclRoute(http.MethodGet, "/v1/acl/explain", explain),
		aclRoute(http.MethodPost, "/v1/acl/check-rules", checkRules),
	}
}

func array[T any](rows []T) (httpapi.Reply, error) { return httpapi.JSON(append([]T{}, rows...)) }

func summary(c *httpapi.Call) error {
	// Ignoring these would pass the whole catalog off as a selection.
	if c.Query.Get("filter") != "" || c.Query.Has("node-meta") {
		return httpapi.BadRequest("the summary takes no ?filter or ?node-meta; use /v1/catalog/services or /v1/health/service")
	}
	return httpapi.ReadList(c, calls.HealthSummary, rpc.None{}, array[model.ServiceSummary])
}

func locks(c *httpapi.Call) error {
	return httpapi.ReadList(c, calls.KVLocks, c.Query.Get("prefix"), array[model.Lock])
}

func explain(c *httpapi.Call) error {
	q := calls.ACLExplainRequest{AccessorID: c.Query.Get("accessor"), Resource: c.Query.Get("resource"), Name: c.Query.Get("name")}
	if q.Resource == "" && q.Name != "" {
		return httpapi.BadRequest("?name needs ?resource, such as key or service")
	}
	return httpapi.Read(c, calls.ACLExplain, q, httpapi.JSON[model.ACLExplanation])
}

func checkRules(c *httpapi.Call) error {
	var body struct{ Rules *string }
	if err := httpapi.Decode(c, &body); err != nil {
		return err
	}
	if body.Rules == nil {
		return httpapi.BadRequest(`the body must be {"Rules": "<the policy's text>"}`)
	}
	return httpapi.ReadOnce(c, calls.ACLCheckRules, *body.Rules, func(v model.ACLRulesVerdict, _ rpc.Meta) (httpapi.Reply, error) { return httpapi.JSON(v) })
}
