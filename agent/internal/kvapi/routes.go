// Package kvapi serves /v1/kv, /v1/session and /v1/txn.
package kvapi

import (
	"cmp"
	"net/http"

	"example.com/muster/agent/httpapi"
	"example.com/muster/internal/model"
)

// Options configure the routes. Zero limits take their defaults.
type Options struct {
	// Node is this agent's name, which a session gets unless it names another.
	Node string
	// MaxValueSize is limits.kv_max_value_size.
	MaxValueSize int64
	// MaxTxnSize is limits.txn_max_req_len. It is raised to MaxValueSize if that is larger.
	MaxTxnSize int64
}

// Routes returns the routes.
func Routes(o Options) []httpapi.Route {
	o.MaxValueSize = cmp.Or(o.MaxValueSize, model.DefaultKVMaxValueSize)
	o.MaxTxnSize = max(cmp.Or(o.MaxTxnSize, model.DefaultTxnMaxSize), o.MaxValueSize)
	route := func(method, path string, handle func(*httpapi.Call) error) httpapi.Route {
		return httpapi.Route{Method: method, Path: path, Access: httpapi.ByServer(), Handle: handle}
	}
	return []httpapi.Route{
		route(http.MethodGet, "/v1/kv/*", getKV),
		route(http.MethodPut, "/v1/kv/*", o.putKV),
		route(http.MethodDelete, "/v1/kv/*", deleteKV),
		route(http.MethodPut, "/v1/session/create", o.createSession),
		route(http.MethodPut, "/v1/session/destroy/*", destroySession),
		route(http.MethodPut, "/v1/session/renew/*", renewSession),
		route(http.MethodGet, "/v1/session/info/*", sessionInfo),
		route(http.MethodGet, "/v1/session/node/*", sessionsOfNode),
		route(http.MethodGet, "/v1/session/list", listSessions),
		route(http.MethodPut, "/v1/txn", o.txn),
	}
}
