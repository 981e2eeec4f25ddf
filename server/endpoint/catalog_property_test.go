package endpoint_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/endpoint"
	"example.com/muster/server/servertest"
)

var catalogIDs = []string{"", "aa000000-0000-0000-0000-000000000001", "aa000000-0000-0000-0000-000000000002"}

func newCatalogServer() *servertest.Server {
	s := servertest.New(nil)
	endpoint.RegisterCatalog(s.Dispatcher, endpoint.CatalogOptions{Datacenter: servertest.Datacenter})
	return s
}

// catalogProbe is one read, with what it gave last time.
type catalogProbe struct {
	name string
	// exact says that the index moves only when the result does.
	exact bool
	read  func(rpc.Caller) (string, uint64)
	want  func(naiveCatalog) string

	body  string
	index uint64
}

func probeCatalog[Q, R any](t *testing.T, m rpc.Read[Q, R], q Q, exact bool, want func(naiveCatalog) R) *catalogProbe {
	encode := func(r R) string {
		text, _ := json.Marshal(r)
		return string(text)
	}
	return &catalogProbe{
		name: fmt.Sprintf("%s %+v", m.Name(), q), exact: exact,
		want: func(cat naiveCatalog) string { return encode(want(cat)) },
		read: func(s rpc.Caller) (string, uint64) {
			r, meta, err := m.Call(t.Context(), s, rpc.Options{}, q)
			if err != nil {
				t.Fatal(err)
			}
			return encode(r), meta.Index
		},
	}
}

func catalogProbes(t *testing.T) (probes []*catalogProbe) {
	for _, meta := range []map[string]string{nil, {"rack": "a"}} {
		all, exact := calls.Selection{NodeMeta: meta}, meta == nil
		probes = append(probes,
			probeCatalog(t, calls.CatalogNodes, all, exact, func(c naiveCatalog) []*model.Node { return c.nodes(meta) }),
			probeCatalog(t, calls.CatalogServices, all, exact, func(c naiveCatalog) map[string][]string { return c.names(meta) }),
			probeCatalog(t, calls.HealthServiceChecks, calls.ServiceRequest{Service: "web", Selection: all}, false, func(c naiveCatalog) []*model.HealthCheck {
				return c.checks(meta, func(h *model.HealthCheck) bool { return strings.EqualFold(h.ServiceName, "web") })
			}))
		for _, status := range []string{model.HealthAny, model.HealthCritical} {
			probes = append(probes, probeCatalog(t, calls.HealthState, calls.StateRequest{State: status, Selection: all}, exact, func(c naiveCatalog) []*model.HealthCheck {
				return c.checks(meta, func(h *model.HealthCheck) bool { return status == model.HealthAny || h.Status == status })
			}))
		}
	}
	for _, name := range []string{"WEB", "db"} {
		q, named := calls.ServiceRequest{Service: name}, func(s *model.NodeService) bool { return strings.EqualFold(s.Service, name) }
		probes = append(probes,
			probeCatalog(t, calls.HealthService, q, true, func(c naiveCatalog) []model.CheckServiceNode { return c.health(named) }),
			probeCatalog(t, calls.CatalogServiceNodes, q, false, func(c naiveCatalog) []*model.ServiceNode { return c.flat(named) }))
	}
	for _, node := range []string{"n1", catalogIDs[1]} {
		q := calls.NodeRequest{Node: node}
		probes = append(probes,
			probeCatalog(t, calls.CatalogNodeServices, q, node == "n1", func(c naiveCatalog) *model.NodeServices { return c.nodeServices(node) }),
			probeCatalog(t, calls.HealthNodeChecks, q, false, func(c naiveCatalog) []*model.HealthCheck {
				return c.checks(nil, func(h *model.HealthCheck) bool { return strings.EqualFold(h.Node, node) })
			}))
	}
	return append(probes, probeCatalog(t, calls.CatalogAddress, "::ffff:10.0.0.1", false, func(c naiveCatalog) calls.AddressOwners {
		return calls.AddressOwners{
			Nodes:    slices.DeleteFunc(c.nodes(nil), func(n *model.Node) bool { return n.Address != "10.0.0.1" }),
			Services: c.flat(func(s *model.NodeService) bool { return s.Address == "10.0.0.1" }),
		}
	}))
}

func catalogPick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

func randomRegistration(rng *rand.Rand) model.RegisterRequest {
	q := model.RegisterRequest{
		Node: catalogPick(rng, "n1", "N1", "n2", "n3"), ID: catalogPick(rng, catalogIDs...), Address: catalogPick(rng, "10.0.0.1", "10.0.0.2"),
		NodeMeta: catalogPick(rng, nil, map[string]string{"rack": "a"}, map[string]string{"rack": "b"}), SkipNodeUpdate: rng.IntN(3) > 0,
	}
	if rng.IntN(2) == 0 {
		q.Service = &model.NodeService{
			ID: catalogPick(rng, "s1", "s2"), Service: catalogPick(rng, "web", "Web", "db"), Address: catalogPick(rng, "", "10.0.0.1"),
			Tags: catalogPick(rng, []string{}, []string{"a"}, []string{"b", "", "a", "b"}), Weights: new(model.DefaultWeights()),
		}
	}
	if rng.IntN(3) > 0 {
		q.Check = &model.HealthCheck{
			CheckID: catalogPick(rng, "c1", "c2", model.SerfCheckID), ServiceID: catalogPick(rng, "", "s1", "s2"),
			Status: catalogPick(rng, model.HealthPassing, model.HealthWarning, model.HealthCritical),
		}
	}
	return q
}

// catalogNoise matches what the naive catalog does not model: raft indexes, and empty against null.
var catalogNoise = regexp.MustCompile(`Index":\d+|\[\]|null`)

func TestCatalogFollowsNaiveModel(t *testing.T) {
	for seed := range uint64(4) {
		rng, s, naive, probes := rand.New(rand.NewPCG(seed, 0)), newCatalogServer(), naiveCatalog{}, catalogProbes(t)
		for step := range 150 {
			op, renames := changeCatalog(t, rng, s, naive)
			// A restored copy has nothing cached, and has rebuilt its indexes.
			fresh := newCatalogServer()
			copyCatalog(t, s, fresh)
			if step%50 == 49 {
				copyCatalog(t, fresh, s)
			}
			for _, p := range probes {
				body, index := p.read(s)
				freshBody, freshIndex := p.read(fresh)
				fault := ""
				switch want := p.want(naive); {
				case catalogNoise.ReplaceAllString(body, "") != catalogNoise.ReplaceAllString(want, ""):
					fault = "the model has " + want
				case body != freshBody || index != freshIndex:
					fault = fmt.Sprintf("a fresh read gives %d %s", freshIndex, freshBody)
				case step == 0:
				case index < p.index:
					fault = "the index went back"
				case body != p.body && index == p.index:
					fault = "the index did not move"
				case body == p.body && index != p.index && p.exact && !renames:
					fault = "the index moved for nothing"
				}
				if fault != "" {
					t.Fatalf("seed %d, step %d, after %s\n%s gives %d %s\nbut %s", seed, step, op, p.name, index, body, fault)
				}
				p.body, p.index = body, index
			}
		}
	}
}

// changeCatalog also reports a rename, which may remove something and put it back in one step.
func changeCatalog(t *testing.T, rng *rand.Rand, s *servertest.Server, naive naiveCatalog) (description []byte, renames bool) {
	if rng.IntN(4) == 0 {
		q := model.DeregisterRequest{Node: catalogPick(rng, "N1", "n2", "n3"), ServiceID: catalogPick(rng, "", "", "s1", "s2"), CheckID: catalogPick(rng, "", "c1")}
		if _, err := calls.CatalogDeregister.Call(t.Context(), s, rpc.Options{}, q); err != nil {
			t.Fatal(err)
		}
		naive.deregister(q)
		return fmt.Appendf(nil, "%+v", q), false
	}
	q := randomRegistration(rng)
	description, _ = json.Marshal(q)
	holder := naive.nodeServices(q.ID)
	renames = q.ID != "" && holder != nil && !strings.EqualFold(holder.Node.Node, q.Node)
	_, err := calls.CatalogRegister.Call(t.Context(), s, rpc.Options{}, q)
	if accepted := naive.register(q); accepted != (err == nil) {
		t.Fatalf("%s: got %v, but the model says accepted=%v", description, err, accepted)
	}
	if err == nil {
		before := catalogRows(t, s)
		if _, err = calls.CatalogRegister.Call(t.Context(), s, rpc.Options{}, q); err != nil || !bytes.Equal(before, catalogRows(t, s)) {
			t.Fatalf("repeating %s changed the state (error: %v)", description, err)
		}
	}
	return description, renames
}

func dumpCatalog(t testing.TB, s *servertest.Server) *bytes.Buffer {
	var b bytes.Buffer
	if err := s.Store.View().Dump(&b); err != nil {
		t.Fatal(err)
	}
	return &b
}

// catalogRows is the dump without its header, which holds the index of the last entry.
func catalogRows(t *testing.T, s *servertest.Server) []byte {
	_, rows, _ := bytes.Cut(dumpCatalog(t, s).Bytes(), []byte("nodes"))
	return rows
}

func copyCatalog(t *testing.T, from, to *servertest.Server) {
	if err := to.Store.Restore(io.NopCloser(dumpCatalog(t, from))); err != nil {
		t.Fatal(err)
	}
}

func TestCatalogForgetsNamesInBoundedSpace(t *testing.T) {
	s := newCatalogServer()
	for i := range 12000 {
		service := &model.NodeService{ID: "s", Service: fmt.Sprint("job-", i)}
		if _, err := calls.CatalogRegister.Call(t.Context(), s, rpc.Options{}, model.RegisterRequest{Node: "n", Address: "a", Service: service}); err != nil {
			t.Fatal(err)
		}
	}
	if size := dumpCatalog(t, s).Len(); size > 4096*32 {
		t.Errorf("one instance leaves a snapshot of %d bytes", size)
	}
}

// BenchmarkCatalog changes a check and then reads, so that the service's result is never a cached one.
func BenchmarkCatalog(b *testing.B) {
	for _, nodes := range []int{1000, 10000} {
		s, ctx := newCatalogServer(), context.Background()
		register := func(i int, output string) {
			id := fmt.Sprint("svc-", i%(nodes/2))
			_, err := calls.CatalogRegister.Call(ctx, s, rpc.Options{}, model.RegisterRequest{
				Node: fmt.Sprint("node-", i/10), Address: "10.0.0.1",
				Service: &model.NodeService{Service: id, Tags: []string{"a", "b"}, Port: 80},
				Check:   &model.HealthCheck{CheckID: id, ServiceID: id, Status: model.HealthPassing, Output: output},
			})
			if err != nil {
				b.Fatal(err)
			}
		}
		for i := range nodes * 10 {
			register(i, "")
		}
		var memory runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&memory)
		health, _ := calls.HealthService.Request(rpc.Options{}, calls.ServiceRequest{Service: "svc-0"})
		services, _ := calls.CatalogServices.Request(rpc.Options{}, calls.Selection{})
		for _, req := range []*rpc.Request{health, services} {
			b.Run(fmt.Sprintf("instances=%d/%s", nodes*10, req.Method), func(b *testing.B) {
				for i := 0; b.Loop(); i++ {
					register(0, fmt.Sprint(i))
					if _, err := s.Call(ctx, req); err != nil {
						b.Fatal(err)
					}
				}
				b.ReportMetric(float64(memory.HeapAlloc)/1e6, "heap-MB")
			})
		}
	}
}
