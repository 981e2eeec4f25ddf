package local

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/endpoint"
	"example.com/muster/server/servertest"
)

// The real catalog fills in defaults, none of which may look like a difference.
func TestWithTheRealCatalog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := servertest.New(nil)
		endpoint.RegisterCatalog(server.Dispatcher, endpoint.CatalogOptions{Datacenter: servertest.Datacenter})
		var writes atomic.Int32
		catalog := NewCatalog(rpc.CallerFunc(func(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
			if req.Write {
				writes.Add(1)
			}
			return server.Call(ctx, req)
		}))
		want := func(want string) {
			t.Helper()
			node, err := catalog.NodeServices(t.Context(), "", "n1")
			found, _, checksErr := catalog.NodeChecks(t.Context(), "", "n1", 0)
			if node == nil || checksErr != nil {
				t.Fatal(err, checksErr)
			}
			checks := map[string]*model.HealthCheck{}
			for _, c := range found {
				checks[c.CheckID] = c
			}
			if got := summary(node.Services, checks); got != want {
				t.Errorf("\n got %s\nwant %s", got, want)
			}
		}
		other := func(status string) error {
			return catalog.Register(t.Context(), "", &model.RegisterRequest{
				Node: "n2", Address: "127.0.0.2", Check: &model.HealthCheck{Name: "disk", Status: status},
			})
		}

		n := newNode(t)
		n.opts.Catalog, n.opts.NodeID = catalog, "662b4045-975b-464f-8fa1-67ddc5dd3e6a"
		config := Config{NodeMeta: map[string]string{"consul-network-segment": ""}, Services: services(`{"name":"bare"}`)}
		n.must(other("passing"))
		n.boot(config)
		n.addService(`{"name":"db","address":"::1","port":5,"tags":["b","a"],"meta":{},"weights":{"passing":2},"check":{"id":"ttl","ttl":"1h"}}`)
		n.addCheck(`{"name":"alias","alias_node":"n2"}`)
		n.must(n.SetMaintenance(Maintenance{ServiceID: "bare", Enable: true}, anyone))
		n.beat("ttl", "warning", "slow")
		want("bare db _service_maintenance:bare=critical alias=passing ttl=warning")

		writes.Store(0)
		n.boot(config)
		n.pass(5 * time.Minute)
		if got := writes.Load(); got != 0 {
			t.Errorf("%d writes, though nothing changed", got)
		}

		n.must(other("warning"))
		n.must(n.RemoveService("bare", anyone))
		n.pass(time.Second)
		want("db alias=warning ttl=warning")
	})
}
