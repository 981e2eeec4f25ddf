package overviewapi_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"example.com/muster/agent/httpapi"
	"example.com/muster/agent/internal/overviewapi"
	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/capability"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/aclsystem"
	"example.com/muster/server/endpoint"
	"example.com/muster/server/servertest"
)

const root = "root-secret"

type rig struct {
	*testing.T
	server *servertest.Server
	api    *httpapi.Handler
}

func newRig(t *testing.T, kv endpoint.KVOptions) *rig {
	acls := aclsystem.New(aclsystem.Options{Enabled: true, DefaultPolicy: "deny", InitialManagement: root, Datacenter: servertest.Datacenter})
	s := servertest.New(acls.Authorize)
	acls.Register(s.Dispatcher, s.Store)
	acls.RegisterExplain(s.Dispatcher)
	endpoint.RegisterCatalog(s.Dispatcher, endpoint.CatalogOptions{Datacenter: servertest.Datacenter})
	endpoint.RegisterKV(s.Dispatcher, kv)
	endpoint.RegisterSessions(s.Dispatcher, endpoint.SessionOptions{})
	endpoint.RegisterOverview(s.Dispatcher, kv)
	var wg sync.WaitGroup
	wg.Go(func() { _ = acls.Lead(t.Context(), s) })
	t.Cleanup(wg.Wait)
	r := &rig{t, s, httpapi.New(httpapi.Options{RPC: s}, overviewapi.Routes(true))}
	t.Cleanup(r.api.Close)
	return r
}

func write[Q, R any](r *rig, m rpc.Write[Q, R], q Q) R {
	r.Helper()
	out, err := m.Call(r.Context(), r.server, rpc.Options{Token: root}, q)
	if err != nil {
		r.Fatal(err)
	}
	return out
}

func (r *rig) policy(name, rules string) model.ACLPrivileges {
	write(r, calls.ACLPolicySet, model.ACLPolicy{Name: name, Rules: rules})
	return model.ACLPrivileges{Policies: []model.ACLLink{{Name: name}}}
}

func (r *rig) token(t model.ACLToken) *model.ACLToken {
	return write(r, calls.ACLTokenSet, calls.ACLTokenSetRequest{Token: t, Create: true})
}

func (r *rig) secret(name, rules string) string {
	return r.token(model.ACLToken{ACLPrivileges: r.policy(name, rules)}).SecretID
}

func (r *rig) do(token, method, path, body string) *httptest.ResponseRecorder {
	w, req := httptest.NewRecorder(), httptest.NewRequestWithContext(r.Context(), method, "/v1/"+path, strings.NewReader(body))
	req.Header.Set("X-Consul-Token", token)
	r.api.ServeHTTP(w, req)
	return w
}

func get[T any](r *rig, token, path string) (out T) {
	r.Helper()
	if w := r.do(token, "GET", path, ""); json.Unmarshal(w.Body.Bytes(), &out) != nil {
		r.Fatalf("%s: %d %s", path, w.Code, w.Body)
	}
	return out
}

func TestSummaryAgreesWithEachServicesHealth(t *testing.T) {
	r, rng := newRig(t, endpoint.KVOptions{}), rand.New(rand.NewPCG(3, 4))
	pick := func(from ...string) string { return from[rng.IntN(len(from))] }
	tokens := []string{root, "", r.secret("some", `service "web" { policy = "read" }
		service "db" { policy = "read" }
		node "n1" { policy = "read" }`)}
	for range 200 {
		q := model.RegisterRequest{Node: pick("n1", "n2", "n3"), Address: "127.0.0.1"}
		q.Service = &model.NodeService{ID: pick("a", "b"), Service: pick("web", "Web", "db"), Tags: []string{pick("x", "y")}}
		if rng.IntN(2) == 0 {
			q.Check = &model.HealthCheck{CheckID: pick("c", "d"), ServiceID: pick("", q.Service.ID), Status: pick("passing", "passing", "warning", "critical")}
		}
		if write(r, calls.CatalogRegister, q); rng.IntN(4) == 0 {
			write(r, calls.CatalogDeregister, model.DeregisterRequest{Node: pick("n1", "n2", "n3"), ServiceID: pick("", "a")})
		}
		for _, token := range tokens {
			o := rpc.Options{Token: token}
			names, _, err := calls.CatalogServices.Call(t.Context(), r.server, o, calls.Selection{})
			if err != nil {
				t.Fatal(err)
			}
			for _, s := range get[[]model.ServiceSummary](r, token, "health/summary") {
				var above [3]int
				for floor := range above {
					found, _, _ := calls.HealthService.Call(t.Context(), r.server, o, calls.ServiceRequest{Service: s.Name, Health: calls.HealthFloor(floor)})
					above[floor] = len(found)
				}
				var tags []string
				for _, name := range append(s.OtherNames, s.Name) {
					tags = append(tags, names[name]...)
					delete(names, name)
				}
				slices.Sort(tags)
				if above != [3]int{s.Instances, s.Passing + s.Warning, s.Passing} || s.Critical != above[0]-above[1] || !slices.Equal(s.Tags, slices.Compact(tags)) {
					t.Fatalf("%+v, but the service has %v and %v", s, above, tags)
				}
			}
			if len(names) > 0 {
				t.Fatalf("the summary lacks %v", names)
			}
		}
	}
}

func TestWatchersHearOfANodesFailureAndALocksRelease(t *testing.T) {
	r := newRig(t, endpoint.KVOptions{})
	write(r, calls.CatalogRegister, model.RegisterRequest{Node: "n1", Address: "127.0.0.1", Service: &model.NodeService{Service: "web"}})
	id := write(r, calls.SessionCreate, model.Session{Node: "n1"})
	write(r, calls.KVApply, model.KVOp{Verb: model.KVLock, Key: "k", Session: id})
	for _, c := range []struct {
		path, before, after string
		change              func()
	}{
		{"session/locks", id, "[]", func() { write(r, calls.SessionDestroy, id) }},
		{"health/summary", `"Passing":1`, `"Critical":1`, func() {
			write(r, calls.CatalogRegister, model.RegisterRequest{Node: "n1", SkipNodeUpdate: true, Check: &model.HealthCheck{CheckID: "up", Status: "critical"}})
		}},
	} {
		first, next := r.do(root, "GET", c.path, ""), make(chan *httptest.ResponseRecorder)
		index := first.Header().Get("X-Consul-Index")
		go func() { next <- r.do(root, "GET", c.path+"?index="+index, "") }()
		write(r, calls.KVApply, model.KVOp{Verb: model.KVSet, Key: "other", Value: []byte(c.path)})
		c.change()
		if w := <-next; !strings.Contains(first.Body.String(), c.before) || !strings.Contains(w.Body.String(), c.after) || w.Header().Get("X-Consul-Index") == index {
			t.Errorf("%s gave %s, and then %s", c.path, first.Body, w.Body)
		}
	}
}

func TestLocksShowOnlyWhatTheTokenMayRead(t *testing.T) {
	r := newRig(t, endpoint.KVOptions{KeyListPolicy: true})
	write(r, calls.CatalogRegister, model.RegisterRequest{Node: "n1", Address: "127.0.0.1"})
	id := write(r, calls.SessionCreate, model.Session{Node: "n1", Name: "job"})
	for _, key := range []string{"b", "a/secret", "a/2", "a/1"} {
		write(r, calls.KVApply, model.KVOp{Verb: model.KVLock, Key: key, Session: id})
	}
	write(r, calls.KVApply, model.KVOp{Verb: model.KVUnlock, Key: "a/2", Session: id})
	keys := r.secret("keys", `key_prefix "a/" { policy = "list" }
		key "a/secret" { policy = "deny" }`)
	for token, want := range map[string]string{root: "[{a/1 ID job n1} {a/secret ID job n1}]", keys: "[{a/1 ID  }]"} {
		if got := strings.ReplaceAll(fmt.Sprint(get[[]model.Lock](r, token, "session/locks?prefix=a/")), id, "ID"); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	if w := r.do(keys, "GET", "session/locks", ""); w.Code != http.StatusForbidden {
		t.Errorf("without the right to list: %d %s", w.Code, w.Body)
	}
}

func TestExplainNamesTheRuleAndItsSource(t *testing.T) {
	r := newRig(t, endpoint.KVOptions{})
	write(r, calls.ACLRoleSet, model.ACLRole{Name: "staff", ACLPrivileges: r.policy("fence", `key_prefix "app/secret/" { policy = "deny" }`)})
	write(r, calls.ACLPolicySet, model.ACLPolicy{Name: "far", Rules: `key_prefix "" { policy = "write" }`, Datacenters: []string{"dc2"}})
	held := r.policy("app", `key_prefix "app/" { policy = "write" }`)
	held.Policies, held.ServiceIdentities = append(held.Policies, model.ACLLink{Name: "far"}), []model.ACLServiceIdentity{{ServiceName: "web"}}
	token := r.token(model.ACLToken{ACLPrivileges: held, Roles: []model.ACLLink{{Name: "staff"}}})
	other := "&accessor=" + token.AccessorID
	for _, c := range [][3]string{
		{root, "resource=key&name=app/secret/x" + other, "[] false; deny app/secret/ fence staff; write app/ app"},
		{token.SecretID, "resource=key&name=app/secret/x", "[] false; deny app/secret/ staff; write app/ app"},
		{token.SecretID, "resource=key&name=app/", "[read list write] false; write app/ app"},
		{token.SecretID, "resource=key&name=app/x/", "[read list write] true; write app/ app"},
		{token.SecretID, "resource=key&name=elsewhere", "[] false"},
		{token.SecretID, "resource=service&name=web", "[read write] false; write web service identity web; read service identity web"},
		{root, "resource=operator", "[read write] true; write global-management"},
		{"", "", "[] false"},
	} {
		e := get[model.ACLExplanation](r, c[0], "acl/explain?"+c[1])
		got := fmt.Sprint(e.Allowed, e.WriteTree)
		for _, rule := range e.Rules {
			got += "; " + strings.Join(strings.Fields(fmt.Sprintln(rule.Level, rule.Name, rule.Policy.Name, rule.Identity, rule.Role.Name)), " ")
		}
		if got != c[2] || e.DefaultPolicy != "deny" {
			t.Errorf("%s: got %q by default %s, want %q", c[1], got, e.DefaultPolicy, c[2])
		}
	}

	var many strings.Builder
	for i := range 600 {
		fmt.Fprintf(&many, "key \"%d\" { policy = \"read\" }\n", i)
	}
	if e := get[model.ACLExplanation](r, r.secret("many", many.String()), "acl/explain"); len(e.Rules) != 500 || e.MoreRules != 100 {
		t.Errorf("%d rules and %d more", len(e.Rules), e.MoreRules)
	}

	check := func(rules string) string { return fmt.Sprintf(`{"Rules":%q}`, rules) }
	for _, c := range []struct {
		token, method, path, body string
		status                    int
		want                      string
	}{
		{token.SecretID, "GET", "acl/explain?" + other, "", 403, "acl:read"},
		{root, "GET", "acl/explain?accessor=" + token.SecretID, "", 404, "no token has that AccessorID"},
		{root, "GET", "acl/explain?resource=keys", "", 400, "use one of"},
		{root, "GET", "acl/explain?name=x", "", 400, "needs ?resource"},
		{root, "GET", "health/summary?filter=x", "", 400, "takes no ?filter"},
		{token.SecretID, "POST", "acl/check-rules", check(""), 403, "acl:write"},
		{root, "POST", "acl/check-rules", "{}", 400, "the body must be"},
		{root, "POST", "acl/check-rules", check(many.String()), 200, `{"Valid":true}`},
		{root, "POST", "acl/check-rules", check("\nkye \"a\" { policy = \"read\" }"), 200, "line 2: unknown rule"},
		{root, "POST", "acl/check-rules", check(strings.Repeat(" ", acl.MaxRules+1)), 200, "the limit is"},
	} {
		if w := r.do(c.token, c.method, c.path, c.body); w.Code != c.status || !strings.Contains(w.Body.String(), c.want) || strings.Contains(w.Body.String(), token.SecretID) {
			t.Errorf("%s %.40s: %d %s", c.path, c.body, w.Code, w.Body)
		}
	}
}

func TestEveryRouteNeedsServersOfThisRelease(t *testing.T) {
	old := rpc.CallerFunc(func(_ context.Context, req *rpc.Request) (*rpc.Response, error) {
		return nil, rpc.Errorf(rpc.Unsupported, "needs %t", req.Needs == capability.V2)
	})
	routes := overviewapi.Routes(true)
	r := &rig{T: t, api: httpapi.New(httpapi.Options{RPC: old}, routes)}
	defer r.api.Close()
	for _, route := range routes {
		if w := r.do("", route.Method, strings.TrimPrefix(route.Path, "/v1/"), `{"Rules":""}`); w.Code != http.StatusNotImplemented || w.Body.String() != "needs true" {
			t.Errorf("%s: %d %s", route.Path, w.Code, w.Body)
		}
	}
}
