// Package aclapi serves /v1/acl and /v1/agent/token.
//
// Wiring on every agent:
//
//	store := tokens.New(configured, dirIfPersistent, logger) // and store.Reload on a reload
//	var resolver acl.Resolver = acl.Fixed(true)
//	if enabled {
//		resolver = aclresolver.New(aclresolver.Options{RPC: caller, Recovery: store.Recovery, …})
//	}
//	httpapi.New(httpapi.Options{ACL: resolver, DefaultToken: store.Default, …}, aclapi.Routes(aclapi.Options{…}))
package aclapi

import (
	"net/http"
	"strings"

	"example.com/muster/agent/httpapi"
	"example.com/muster/agent/internal/tokens"
	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// Options configure the routes.
type Options struct {
	Enabled bool
	Node    string
	Tokens  *tokens.Store
}

// Routes returns the routes. While ACLs are off, each answers 401.
func Routes(o Options) []httpapi.Route {
	var routes []httpapi.Route
	add := func(method, path string, access httpapi.Access, handle func(*httpapi.Call) error) {
		if !o.Enabled {
			handle = func(*httpapi.Call) error { return acl.ErrDisabled }
		}
		routes = append(routes, httpapi.Route{Method: method, Path: path, Access: access, Handle: handle})
	}
	const get, put, post, del = http.MethodGet, http.MethodPut, http.MethodPost, http.MethodDelete
	server := httpapi.ByServer()

	add(put, "/v1/acl/bootstrap", httpapi.Open("it makes the first token, once"), bootstrap)
	add(get, "/v1/acl/replication", httpapi.Open("no token works in a datacenter whose replication has never run"), replication)

	add(get, "/v1/acl/tokens", server, listTokens)
	add(put, "/v1/acl/token", server, putToken)
	add(get, "/v1/acl/token/self", server, selfToken)
	add(get, "/v1/acl/token/*", server, readToken)
	add(put, "/v1/acl/token/*", server, putToken)
	add(del, "/v1/acl/token/*", server, remove(calls.ACLTokenDelete))

	add(get, "/v1/acl/policies", server, listPolicies)
	add(put, "/v1/acl/policy", server, putPolicy)
	add(get, "/v1/acl/policy/*", server, readNamed(calls.ACLPolicyRead, "policy"))
	add(put, "/v1/acl/policy/*", server, putPolicy)
	add(del, "/v1/acl/policy/*", server, remove(calls.ACLPolicyDelete))

	add(get, "/v1/acl/roles", server, listRoles)
	add(put, "/v1/acl/role", server, putRole)
	add(get, "/v1/acl/role/*", server, readNamed(calls.ACLRoleRead, "role"))
	add(put, "/v1/acl/role/*", server, putRole)
	add(del, "/v1/acl/role/*", server, remove(calls.ACLRoleDelete))

	add(put, "/v1/agent/token/*", httpapi.Needs(acl.Write(acl.Agent, o.Node)), o.setAgentToken)

	for _, path := range []string{"auth-method*", "binding-rule*", "login", "logout", "oidc/*", "templated-polic*"} {
		for _, method := range []string{get, put, post, del} {
			add(method, "/v1/acl/"+path, httpapi.Open("it only says that the feature is missing"), noAuthMethods)
		}
	}
	return routes
}

func noAuthMethods(*httpapi.Call) error {
	return rpc.Errorf(rpc.Unsupported, "Muster has no auth methods, binding rules, templated policies or login; create tokens with 'agent acl token create'")
}

func replication(c *httpapi.Call) error {
	return httpapi.Read(c, calls.ACLReplication, rpc.None{}, httpapi.JSON[model.ACLReplicationStatus])
}

func (o Options) setAgentToken(c *httpapi.Call) error {
	kind, ok := tokens.KindOf(c.Rest)
	if !ok {
		return httpapi.Errorf(http.StatusNotFound, "Token name is unknown; use default, agent, dns, replication, agent_recovery or config_file_service_registration")
	}
	var body struct{ Token *string }
	if err := httpapi.Decode(c, &body); err != nil {
		return err
	}
	if body.Token == nil {
		return httpapi.BadRequest(`the body must be {"Token": "<secret>"}; an empty secret clears the token`)
	}
	return o.Tokens.Set(kind, strings.TrimSpace(*body.Token))
}
