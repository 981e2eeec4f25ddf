package aclapi

import (
	"context"
	"net/netip"
	"strings"
	"time"

	"example.com/muster/agent/httpapi"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/internal/throttle"
)

// maxLoginBody holds the longest proof and the longest Meta, with room for JSON's escapes.
const maxLoginBody = 48 << 10

// newLogin returns the handler of acl/login. The servers see only this agent's address, so its callers are told apart here.
func newLogin() func(*httpapi.Call) error {
	// The burst is for a scheduler that starts a host's workloads all at once. The time covers an election too.
	logins := throttle.New("logins", throttle.Limits{Rate: 25, Burst: 250, AtOnce: 64, Timeout: 30 * time.Second})
	return func(c *httpapi.Call) error {
		var q calls.ACLLoginRequest
		if err := httpapi.DecodeLimit(c, maxLoginBody, &q); err != nil {
			return err
		}
		var t *model.ACLToken
		source, _ := netip.ParseAddrPort(c.Request.RemoteAddr) // zero for a Unix socket
		err := logins.Do(c.Context(), source.Addr(), func(ctx context.Context) (err error) {
			t, err = calls.ACLLogin.Call(ctx, c.RPC, rpc.Options{Datacenter: c.Options().Datacenter}, q)
			return err
		})
		if err != nil {
			return err
		}
		return httpapi.SendJSON(c, t)
	}
}

func logout(c *httpapi.Call) error {
	// The agent's default token may have come from a login, and must not be destroyed by a caller who brings none.
	if sent := c.Request.Header; !strings.Contains(c.Query.Get("token")+sent.Get("X-Consul-Token")+sent.Get("Authorization"), c.Token) {
		return rpc.Errorf(rpc.Denied, "ACL not found: the request has no token")
	}
	return httpapi.Write(c, calls.ACLLogout, calls.ACLLogoutRequest{})
}

func putMethod(c *httpapi.Call) error {
	var m model.ACLAuthMethod
	if err := httpapi.Decode(c, &m); err != nil {
		return err
	}
	if c.Rest != "" {
		if m.Name != "" && !strings.EqualFold(m.Name, c.Rest) {
			return httpapi.BadRequest("the name in the URL and the name in the body do not match")
		}
		m.Name = c.Rest
	}
	return httpapi.Write(c, calls.ACLAuthMethodSet, calls.ACLAuthMethodSetRequest{Method: m, Create: c.Rest == ""})
}

func missingName() error { return httpapi.BadRequest("Missing name at the end of the URL") }

func readMethod(c *httpapi.Call) error {
	if c.Rest == "" {
		return missingName()
	}
	return httpapi.Read(c, calls.ACLAuthMethodRead, calls.ACLLookup{Name: c.Rest}, found[model.ACLAuthMethod]("auth method"))
}

func deleteMethod(c *httpapi.Call) error {
	if c.Rest == "" {
		return missingName()
	}
	return httpapi.Write(c, calls.ACLAuthMethodDelete, calls.ACLLookup{Name: c.Rest})
}

func listMethods(c *httpapi.Call) error {
	return httpapi.Read(c, calls.ACLAuthMethodList, rpc.None{}, list[*model.ACLAuthMethod])
}

func putRule(c *httpapi.Call) error {
	var rule model.ACLBindingRule
	if err := httpapi.Decode(c, &rule); err != nil {
		return err
	}
	if err := takeID(c, &rule.ID); err != nil {
		return err
	}
	return httpapi.Write(c, calls.ACLBindingRuleSet, rule)
}

func listRules(c *httpapi.Call) error {
	return httpapi.Read(c, calls.ACLBindingRuleList, c.Query.Get("authmethod"), list[*model.ACLBindingRule])
}
