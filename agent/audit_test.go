package agent

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/hashicorp/serf/coordinate"

	"example.com/muster/agent/config"
	"example.com/muster/agent/httpapi"
	"example.com/muster/integration/harness"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/codec"
	"example.com/muster/internal/model"
	"example.com/muster/internal/pki"
	"example.com/muster/internal/rpc"
	"example.com/muster/internal/transport"
	"example.com/muster/server/dispatch"
)

// Everything seeded holds the word "canary". What a sample must name to reach it is called "bird",
// so that an error may repeat the request without being taken for a leak.
const (
	auditRoot = "0a0d1700-0000-4000-8000-000000000001"
	auditKey  = "Y2FuYXJ5Y2FuYXJ5Y2FuYXJ5Y2FuYXJ5Y2FuYXJ5Y2E="
)

// auditOpen is all that answers with no token, and why that is acceptable.
var auditOpen = map[string]string{
	"GET /v1/agent/ready":         "probes have no token; it gives a state and a reason code",
	"GET /v1/status/leader":       "open in Consul; it gives an address",
	"GET /v1/status/peers":        "open in Consul; it gives addresses",
	"GET /v1/catalog/datacenters": "open in Consul; no rule covers datacenters' names",
	"GET /v1/acl/replication":     "open in Consul; no token works until replication has run",
	"PUT /v1/acl/bootstrap":       "it makes the first token, and is refused afterwards",
	"POST /v1/acl/login":          "the proof in the body stands in for a token",
	"ACL.Login":                   "as its route",
	"GET /v1/agent/why":           "an agent that cannot join cannot check a token; it gives the join status to its own machine",
	"Attest.Hello":                "a new client has nothing; it gives a port and the cluster's ID",
	"Attest.Begin":                "it gives a nonce",
	"Attest.Admit":                "it takes a proof in place of a token",
	"Status.Ping":                 "agents ask it before they have a token or a certificate",
	"Status.Leader":               "as its route",
	"Status.Peers":                "as its route",
	"Catalog.Datacenters":         "as its route",
	"ACL.Replication":             "as its route",
	"ACL.Bootstrap":               "as its route",
}

// expect is what an anonymous caller must get.
type expect int

const (
	// refused is 403, or rpc.Denied.
	refused expect = iota
	// hidden is a reply without the canary, where the management token's has it.
	hidden
	// own is about the caller's own token.
	own
)

type routeSample struct {
	// rest replaces the route's "*", or follows its path.
	rest, body string
	want       expect
}

type audit struct {
	testing.TB
	agent *Agent
	base  string
	// The IDs of seeded objects.
	session, query, token, policy, role, rule string
}

func startAudit(t testing.TB) *audit {
	ip := harness.New(t).NextIP()
	cfg, _, err := config.Load(config.Flags{HCL: []string{fmt.Sprintf(`
		node_name = "canary-agent"
		data_dir = %q
		bind_addr = %q
		client_addr = %[2]q
		server = true
		bootstrap_expect = 1
		encrypt = %q
		enable_debug = true
		ui = true
		acl { enabled = true, default_policy = "deny", tokens { initial_management = %q, agent = %[4]q } }`,
		t.TempDir(), ip, auditKey, auditRoot)}}, config.Options{Getenv: func(string) string { return "" }})
	if err != nil {
		t.Fatal(err)
	}
	// Set here, since the config would ask for certificates too.
	cfg.AutoEncrypt.AllowTLS = true
	agent, err := Start(t.Context(), Options{Config: cfg, LogOutput: io.Discard})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = agent.Close() })
	a := &audit{TB: t, agent: agent, base: "http://" + netip.AddrPortFrom(ip, 8500).String()}
	a.await("/v1/catalog/nodes", "canary-agent")
	a.seed("PUT", "/v1/kv/bird/canary", "canary")
	a.seed("PUT", "/v1/catalog/register", `{"Node":"bird","Address":"192.0.2.1","NodeMeta":{"m":"canary"},
		"Service":{"Service":"bird","Tags":["canary"]},"Check":{"Name":"canary","Status":"passing","ServiceID":"bird"}}`)
	a.seed("PUT", "/v1/agent/service/register", `{"Name":"bird","Tags":["canary"],"Check":{"CheckID":"bird","TTL":"1h","Status":"passing"}}`)
	a.seed("PUT", "/v1/event/fire/canary", "canary")
	a.seed("PUT", "/v1/coordinate/update", `{"Node":"bird","Segment":"","Coord":`+auditCoordinate+`}`)
	a.session = a.seed("PUT", "/v1/session/create", `{"Name":"canary","Node":"bird","NodeChecks":[]}`)
	a.seed("PUT", "/v1/kv/bird/canary?acquire="+a.session, "canary")
	a.query = a.seed("POST", "/v1/query", `{"Name":"bird","Service":{"Service":"bird","Tags":["canary"]}}`)
	a.policy = a.seed("PUT", "/v1/acl/policy", `{"Name":"canary"}`)
	a.role = a.seed("PUT", "/v1/acl/role", `{"Name":"canary"}`)
	a.seed("PUT", "/v1/acl/auth-method", auditMethod)
	a.rule = a.seed("PUT", "/v1/acl/binding-rule", auditRule)
	a.token = a.seed("PUT", "/v1/acl/token", `{"Description":"canary"}`)
	a.await("/v1/health/node/canary-agent", `"CheckID":"bird"`)
	a.await("/v1/event/list", "canary")
	a.await("/v1/coordinate/nodes", "bird")
	return a
}

const (
	auditMethod = `{"Name":"bird","Description":"canary","Type":"aws-iam","Config":{"STSEndpoint":"http://127.0.0.1:0","BoundIAMPrincipalARNs":["arn:aws:iam::111111111111:role/canary"]}}`
	auditRule   = `{"AuthMethod":"bird","BindType":"service","BindName":"canary"}`
)

const auditCoordinate = `{"Vec":[0.125,0,0,0,0,0,0,0],"Error":1,"Height":0.001}`

func (a *audit) http(method, path, body, token string) (int, string) {
	a.Helper()
	ctx, cancel := context.WithTimeout(a.Context(), harness.Patience)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, a.base+path, strings.NewReader(body))
	if err != nil {
		a.Fatal(err)
	}
	req.Header.Set("X-Consul-Token", token)
	// As from another machine: its own may also have the join status.
	req.Header.Set("X-Forwarded-For", "192.0.2.9")
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		a.Fatal(err)
	}
	defer resp.Body.Close()
	data, _ := io.ReadAll(resp.Body)
	return resp.StatusCode, string(data)
}

func (a *audit) seed(method, path, body string) (id string) {
	a.Helper()
	status, reply := a.http(method, path, body, auditRoot)
	if status != http.StatusOK {
		a.Fatalf("%s %s: %d %s", method, path, status, reply)
	}
	var made struct{ ID, AccessorID string }
	_ = json.Unmarshal([]byte(reply), &made)
	return made.ID + made.AccessorID
}

func (a *audit) await(path, text string) {
	a.Helper()
	harness.Eventually(a, path, func() error {
		if _, reply := a.http("GET", path, "", auditRoot); !strings.Contains(reply, text) {
			return fmt.Errorf("it has %s", reply)
		}
		return nil
	})
}

// holdings is all that a write could change, less what the agent changes by itself.
func (a *audit) holdings() string {
	var all strings.Builder
	for _, path := range []string{
		"kv/?recurse", "session/list", "catalog/nodes", "health/service/bird", "health/state/any", "catalog/services", "query", "coordinate/node/bird",
		"acl/tokens", "acl/policies", "acl/roles", "acl/auth-methods", "acl/binding-rules", "agent/services", "agent/checks", "event/list", "operator/autopilot/configuration", "operator/keyring",
	} {
		all.WriteString(path + "\n")
		status, reply := a.http("GET", "/v1/"+path, "", auditRoot)
		if status != http.StatusOK {
			a.Fatalf("%s: %d %s", path, status, reply)
		}
		all.WriteString(reply + "\n")
	}
	return all.String()
}

// leaks looks for what was seeded. Coordinates have no name of their own, only their node's.
func leaks(reply string) bool {
	return strings.Contains(reply, "canary") || strings.Contains(reply, base64.StdEncoding.EncodeToString([]byte("canary"))) ||
		strings.Contains(reply, auditRoot) || strings.Contains(reply, "Vec")
}

func (a *audit) routeSamples() map[string]routeSample {
	bird, list, one := routeSample{rest: "bird"}, routeSample{want: hidden}, routeSample{rest: "bird", want: hidden}
	key, query := routeSample{body: `{"Key":"` + auditKey + `"}`}, `{"Name":"new","Service":{"Service":"new"}}`
	return map[string]routeSample{
		"GET /v1/agent/self": {}, "GET /v1/agent/doctor": {}, "GET /v1/agent/version": {}, "GET /v1/agent/retry-join": {}, "GET /v1/agent/monitor": {}, "GET /v1/agent/metrics": {},
		"GET /debug/pprof/*": {rest: "heap"},
		"GET /v1/agent/host": {}, "GET /v1/agent/members": list, "PUT /v1/agent/leave": {}, "PUT /v1/agent/reload": {}, "PUT /v1/agent/force-leave/*": bird,
		"PUT /v1/agent/join/*":  {rest: a.agent.node.LAN().Self().Addr.String()},
		"PUT /v1/agent/token/*": {rest: "default", body: `{"Token":"new"}`},

		"GET /v1/agent/services": list, "GET /v1/agent/checks": list, "GET /v1/agent/service/*": bird,
		"GET /v1/agent/health/service/id/*": bird, "GET /v1/agent/health/service/name/*": bird,
		"PUT /v1/agent/service/register": {body: `{"Name":"new"}`}, "PUT /v1/agent/service/deregister/*": bird,
		"PUT /v1/agent/service/maintenance/*": {rest: "bird?enable=true"}, "PUT /v1/agent/maintenance": {rest: "?enable=true"},
		"PUT /v1/agent/check/register": {body: `{"Name":"new","TTL":"1h"}`}, "PUT /v1/agent/check/deregister/*": bird,
		"PUT /v1/agent/check/pass/*": bird, "PUT /v1/agent/check/warn/*": bird, "PUT /v1/agent/check/fail/*": bird,
		"PUT /v1/agent/check/update/*": {rest: "bird", body: `{"Status":"critical"}`},

		"GET /v1/operator/raft/configuration": {}, "DELETE /v1/operator/raft/peer": {rest: "?id=bird"}, "POST /v1/operator/raft/transfer-leader": {},
		"GET /v1/operator/autopilot/configuration": {}, "PUT /v1/operator/autopilot/configuration": {body: `{"MinQuorum":7}`},
		"GET /v1/operator/autopilot/health": {}, "GET /v1/operator/top": {}, "GET /v1/operator/autopilot/state": {}, "GET /v1/operator/usage": {},
		"GET /v1/operator/backup":  {},
		"GET /v1/operator/keyring": {}, "POST /v1/operator/keyring": key, "PUT /v1/operator/keyring": key, "DELETE /v1/operator/keyring": key,
		"PUT /v1/operator/join-token": {}, "GET /v1/operator/join-tokens": {}, "DELETE /v1/operator/join-token/*": bird,
		"GET /v1/operator/admissions": {}, "DELETE /v1/operator/admission/*": bird,
		"GET /v1/snapshot": {}, "PUT /v1/snapshot": {},

		"GET /v1/operator/migration": {}, "PUT /v1/operator/migration": {body: `{"ID":"new","Begin":{"Servers":["new"]}}`},
		"GET /v1/operator/migration/copies": {}, "GET /v1/operator/migration/catalog": {}, "PUT /v1/operator/migration/index": {rest: "?above=999999"},

		"PUT /v1/catalog/register": {body: `{"Node":"new","Address":"192.0.2.2"}`}, "PUT /v1/catalog/deregister": {body: `{"Node":"bird"}`},
		"GET /v1/catalog/nodes": list, "GET /v1/catalog/services": list, "GET /v1/catalog/service/*": one,
		"GET /v1/catalog/node/*": one, "GET /v1/catalog/node-services/*": one,
		"GET /v1/health/service/*": one, "GET /v1/health/checks/*": one, "GET /v1/health/node/*": one, "GET /v1/health/state/*": {rest: "any", want: hidden},
		"PUT /v1/coordinate/update": {body: `{"Node":"bird","Coord":` + auditCoordinate + `}`},
		"GET /v1/coordinate/nodes":  list, "GET /v1/coordinate/node/*": one, "GET /v1/coordinate/datacenters": list,
		"GET /v1/query": list, "POST /v1/query": {body: query}, "GET /v1/query/*": {rest: "bird/execute", want: hidden},
		"PUT /v1/query/*": {rest: a.query, body: query}, "DELETE /v1/query/*": {rest: a.query},

		"GET /v1/kv/*": {rest: "bird?recurse", want: hidden}, "PUT /v1/kv/*": {rest: "bird", body: "new"}, "DELETE /v1/kv/*": {rest: "?recurse"},
		"PUT /v1/txn":            {body: `[{"KV":{"Verb":"get-tree","Key":"bird"}}]`, want: hidden},
		"PUT /v1/session/create": {body: `{"Node":"bird","NodeChecks":[]}`}, "PUT /v1/session/destroy/*": {rest: a.session}, "PUT /v1/session/renew/*": {rest: a.session},
		"GET /v1/session/info/*": {rest: a.session, want: hidden}, "GET /v1/session/node/*": one, "GET /v1/session/list": list,
		"PUT /v1/event/fire/*": bird, "GET /v1/event/list": list,

		"GET /v1/health/summary": list, "GET /v1/session/locks": list,
		"GET /v1/acl/explain": {rest: "?accessor=" + a.token}, "POST /v1/acl/check-rules": {body: `{"Rules":""}`},

		"GET /v1/acl/tokens": {}, "PUT /v1/acl/token": {body: "{}"}, "GET /v1/acl/token/self": {want: own},
		"GET /v1/acl/token/*": {rest: a.token}, "PUT /v1/acl/token/*": {rest: a.token, body: "{}"}, "DELETE /v1/acl/token/*": {rest: a.token},
		"GET /v1/acl/policies": {}, "PUT /v1/acl/policy": {body: `{"Name":"new"}`},
		"GET /v1/acl/policy/*": {rest: a.policy}, "PUT /v1/acl/policy/*": {rest: a.policy, body: `{"Name":"new"}`}, "DELETE /v1/acl/policy/*": {rest: a.policy},
		"GET /v1/acl/roles": {}, "PUT /v1/acl/role": {body: `{"Name":"new"}`},
		"GET /v1/acl/role/*": {rest: a.role}, "PUT /v1/acl/role/*": {rest: a.role, body: `{"Name":"new"}`}, "DELETE /v1/acl/role/*": {rest: a.role},
		"GET /v1/acl/auth-methods": {}, "PUT /v1/acl/auth-method": {body: auditMethod},
		"GET /v1/acl/auth-method/*": bird, "PUT /v1/acl/auth-method/*": {rest: "bird", body: auditMethod}, "DELETE /v1/acl/auth-method/*": bird,
		"GET /v1/acl/binding-rules": {}, "PUT /v1/acl/binding-rule": {body: auditRule},
		"GET /v1/acl/binding-rule/*": {rest: a.rule}, "PUT /v1/acl/binding-rule/*": {rest: a.rule, body: auditRule}, "DELETE /v1/acl/binding-rule/*": {rest: a.rule},
		"POST /v1/acl/logout": {}, "GET /v1/acl/templated-policies": {},
		"GET /v1/acl/templated-policy/name/*": {rest: "builtin/dns"}, "POST /v1/acl/templated-policy/preview/*": {rest: "builtin/dns"},
	}
}

// variants are further forms of routes that do more than one thing. None may show or change anything.
func (a *audit) variants() [][3]string {
	forms := [][3]string{
		{"GET", "kv/bird/canary?raw"}, {"GET", "kv/?keys"}, {"GET", "agent/members?wan"}, {"GET", "query/" + a.query}, {"GET", "query/bird/explain"},
		{"PUT", "acl/token/" + a.token + "/clone"}, {"GET", "acl/policy/name/canary"}, {"PUT", "kv/bird?acquire=" + a.session},
		{"PUT", "catalog/register", `{"Node":"bird","SkipNodeUpdate":true,"Service":{"Service":"consul"}}`},
		{"PUT", "catalog/deregister", `{"Node":"bird","ServiceID":"bird"}`}, {"PUT", "catalog/deregister", `{"Node":"bird","CheckID":"canary"}`},
	}
	for _, verb := range []string{"get", "get-or-empty", "check-index", "check-session", "set", "cas", "lock", "unlock", "delete", "delete-cas", "delete-tree"} {
		forms = append(forms, [3]string{"PUT", "txn", fmt.Sprintf(`[{"KV":{"Verb":%q,"Key":"bird/canary","Session":%q}}]`, verb, a.session)})
	}
	for _, verb := range []string{"get", "set", "cas", "delete", "delete-cas"} {
		for _, op := range []string{
			`[{"Node":{"Verb":%q,"Node":{"Node":"bird","Address":"192.0.2.2"}}}]`,
			`[{"Service":{"Verb":%q,"Node":"bird","Service":{"ID":"bird","Service":"bird"}}}]`,
			`[{"Check":{"Verb":%q,"Check":{"Node":"bird","CheckID":"canary"}}}]`,
		} {
			forms = append(forms, [3]string{"PUT", "txn", fmt.Sprintf(op, verb)})
		}
	}
	return forms
}

// openReason also covers the families of routes that hold nothing of the cluster's.
func openReason(name string) string {
	_, path, _ := strings.Cut(name, " ")
	if path == "/" || path == "/ui" || path == "/ui/*" {
		return "the UI's files are the same for everyone, and it gets its data from the API"
	}
	return auditOpen[name]
}

// absent reports whether a route only says that Muster lacks it, even to the management token.
func (a *audit) absent(route httpapi.Route) bool {
	status, _ := a.http(route.Method, strings.ReplaceAll(route.Path, "*", "bird"), "", auditRoot)
	return status == http.StatusNotImplemented
}

func (a *audit) walkRoutes() {
	samples := a.routeSamples()
	for _, route := range a.agent.routes() {
		name := route.Method + " " + route.Path
		s, sampled := samples[name]
		delete(samples, name)
		open := openReason(name) != "" || (route.Access.Open != "" && a.absent(route))
		if open != (route.Access.Open != "") || open == sampled {
			a.Errorf("%s needs either a sample in routeSamples or, if it is declared open, a reason in auditOpen", name)
			continue
		}
		path := strings.TrimSuffix(route.Path, "*") + s.rest
		if s.want == hidden {
			// This also fills every cache that the anonymous caller must not be served from.
			if status, reply := a.http(route.Method, path, s.body, auditRoot); status != http.StatusOK || !leaks(reply) {
				a.Errorf("%s: the sample finds no canary even with a token: %d %s", name, status, reply)
			}
		}
		modes := []string{""}
		if route.Method == http.MethodGet {
			modes = append(modes, "stale", "consistent", "cached", "index=1&wait=1ms")
		}
		for _, mode := range modes {
			url := path + "?" + mode
			if strings.Contains(path, "?") {
				url = path + "&" + mode
			}
			if s.want == hidden {
				a.http(route.Method, url, s.body, auditRoot)
			}
			status, reply := a.http(route.Method, url, s.body, "")
			// A refusal names the permission that is missing, which may be on this agent's node.
			if status == http.StatusForbidden {
				reply = strings.ReplaceAll(reply, `"canary-agent"`, "")
			}
			if leaks(reply) || (!open && s.want == refused && status != http.StatusForbidden) {
				a.Errorf("%s %s gives an anonymous caller %d %s", route.Method, url, status, reply)
			}
		}
	}
	for name := range samples {
		a.Errorf("there is a sample for %s, but no such route", name)
	}
	for _, v := range a.variants() {
		status, reply := a.http(v[0], "/v1/"+v[1], v[2], "")
		if strings.Contains(v[1]+v[2], "canary") && status != http.StatusOK {
			reply = strings.NewReplacer(`bird/canary`, "", `"canary\"`, "").Replace(reply)
		}
		if leaks(reply) || status == http.StatusBadRequest {
			a.Errorf("%v gives an anonymous caller %d %s", v, status, reply)
		}
	}
}

type callSample struct {
	method string
	body   []byte
	want   expect
}

func encodeSample[Q any](method string, q Q, want expect) callSample {
	body, err := codec.Encode(&q)
	if err != nil {
		panic(err)
	}
	return callSample{method, body, want}
}

// The calls' own types keep their samples well formed.
func readSample[Q, R any](m rpc.Read[Q, R], q Q, want expect) callSample {
	return encodeSample(m.Name(), q, want)
}

func writeSample[Q, R any](m rpc.Write[Q, R], q Q) callSample {
	return encodeSample(m.Name(), q, refused)
}

func (a *audit) callSamples() []callSample {
	key, _, err := pki.NewKey()
	if err != nil {
		a.Fatal(err)
	}
	canary, _, err := calls.KVGet.Call(a.Context(), a.agent.node, rpc.Options{Token: auditRoot}, "bird/canary")
	if err != nil {
		a.Fatal(err)
	}
	public, _ := x509.MarshalPKIXPublicKey(key.Public())
	none, node, service := rpc.None{}, calls.NodeRequest{Node: "bird"}, calls.ServiceRequest{Service: "bird"}
	token, policy, role := calls.ACLLookup{ID: a.token}, calls.ACLLookup{ID: a.policy}, calls.ACLLookup{ID: a.role}
	execute, set := calls.ExecuteRequest{Query: "bird"}, model.KVOp{Verb: model.KVSet, Key: "new"}
	txn := encodeSample(calls.TxnApply.Name(), []model.TxnOp{{KV: &model.KVOp{Verb: model.KVGetTree}}}, hidden)
	return []callSample{
		writeSample(calls.ACLTokenSet, calls.ACLTokenSetRequest{Create: true}), writeSample(calls.ACLTokenClone, calls.ACLTokenCloneRequest{AccessorID: a.token}),
		writeSample(calls.ACLTokenDelete, token), readSample(calls.ACLTokenRead, token, refused), readSample(calls.ACLTokenList, calls.ACLListRequest{}, refused),
		readSample(calls.ACLTokenSelf, none, own), readSample(calls.ACLResolve, calls.ACLResolveRequest{Datacenter: "dc1"}, own),
		writeSample(calls.ACLPolicySet, model.ACLPolicy{Name: "new"}), writeSample(calls.ACLPolicyDelete, policy),
		readSample(calls.ACLPolicyRead, policy, refused), readSample(calls.ACLPolicyList, none, refused),
		writeSample(calls.ACLRoleSet, model.ACLRole{Name: "new"}), writeSample(calls.ACLRoleDelete, role),
		readSample(calls.ACLRoleRead, role, refused), readSample(calls.ACLRoleList, calls.ACLListRequest{}, refused),
		writeSample(calls.ACLAuthMethodSet, calls.ACLAuthMethodSetRequest{Create: true}), writeSample(calls.ACLAuthMethodDelete, calls.ACLLookup{Name: "bird"}),
		readSample(calls.ACLAuthMethodRead, calls.ACLLookup{Name: "bird"}, refused), readSample(calls.ACLAuthMethodList, none, refused),
		writeSample(calls.ACLBindingRuleSet, model.ACLBindingRule{AuthMethod: "bird"}), writeSample(calls.ACLBindingRuleDelete, calls.ACLLookup{ID: a.rule}),
		readSample(calls.ACLBindingRuleRead, calls.ACLLookup{ID: a.rule}, refused), readSample(calls.ACLBindingRuleList, "", refused),
		writeSample(calls.ACLLogout, calls.ACLLogoutRequest{}),
		readSample(calls.ACLVersions, none, refused), readSample(calls.ACLFetch, []model.ACLRef{{Kind: model.ACLKindToken, ID: a.token}}, refused),
		writeSample(calls.AutoEncryptSign, calls.AutoEncryptRequest{Node: "bird", PublicKey: public}),
		writeSample(calls.JoinTokenCreate, calls.JoinTokenRequest{}), writeSample(calls.JoinTokenDelete, "bird"), readSample(calls.JoinTokenList, none, refused),
		writeSample(calls.AdmissionRevoke, "bird"), readSample(calls.AdmissionList, none, refused), readSample(calls.NoneRevoked, none, refused),

		writeSample(calls.CatalogRegister, model.RegisterRequest{Node: "new", Address: "192.0.2.2"}), writeSample(calls.CatalogDeregister, model.DeregisterRequest{Node: "bird"}),
		readSample(calls.CatalogNodes, calls.Selection{}, hidden), readSample(calls.CatalogNode, node, hidden), readSample(calls.CatalogNodeServices, node, hidden),
		readSample(calls.CatalogServices, calls.Selection{}, hidden), readSample(calls.CatalogServiceNodes, service, hidden), readSample(calls.CatalogAddress, "192.0.2.1", hidden),
		readSample(calls.HealthService, service, hidden), readSample(calls.HealthServiceChecks, service, hidden),
		readSample(calls.HealthNodeChecks, node, hidden), readSample(calls.HealthState, calls.StateRequest{State: "any"}, hidden),
		writeSample(calls.CoordinateUpdate, model.NodeCoordinate{Node: "bird", Coord: coordinate.NewCoordinate(coordinate.DefaultConfig())}),
		readSample(calls.CoordinateNodes, none, hidden), readSample(calls.CoordinateNode, "bird", hidden), readSample(calls.CoordinateDatacenters, none, hidden),
		writeSample(calls.QuerySet, model.PreparedQuery{Name: "new", Service: model.ServiceQuery{Service: "new"}}), writeSample(calls.QueryDelete, a.query),
		readSample(calls.QueryGet, a.query, hidden), readSample(calls.QueryList, none, hidden), readSample(calls.QueryExplain, execute, hidden),
		readSample(calls.QueryExecute, execute, hidden), readSample(calls.QueryExecuteRemote, calls.RemoteQueryRequest{Service: model.ServiceQuery{Service: "bird"}}, hidden),

		readSample(calls.KVGet, "bird/canary", refused), readSample(calls.KVList, "", hidden), readSample(calls.KVKeys, calls.KVKeysRequest{}, hidden), writeSample(calls.KVApply, set),
		readSample(calls.KVChanges, calls.KVChangesRequest{Since: canary.ModifyIndex - 1}, hidden), readSample(calls.OperatorTop, none, refused),
		readSample(calls.AutopilotState, none, refused), readSample(calls.OperatorUsage, none, refused),
		readSample(calls.TxnRead, []model.TxnOp{{KV: &model.KVOp{Verb: model.KVGetTree}}}, hidden), txn,
		writeSample(calls.SessionCreate, model.Session{Node: "bird"}), writeSample(calls.SessionDestroy, a.session), writeSample(calls.SessionRenew, a.session),
		readSample(calls.SessionInfo, a.session, hidden), readSample(calls.SessionsOfNode, "bird", hidden), readSample(calls.SessionList, none, hidden),
		readSample(calls.MigrationStatus, none, refused), readSample(calls.MigrationCopies, none, refused), readSample(calls.MigrationCatalog, none, refused),
		writeSample(calls.MigrationStep, model.MigrationStep{ID: "new"}), writeSample(calls.MigrationLift, 999999),
		readSample(calls.EventFire, calls.FireRequest{Name: "new"}, refused),

		readSample(calls.HealthSummary, none, hidden), readSample(calls.KVLocks, "", hidden), readSample(calls.ACLCheckRules, "", refused),
		readSample(calls.ACLExplain, calls.ACLExplainRequest{AccessorID: a.token}, refused), readSample(calls.ACLExplain, calls.ACLExplainRequest{}, own),

		readSample(calls.RaftConfiguration, none, refused), writeSample(calls.RaftRemovePeer, calls.PeerRequest{Peer: "bird"}), writeSample(calls.RaftTransferLeader, calls.PeerRequest{}),
		readSample(calls.AutopilotGet, none, refused), writeSample(calls.AutopilotSet, calls.AutopilotRequest{}), readSample(calls.AutopilotHealth, none, refused),
		readSample(calls.BackupStatus, none, refused),
		readSample(calls.Keyring, calls.KeyringRequest{Op: calls.KeyringList}, refused), readSample(calls.Keyring, calls.KeyringRequest{Op: calls.KeyringUse, Key: auditKey}, refused),
		readSample(calls.SnapshotSave, none, refused), readSample(calls.SnapshotFetch, calls.SnapshotChunk{}, refused), readSample(calls.SnapshotClose, "", refused),
		writeSample(calls.SnapshotBegin, none), writeSample(calls.SnapshotSend, calls.SnapshotChunk{}), writeSample(calls.SnapshotRestore, calls.SnapshotSent{}),
	}
}

// walkCalls comes in through the server port, as a client agent does.
func (a *audit) walkCalls() {
	pool := transport.NewPool(&transport.Dialer{TLS: a.agent.tls, Self: func() transport.Identity { return transport.Identity{Datacenter: "dc1"} }})
	defer pool.Close()
	server := pool.To(transport.Target{Addr: a.agent.node.LAN().Self().RPCAddr()})
	samples := map[string][]callSample{}
	for _, s := range a.callSamples() {
		samples[s.method] = append(samples[s.method], s)
	}
	for _, m := range a.agent.server.Methods() {
		send := func(s callSample, o rpc.Options) (string, error) {
			resp, err := server.Call(a.Context(), &rpc.Request{Method: m.Name, Write: m.Kind == dispatch.KindWrite, Options: o, Body: s.body})
			if err != nil {
				return err.Error(), err
			}
			return string(resp.Body), nil
		}
		if m.Kind == dispatch.KindPeer {
			if _, err := send(callSample{}, rpc.Options{Token: auditRoot}); !rpc.Is(err, rpc.Denied) {
				a.Errorf("%s is for servers, and answers a client with %v", m.Name, err)
			}
			continue
		}
		open := auditOpen[m.Name] != ""
		if open != (m.Open != "") || open == (len(samples[m.Name]) > 0) {
			a.Errorf("%s needs either a sample in callSamples or, if it is declared open, a reason in auditOpen", m.Name)
		}
		if m.Unverified && m.Name != calls.Ping.Name() && m.Name != calls.AutoEncryptSign.Name() && !strings.HasPrefix(m.Name, "Attest.") {
			a.Errorf("%s takes callers that have no certificate", m.Name)
		}
		if open {
			samples[m.Name] = []callSample{encodeSample(m.Name, rpc.None{}, own)}
		}
		for _, s := range samples[m.Name] {
			for _, mode := range []rpc.Consistency{rpc.Default, rpc.Stale} {
				if s.want == hidden {
					if reply, err := send(s, rpc.Options{Token: auditRoot, Consistency: mode}); err != nil || !leaks(reply) {
						a.Errorf("%s: the sample finds no canary even with a token: %q", m.Name, reply)
					}
				}
				reply, err := send(s, rpc.Options{Consistency: mode})
				if bytes.Contains(s.body, []byte("canary")) && err != nil {
					reply = ""
				}
				if leaks(reply) || (rpc.Is(err, rpc.Invalid) && !open) || (s.want == refused && !rpc.Is(err, rpc.Denied)) {
					a.Errorf("%s gives an anonymous caller %q", m.Name, reply)
				}
			}
		}
	}
}

func TestNoRouteOrCallServesAnAnonymousCaller(t *testing.T) {
	a := startAudit(t)
	before := a.holdings()
	a.walkRoutes()
	a.walkCalls()
	if after := a.holdings(); after != before {
		t.Errorf("an anonymous caller changed\n%s\ninto\n%s", before, after)
	}
}

// FuzzAnonymousCalls bends the samples' bodies, which also puts every request type's decoder to work.
func FuzzAnonymousCalls(f *testing.F) {
	a := startAudit(f)
	writes := map[string]bool{}
	for _, m := range a.agent.server.Methods() {
		writes[m.Name] = m.Kind == dispatch.KindWrite
	}
	for _, s := range a.callSamples() {
		f.Add(s.method, s.body)
	}
	f.Fuzz(func(t *testing.T, method string, body []byte) {
		req := &rpc.Request{Method: method, Write: writes[method], Body: body, From: rpc.Origin{Addr: netip.IPv6Loopback()}}
		resp, err := a.agent.server.Call(t.Context(), req)
		if err == nil && !bytes.Contains(body, []byte("canary")) && leaks(string(resp.Body)) {
			t.Errorf("%s gives %q", method, resp.Body)
		}
		if stored, _, err := calls.KVKeys.Call(t.Context(), a.agent.server, rpc.Options{Token: auditRoot}, calls.KVKeysRequest{}); err != nil || len(stored) != 1 {
			t.Errorf("after %s the keys are %q, %v", method, stored, err)
		}
	})
}

func TestTheAPIAndDNSDefaultToLoopback(t *testing.T) {
	// Nothing listens: the config is only loaded.
	hcl := `data_dir = "data", node_name = "n", bind_addr = "0.0.0.0", advertise_addr = "192.0.2.1"`
	cfg, _, err := config.Load(config.Flags{HCL: []string{hcl}}, config.Options{Getenv: func(string) string { return "" }})
	if err != nil {
		t.Fatal(err)
	}
	if got := fmt.Sprint(cfg.Network.HTTP, cfg.Network.HTTPS, cfg.Network.DNS); got != "[127.0.0.1:8500] [] [127.0.0.1:8600]" {
		t.Errorf("HTTP, HTTPS and DNS listen on %s", got)
	}
}
