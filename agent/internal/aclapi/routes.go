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

	add(get, "/v1/acl/auth-methods", server, listMethods)
	add(put, "/v1/acl/auth-method", server, putMethod)
	add(get, "/v1/acl/auth-method/*", server, readMethod)
	add(put, "/v1/acl/auth-method/*", server, putMethod)
	add(del, "/v1/acl/auth-method/*", server, deleteMethod)

	add(get, "/v1/acl/binding-rules", server, listRules)
	add(put, "/v1/acl/binding-rule", server, putRule)
	add(get, "/v1/acl/binding-rule/*", server, readNamed(calls.ACLBindingRuleRead, "binding rule"))
	add(put, "/v1/acl/binding-rule/*", server, putRule)
	add(del, "/v1/acl/binding-rule/*", server, remove(calls.ACLBindingRuleDelete))

	add(post, "/v1/acl/login", httpapi.Open("the proof in the body stands in for a token"), newLogin())
	add(post, "/v1/acl/logout", server, logout)

	reader := httpapi.Needs(acl.Read(acl.ACL, ""))
	add(get, "/v1/acl/templated-policies", reader, listTemplates)
	add(get, "/v1/acl/templated-policy/name/*", reader, readTemplate)
	add(post, "/v1/acl/templated-policy/preview/*", reader, previewTemplate)
	return routes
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
