package aclapi_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"

	"example.com/muster/agent/httpapi"
	"example.com/muster/agent/internal/aclapi"
	"example.com/muster/agent/internal/aclresolver"
	"example.com/muster/agent/internal/tokens"
	"example.com/muster/internal/acl"
	"example.com/muster/internal/datadir"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/aclsystem"
	"example.com/muster/server/servertest"
)

const root = "root-secret"

// site is one datacenter of one server, with its HTTP API.
type site struct {
	t      *testing.T
	server *servertest.Server
	system *aclsystem.System
	tokens *tokens.Store
	dir    *datadir.Dir
	routes []httpapi.Route
	url    string
}

// newSite returns a site that has no leader's loop yet. With a primary, it is the secondary dc2.
func newSite(t *testing.T, o aclsystem.Options, primary rpc.Caller) *site {
	s := &site{t: t, dir: datadir.Memory(), tokens: tokens.New(nil, nil, hclog.NewNullLogger())}
	o.Datacenter, o.PrimaryDatacenter, o.Dir = "dc1", "dc1", s.dir
	if primary != nil {
		o.Datacenter, o.Primary, o.ReplicationToken, o.TokenChanged = "dc2", primary, s.tokens.Replication, s.tokens.Changed
	}
	s.system = aclsystem.New(o)
	s.server = servertest.New(s.system.Authorize)
	s.system.Register(s.server.Dispatcher, s.server.Store)
	caller := rpc.CallerFunc(func(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
		if primary != nil && req.Datacenter == "dc1" {
			return primary.Call(ctx, req)
		}
		return s.server.Call(ctx, req)
	})
	var resolver acl.Resolver = acl.Fixed(true)
	if o.Enabled {
		resolver = aclresolver.New(aclresolver.Options{RPC: caller, Node: "n1", Datacenter: o.Datacenter, PrimaryDatacenter: "dc1", Recovery: s.tokens.Recovery})
	}
	s.routes = aclapi.Routes(aclapi.Options{Enabled: o.Enabled, Node: "n1", Tokens: s.tokens})
	handler := httpapi.New(httpapi.Options{RPC: caller, ACL: resolver, DefaultToken: s.tokens.Default}, s.routes)
	web := httptest.NewServer(handler)
	t.Cleanup(func() { web.Close(); handler.Close() })
	s.url = web.URL
	return s
}

func (s *site) lead() *site {
	var wg sync.WaitGroup
	wg.Go(func() { _ = s.system.Lead(s.t.Context(), s.server) })
	s.t.Cleanup(wg.Wait)
	return s
}

func managed(t *testing.T) *site {
	return newSite(t, aclsystem.Options{Enabled: true, DefaultPolicy: "deny", InitialManagement: root}, nil).lead()
}

func (s *site) client(token string) *api.Client {
	c, err := api.NewClient(&api.Config{Address: s.url, Token: token})
	if err != nil {
		s.t.Fatal(err)
	}
	return c
}

func (s *site) as(token string) *api.ACL { return s.client(token).ACL() }

func (s *site) do(token, method, path, body string) (int, string) {
	s.t.Helper()
	req, _ := http.NewRequest(method, s.url+path, strings.NewReader(body))
	req.Header.Set("X-Consul-Token", token)
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		s.t.Fatal(err)
	}
	defer resp.Body.Close()
	text, _ := io.ReadAll(resp.Body)
	return resp.StatusCode, string(text)
}

// token makes a policy of these rules, and a token that has it.
func (s *site) token(name, rules string) *api.ACLToken {
	ok(s.as(root).PolicyCreate(&api.ACLPolicy{Name: name, Rules: rules}, nil))
	return ok(s.as(root).TokenCreate(&api.ACLToken{Policies: []*api.ACLLink{{Name: name}}}, nil))
}

func (s *site) allows(secret string, need acl.Need) bool {
	a, err := s.system.Authorize(s.server.Store.View(), secret)
	return err == nil && a.Allows(need)
}

func ok[T, M any](v T, _ M, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func done[M any](_ M, err error) { ok(0, 0, err) }

func failure[T, M any](_ T, _ M, err error) string {
	if err == nil {
		return "no error"
	}
	return err.Error()
}

func contains(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("got %q, want %q in it", got, want)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	tick, deadline := time.Tick(5*time.Millisecond), time.After(time.Minute)
	for !holds() {
		select {
		case <-tick:
		case <-deadline:
			t.Fatal("never happened: " + what)
		}
	}
}
