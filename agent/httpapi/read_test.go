package httpapi_test

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"example.com/muster/agent/httpapi"
	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/endpoint"
	"example.com/muster/server/servertest"
	"example.com/muster/server/state"
)

// hiding allows everything but one node.
type hiding string

func (h hiding) Allows(n acl.Need) bool { return n.Resource != acl.Node || n.Name != string(h) }
func (hiding) Identity() acl.Identity   { return acl.Identity{} }

// tokensAsNodes keeps each token's rights in the state, as a node of that name. The type
// parameters stand for the store's view and reader, which this package may not import.
func tokensAsNodes[V, R any](_ func(*state.Store) V, node func(R, string) *model.Node) func(V, string) (acl.Authorizer, error) {
	return func(v V, token string) (acl.Authorizer, error) {
		if token == "" {
			return acl.Fixed(true), nil
		}
		if n := node(any(v).(R), token); n != nil {
			return hiding(n.Meta["hide"]), nil
		}
		return nil, rpc.Errorf(rpc.Denied, "ACL not found")
	}
}

// readRig serves a service's health through Read under /shared, and with nothing kept under /plain.
type readRig struct {
	testing.TB
	server  *servertest.Server
	handler *httpapi.Handler
	down    atomic.Bool
	// blocked counts the blocking calls in progress.
	blocked atomic.Int64
}

func newReadRig(t testing.TB) *readRig {
	r := &readRig{TB: t, server: servertest.New(tokensAsNodes((*state.Store).View, state.NodeByName))}
	endpoint.RegisterCatalog(r.server.Dispatcher, endpoint.CatalogOptions{Datacenter: servertest.Datacenter})
	render := func(c *httpapi.Call) func([]model.CheckServiceNode) (httpapi.Reply, error) {
		return func(list []model.CheckServiceNode) (httpapi.Reply, error) {
			switch {
			case len(list) == 0:
				return httpapi.Reply{}, httpapi.Errorf(http.StatusNotFound, "no %s", c.Rest)
			case c.Flag("count"):
				return httpapi.JSON(len(list))
			}
			return httpapi.JSON(list)
		}
	}
	shared := func(c *httpapi.Call) error {
		return httpapi.Read(c, calls.HealthService, calls.ServiceRequest{Service: c.Rest}, render(c))
	}
	plain := func(c *httpapi.Call) error {
		o, _ := c.ReadOptions()
		list, meta, err := calls.HealthService.Call(c.Context(), r.server, o, calls.ServiceRequest{Service: c.Rest})
		if err != nil {
			return err
		}
		c.SetMeta(o, meta)
		reply, err := render(c)(list)
		if err != nil {
			return err
		}
		return c.Send(reply)
	}
	r.handler = httpapi.New(httpapi.Options{RPC: r}, []httpapi.Route{
		{Method: http.MethodGet, Path: "/shared/*", Access: httpapi.ByServer(), Handle: shared},
		{Method: http.MethodGet, Path: "/plain/*", Access: httpapi.ByServer(), Handle: plain},
	})
	t.Cleanup(r.handler.Close)
	return r
}

func (r *readRig) Call(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
	if r.down.Load() {
		return nil, rpc.ErrNoLeader
	}
	if req.MinIndex > 0 {
		r.blocked.Add(1)
		defer r.blocked.Add(-1)
	}
	return r.server.Call(ctx, req)
}

func (r *readRig) register(q model.RegisterRequest) {
	q.Address = "10.0.0.1"
	if _, err := calls.CatalogRegister.Call(r.Context(), r.server, rpc.Options{}, q); err != nil {
		r.Fatal(err)
	}
}

func (r *readRig) instance(node, service string, port int) {
	r.register(model.RegisterRequest{Node: node, Service: &model.NodeService{Service: service, Port: port}})
}

func (r *readRig) remove(node string) {
	if _, err := calls.CatalogDeregister.Call(r.Context(), r.server, rpc.Options{}, model.DeregisterRequest{Node: node}); err != nil {
		r.Fatal(err)
	}
}

func (r *readRig) get(target, cacheControl string) *httptest.ResponseRecorder {
	w, req := httptest.NewRecorder(), httptest.NewRequestWithContext(r.Context(), http.MethodGet, target, nil)
	req.Header.Set("Cache-Control", cacheControl)
	r.handler.ServeHTTP(w, req)
	return w
}

func (r *readRig) index(target string) string {
	return r.get("/plain/"+target, "").Header().Get("X-Consul-Index")
}

func (r *readRig) start(target string) chan string {
	out := make(chan string, 1)
	go func() {
		w := r.get(target, "")
		out <- fmt.Sprint(w.Code, w.Header(), w.Body)
	}()
	return out
}

func TestReadAgreesWithThePlainPath(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			r, random := newReadRig(t), rand.New(rand.NewPCG(seed, 0))
			oneOf := func(words ...string) string { return words[random.IntN(len(words))] }
			type watcher struct{ shared, plain chan string }
			watchers := map[watcher]string{}
			for step := range 150 {
				node, token := oneOf("n1", "n2", "n3", "n4"), oneOf("t1", "t2")
				target := oneOf("a", "b") + "?token=" + oneOf("", token, token) + oneOf("", "", "&count", "&pretty", "&stale", "&dc=dc1", "&dc=dc2")
				switch random.IntN(10) {
				case 0, 1:
					r.instance(node, oneOf("a", "b"), random.IntN(2))
				case 2:
					r.register(model.RegisterRequest{Node: token, NodeMeta: map[string]string{"hide": node}})
				case 3:
					r.remove(oneOf(node, token))
				case 4, 5:
					got, want := r.get("/shared/"+target+"&cached", ""), r.get("/plain/"+target, "")
					if got.Code != want.Code || got.Body.String() != want.Body.String() {
						t.Fatalf("seed %d, step %d, %s&cached:\n got %s\nwant %s", seed, step, target, got.Body, want.Body)
					}
				default:
					target += "&wait=10m&index=" + oneOf("", "1", "9999", r.index(target), r.index(target))
					watchers[watcher{r.start("/shared/" + target), r.start("/plain/" + target)}] = target
				}
				time.Sleep(time.Second)
				synctest.Wait()
				for w, target := range watchers {
					if len(w.shared) != len(w.plain) {
						t.Fatalf("seed %d, step %d, %s: %d shared replies, %d plain", seed, step, target, len(w.shared), len(w.plain))
					}
					if len(w.shared) == 0 {
						continue
					}
					if got, want := <-w.shared, <-w.plain; got != want {
						t.Fatalf("seed %d, step %d, %s:\n got %s\nwant %s", seed, step, target, got, want)
					}
					delete(watchers, w)
				}
			}
		})
	}
}

func TestCachedReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReadRig(t)
		r.instance("n1", "a", 1)
		want := func(query, cacheControl, reply string) {
			t.Helper()
			w := r.get("/shared/a?cached&count"+query, cacheControl)
			got := fmt.Sprint(w.Code, " ", w.Header().Get("X-Cache"), " ", w.Header().Get("Age"), " ", w.Body)
			if !strings.HasPrefix(strings.Join(strings.Fields(got), " "), reply) {
				t.Errorf("%q, %q: got %s, want %s", query, cacheControl, got, reply)
			}
		}
		want("", "", "200 MISS 1")
		want("", "max-age=1", "200 HIT 0 1")
		want("", "max-age=0", "200 MISS 1")
		want("", "Must-Revalidate", "200 MISS 1")
		want("", "max-age=soon", "400 Invalid Cache-Control")
		want("&consistent", "", "400 Cannot specify ?cached with ?consistent")
		want("&wait=1s&index="+r.index("a"), "", "200 HIT 0 1")
		time.AfterFunc(time.Second, func() { r.instance("n2", "a", 1) })
		want("&index="+r.index("a"), "", "200 MISS 2")

		time.Sleep(time.Second)
		r.down.Store(true)
		// The write ends the blocked call, so the view meets the outage now.
		r.instance("n2", "a", 2)
		time.Sleep(100*time.Second + time.Second/2)
		want("", "", "200 HIT 100 2")
		want("", "max-age=200", "200 HIT 100 2")
		want("", "max-age=30", "500 No cluster leader")
		want("", "max-age=30, stale-if-error=200", "200 HIT 100 2")
		want("", "must-revalidate, stale-if-error=50", "500 No cluster leader")
		want("&max_stale=5s", "", "500 No cluster leader")
	})
}

func TestClosedConnectionFreesTheWait(t *testing.T) {
	r := newReadRig(t)
	r.instance("n1", "a", 1)
	srv := httptest.NewServer(r.handler)
	defer srv.Close()
	await := func(blocked int64) {
		t.Helper()
		for deadline := time.After(30 * time.Second); r.blocked.Load() != blocked; {
			select {
			case <-time.After(time.Millisecond):
			case <-deadline:
				t.Fatalf("%d calls are blocked, want %d", r.blocked.Load(), blocked)
			}
		}
	}
	conn, err := net.Dial("tcp", srv.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	_, _ = io.WriteString(conn, "GET /shared/a?index="+r.index("a")+" HTTP/1.1\r\nHost: agent\r\n\r\n")
	await(1)
	_ = conn.Close()
	await(0)
}

// discard takes a response without the cost of recording it.
type discard http.Header

func (d discard) Header() http.Header       { return http.Header(d) }
func (discard) Write(p []byte) (int, error) { return len(p), nil }
func (discard) WriteHeader(int)             {}

func BenchmarkReadOf20Instances(b *testing.B) {
	r := newReadRig(b)
	for i := range 20 {
		r.instance(fmt.Sprint("n", i), "a", 1)
	}
	for _, target := range []string{"/plain/a", "/shared/a", "/shared/a?cached"} {
		b.Run(target[1:], func(b *testing.B) {
			w, req := discard{}, httptest.NewRequest(http.MethodGet, target, nil)
			b.ReportAllocs()
			for b.Loop() {
				r.handler.ServeHTTP(w, req)
			}
		})
	}
}
