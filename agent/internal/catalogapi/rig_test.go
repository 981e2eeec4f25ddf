package catalogapi_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/serf/coordinate"

	"example.com/muster/agent/httpapi"
	"example.com/muster/agent/internal/catalogapi"
	"example.com/muster/internal/acl"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/endpoint"
	"example.com/muster/server/servertest"
	"example.com/muster/server/state"
)

// grants is a token that spells out its own permissions, as in "node:a:read service:*:write".
type grants []string

func (g grants) Allows(n acl.Need) bool {
	return slices.ContainsFunc(g, func(grant string) bool {
		p := strings.Split(grant, ":")
		return grant == "root" || len(p) == 3 && p[0] == string(n.Resource) && (p[1] == "*" || p[1] == n.Name) && (p[2] == "write" || p[2] == string(n.Level))
	})
}

func (grants) Identity() acl.Identity { return acl.Identity{} }

// grantsFor has a type parameter because the view's type is internal to the server.
func grantsFor[V any](_ V, token string) (acl.Authorizer, error) {
	return grants(strings.Fields(token)), nil
}

// rig is an agent named "agent" in dc1. dc2 is empty, "silent" never answers, and dc3 is the farthest.
type rig struct {
	*api.Client
	t   *testing.T
	url string
	rpc rpc.Caller
}

func newRig(t *testing.T) *rig {
	servers := map[string]*servertest.Server{}
	wan := rpc.CallerFunc(func(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
		local := *req
		local.Datacenter = ""
		switch req.Datacenter {
		case "":
			return servers["dc1"].Call(ctx, &local)
		case "silent":
			<-ctx.Done()
			return nil, ctx.Err()
		}
		return servers[req.Datacenter].Call(context.WithoutCancel(ctx), &local)
	})
	for _, dc := range []string{"dc1", "dc2", "dc3"} {
		s := servertest.New(grantsFor)
		servers[dc] = s
		o := endpoint.CatalogOptions{Datacenter: dc, Datacenters: func() []string { return []string{"dc1", "dc2", "silent", "dc3"} }}
		endpoint.RegisterCatalog(s.Dispatcher, o)
		endpoint.RegisterQueries(s.Dispatcher, endpoint.QueryOptions{CatalogOptions: o, Remote: wan, FailoverTimeout: 20 * time.Millisecond})
		endpoint.RegisterCoordinates(s.Dispatcher, endpoint.CoordinateOptions{Queue: func(c *model.NodeCoordinate) {
			if _, err := state.CoordinatesSet.Run(t.Context(), s, []*model.NodeCoordinate{c}); err != nil {
				t.Error(err)
			}
		}})
		endpoint.RegisterSessions(s.Dispatcher, endpoint.SessionOptions{Renew: func(string) bool { return true }})
	}
	handler := httpapi.New(httpapi.Options{RPC: wan}, catalogapi.Routes(catalogapi.Options{NodeName: "agent", Datacenter: "dc1", TranslateWANAddrs: true}))
	server := httptest.NewServer(handler)
	t.Cleanup(func() {
		server.Close()
		handler.Close()
	})
	client, err := api.NewClient(&api.Config{Address: server.URL, Token: "root"})
	if err != nil {
		t.Fatal(err)
	}
	return &rig{client, t, server.URL, wan}
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) send(token, method, path, body string) (int, string) {
	r.t.Helper()
	req, err := http.NewRequestWithContext(r.t.Context(), method, r.url+"/v1/"+path, strings.NewReader(body))
	r.must(err)
	req.Header.Set("X-Consul-Token", token)
	resp, err := http.DefaultClient.Do(req)
	r.must(err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	r.must(err)
	return resp.StatusCode, string(text)
}

// expect checks a reply's status, and that its body has part in it, or lacks what follows a "!".
func (r *rig) expect(token, method, path, body string, status int, part string) {
	r.t.Helper()
	got, text := r.send(token, method, path, body)
	if wanted, absent := strings.CutPrefix(part, "!"); got != status || strings.Contains(text, wanted) == absent {
		r.t.Errorf("%s %s %s as %q: got %d %s, want %d %s", method, path, body, token, got, text, status, part)
	}
}

// add registers an instance of web with one check, on a node of its own.
func (r *rig) add(dc, node, address, status string, tags ...string) {
	r.t.Helper()
	_, err := r.Catalog().Register(&api.CatalogRegistration{
		Datacenter: dc, Node: node, Address: address, NodeMeta: map[string]string{"name": node},
		TaggedAddresses: map[string]string{"wan": "wan-" + node},
		Service: &api.AgentService{
			Service: "web", Port: 80, Tags: tags, Meta: map[string]string{"on": node},
			TaggedAddresses: map[string]api.ServiceAddress{"wan": {Address: "wan-web", Port: 8080}},
		},
		Check: &api.AgentCheck{CheckID: "up", ServiceID: "web", Status: status},
	}, nil)
	r.must(err)
}

// place puts a node on a line, at this many seconds from the origin.
func (r *rig) place(node string, x float64) {
	r.t.Helper()
	c := coordinate.NewCoordinate(coordinate.DefaultConfig())
	c.Vec[0] = x
	_, err := r.Coordinate().Update(&api.CoordinateEntry{Node: node, Coord: c}, nil)
	r.must(err)
}

func (r *rig) populate() {
	r.add("", "a", "10.0.0.1", api.HealthPassing, "v1", "Blue")
	r.add("", "agent", "10.0.0.2", api.HealthWarning, "v1")
	r.add("", "c", "127.0.0.1", api.HealthCritical, "v2")
	r.add("", "d", "10.0.0.4", api.HealthPassing)
	r.place("a", 0)
	r.place("agent", 2)
	r.place("c", 3)
}
