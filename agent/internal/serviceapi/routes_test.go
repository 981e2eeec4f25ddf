package serviceapi

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	consul "github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"

	"example.com/muster/agent/httpapi"
	"example.com/muster/agent/local"
	"example.com/muster/internal/acl"
	"example.com/muster/internal/datadir"
)

// tokens lets "root" do anything, and any other token what it spells, such as "service:web".
type tokens struct{ revoked atomic.Bool }

type grant string

func (g grant) Allows(n acl.Need) bool {
	return g == "root" || string(g) == string(n.Resource)+":"+n.Name
}
func (grant) Identity() acl.Identity { return acl.Identity{} }

func (t *tokens) Resolve(_ context.Context, token string) (acl.Authorizer, error) {
	if t.revoked.Load() {
		return acl.Fixed(false), nil
	}
	return grant(token), nil
}

// newAPI serves a state that is not running, so no check is ever probed.
func newAPI(t *testing.T, resolver acl.Resolver) http.Handler {
	state, err := local.New(local.Options{NodeName: "n1", Dir: datadir.Memory(), Logger: hclog.NewNullLogger()}, local.Config{})
	if err != nil {
		t.Fatal(err)
	}
	h := httpapi.New(httpapi.Options{ACL: resolver}, Routes(state))
	t.Cleanup(h.Close)
	return h
}

// call makes a request given as "METHOD path [body]".
func call(h http.Handler, token, request string) *httptest.ResponseRecorder {
	parts := append(strings.SplitN(request, " ", 3), "")
	req := httptest.NewRequest(parts[0], "http://localhost/v1/agent/"+parts[1], strings.NewReader(parts[2]))
	req.Header.Set("X-Consul-Token", token)
	reply := httptest.NewRecorder()
	h.ServeHTTP(reply, req)
	return reply
}

type step struct {
	request string
	status  int
	// body is the start of the reply.
	body string
}

func play(t *testing.T, h http.Handler, token string, steps []step) {
	t.Helper()
	for _, s := range steps {
		if got := call(h, token, s.request); got.Code != s.status || !strings.HasPrefix(got.Body.String(), s.body) {
			t.Errorf("%s\n got %d %s\nwant %d %s", s.request, got.Code, got.Body, s.status, s.body)
		}
	}
}

func TestReplies(t *testing.T) {
	play(t, newAPI(t, nil), "", []step{
		{`GET services`, 200, `{}`},
		{`PUT service/register {"name":"bare"}`, 200, ``},
		{`GET services`, 200, `{"bare":{"ID":"bare","Service":"bare","Tags":[],"Meta":{},"Port":0,"Address":"","Weights":{"Passing":1,"Warning":1},"EnableTagOverride":false}}`},
		{`PUT service/register {"name":"db","id":"demo/pg:1","tags":["a"],"check":{"ttl":"10s"}}`, 200, ``},
		{`GET checks`, 200, `{"service:demo/pg:1":{"Node":"n1","CheckID":"service:demo/pg:1","Name":"Service 'db' check","Status":"critical","Notes":"","Output":"",` +
			`"ServiceID":"demo/pg:1","ServiceName":"db","ServiceTags":["a"],"Type":"ttl","Definition":{},"CreateIndex":0,"ModifyIndex":0}}`},
		{`GET services?filter=a+in+Tags`, 200, `{"demo/pg:1":`},
		{`GET checks?filter=Status==passing`, 200, `{}`},
		{`GET checks?filter=Bogus==1`, 400, ``},
		{`GET service/no`, 404, `unknown service ID: no`},

		{`GET health/service/name/db`, 503, `[{"AggregatedStatus":"critical","Service":{"ID":"demo/pg:1"`},
		{`PUT check/warn/service:demo/pg:1?note=slow`, 200, ``},
		{`GET health/service/id/demo/pg:1?format=text`, 429, `warning`},
		{`PUT check/update/service:demo/pg:1 {"status":"passing"}`, 200, ``},
		{`GET health/service/id/demo/pg:1`, 200, `{"AggregatedStatus":"passing"`},
		{`PUT maintenance?enable=true`, 200, ``},
		{`GET health/service/name/db?format=text`, 503, `maintenance`},
		{`GET health/service/name/no`, 404, `[]`},
		{`GET health/service/id/no`, 404, `{"AggregatedStatus":"critical","Service":null,"Checks":null}`},

		{`PUT service/register`, 400, `Missing service name`},
		{`PUT service/register {`, 400, `Request decode failed`},
		{`PUT service/register {"name":"a","bogus":1}`, 400, `Request decode failed: json: unknown field "bogus"`},
		{`PUT service/register {"name":"a","check":{"args":["x"],"interval":"1s"}}`, 500, `Scripts are disabled on this agent from remote calls`},
		{`PUT check/register {}`, 400, `Missing check name`},
		{`PUT check/register {"name":"c"}`, 400, `Invalid check: TTL must be > 0 for TTL checks`},
		{`PUT check/register {"name":"c","ttl":"1s","serviceid":"no"}`, 500, `ServiceID "no" does not exist`},
		{`PUT check/pass/no`, 500, `CheckID "no" does not have associated TTL`},
		{`PUT check/pass/_node_maintenance`, 500, `CheckID "_node_maintenance" does not have associated TTL`},
		{`PUT check/update/no {"Status":"x"}`, 400, `Invalid check status: 'x'`},
		{`PUT maintenance`, 400, `Missing value for enable`},
		{`PUT maintenance?enable=x`, 400, `Invalid value for enable: "x"`},
		{`PUT service/maintenance/?enable=true`, 400, `Missing service ID`},
		{`PUT service/maintenance/no?enable=true`, 404, `No service registered with ID "no"`},
		{`GET service/deregister/bare`, 405, `method GET not allowed`},
		{`PUT service/deregister/no`, 200, ``},
		{`PUT check/deregister/no`, 200, ``},
	})
}

func TestACLs(t *testing.T) {
	h := newAPI(t, new(tokens))
	play(t, h, "root", []step{
		{`PUT service/register {"name":"web","check":{"id":"c","ttl":"1h"}}`, 200, ``},
		{`PUT check/register {"name":"disk","ttl":"1h"}`, 200, ``},
	})
	denied := []step{{`GET services`, 200, `{}`}, {`GET checks`, 200, `{}`}, {`PUT service/deregister/no`, 404, `Unknown service ID "no"`}}
	for _, request := range []string{
		`GET service/web`, `GET health/service/id/web`, `GET health/service/name/web`,
		`PUT service/register {"name":"web"}`, `PUT service/register {"name":"db","id":"web"}`, `PUT service/deregister/web`,
		`PUT check/register {"name":"x","ttl":"1s"}`, `PUT check/register {"name":"x","ttl":"1s","serviceid":"web"}`, `PUT check/deregister/c`,
		`PUT check/pass/c`, `PUT check/fail/disk`, `PUT check/update/c {"Status":"passing"}`,
		`PUT maintenance?enable=false`, `PUT service/maintenance/web?enable=true`,
	} {
		denied = append(denied, step{request, 403, `Permission denied`})
	}
	play(t, h, "", denied)
	play(t, h, "service:db", denied)
	play(t, h, "node:n1", []step{{`GET checks`, 200, `{"disk":`}, {`PUT check/fail/disk`, 200, ``}})
	play(t, h, "service:web", []step{{`GET services`, 200, `{"web":`}, {`PUT check/pass/c`, 200, ``}})
	if got := call(h, "service:web", "GET health/service/id/web"); got.Code != 503 || strings.Contains(got.Body.String(), "disk") {
		t.Errorf("a hidden node check must count but not show: %d %s", got.Code, got.Body)
	}
}

func TestHashBlocking(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		resolver := new(tokens)
		h := newAPI(t, resolver)
		put := func(body string) { call(h, "root", "PUT service/register "+body) }
		block := func(action func(), wantStatus int, wantAfter time.Duration) {
			t.Helper()
			hash := call(h, "root", "GET service/web").Header().Get("X-Consul-ContentHash")
			time.AfterFunc(1100*time.Millisecond, action)
			start := time.Now()
			got := call(h, "root", "GET service/web?wait=10s&hash="+hash)
			if got.Code != wantStatus || time.Since(start) != wantAfter {
				t.Errorf("got %d after %s, want %d after %s", got.Code, time.Since(start), wantStatus, wantAfter)
			}
		}
		put(`{"name":"web"}`)
		block(func() { put(`{"name":"db"}`) }, 200, 10*time.Second)
		block(func() { put(`{"name":"web","port":1}`) }, 200, 1100*time.Millisecond)
		block(func() { call(h, "root", "PUT service/deregister/web") }, 404, 1100*time.Millisecond)
		put(`{"name":"web"}`)
		block(func() { resolver.revoked.Store(true) }, 403, 1500*time.Millisecond)
	})
}

func TestConsulClient(t *testing.T) {
	srv := httptest.NewServer(newAPI(t, nil))
	defer srv.Close()
	client, err := consul.NewClient(&consul.Config{Address: srv.URL})
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	must(err)
	agent := client.Agent()
	web := &consul.AgentServiceRegistration{
		Name: "web", Port: 80, Weights: &consul.AgentWeights{Passing: 3}, Connect: &consul.AgentServiceConnect{},
		Checks: consul.AgentServiceChecks{{CheckID: "a", TTL: "1h"}, {CheckID: "b", GRPC: "127.0.0.1:1/x", Interval: "1s"}},
	}
	must(agent.ServiceRegister(web))
	must(agent.CheckRegister(&consul.AgentCheckRegistration{Name: "c", ServiceID: "web", AgentServiceCheck: consul.AgentServiceCheck{TTL: "5s"}}))
	must(agent.UpdateTTL("a", "fine", consul.HealthPassing))
	must(agent.EnableServiceMaintenance("web", "deploy"))
	web.Checks = web.Checks[:1]
	must(agent.ServiceRegisterOpts(web, consul.ServiceRegisterOpts{ReplaceExistingChecks: true}))
	found, err := agent.Checks()
	must(err)
	if len(found) != 2 || found["a"].Output != "fine" || found["_service_maintenance:web"].Notes != "deploy" {
		t.Errorf("checks are %v", found)
	}
	must(agent.DisableServiceMaintenance("web"))
	status, infos, err := agent.AgentHealthServiceByName("web")
	must(err)
	if status != consul.HealthPassing || len(infos) != 1 || infos[0].Service.Weights.Passing != 3 {
		t.Errorf("got %s, %+v", status, infos)
	}
	svc, meta, err := agent.Service("web", nil)
	must(err)
	if svc.ContentHash == "" || svc.ContentHash != meta.LastContentHash {
		t.Errorf("hashes are %q and %q", svc.ContentHash, meta.LastContentHash)
	}
}
