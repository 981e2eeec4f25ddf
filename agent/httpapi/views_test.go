package httpapi_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"example.com/muster/agent/httpapi"
	"example.com/muster/agent/internal/catalogapi"
	"example.com/muster/agent/internal/kvapi"
	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/aclsystem"
	"example.com/muster/server/endpoint"
	"example.com/muster/server/servertest"
	"example.com/muster/server/state"
)

const (
	rootToken = "00000000-0000-4000-8000-00000000aaaa"
	allRights = `key_prefix "" { policy = "read" } node_prefix "" { policy = "read" } service_prefix "" { policy = "read" } `
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// rowByRow never vouches for a whole tree, so that a server checks each row for each token.
type rowByRow struct{ acl.Authorizer }

func (a rowByRow) Allows(n acl.Need) bool { return !n.Tree && a.Authorizer.Allows(n) }

func naive[V any](authorize func(V, string) (acl.Authorizer, error)) func(V, string) (acl.Authorizer, error) {
	return func(v V, token string) (acl.Authorizer, error) {
		a, err := authorize(v, token)
		return rowByRow{a}, err
	}
}

func newServer(shares bool) *servertest.Server {
	acls := aclsystem.New(aclsystem.Options{Enabled: true, DefaultPolicy: "deny", Datacenter: servertest.Datacenter})
	authorize := acls.Authorize
	if !shares {
		authorize = naive(authorize)
	}
	s := servertest.New(authorize)
	acls.Register(s.Dispatcher, s.Store)
	endpoint.RegisterKV(s.Dispatcher, endpoint.KVOptions{})
	endpoint.RegisterTxn(s.Dispatcher, endpoint.TxnOptions{})
	endpoint.RegisterCatalog(s.Dispatcher, endpoint.CatalogOptions{Datacenter: servertest.Datacenter})
	return s
}

// pair is two servers that apply the same log. Calls go to one of them, and to the other after a switch.
type pair struct {
	servers [2]*servertest.Server

	mu       sync.Mutex
	current  int
	switched context.Context
	cut      context.CancelFunc
}

func newPair(t *testing.T) *pair {
	p := &pair{servers: [2]*servertest.Server{newServer(true), newServer(true)}}
	p.switched, p.cut = context.WithCancel(t.Context())
	p.write(func(s *servertest.Server) error {
		policy, err := state.ACLPolicySet.Run(t.Context(), s, state.ACLSetArgs[model.ACLPolicy]{
			Create: true, Object: model.ACLPolicy{ID: rootToken, Name: "root", Rules: acl.Everything(acl.LevelWrite)},
		})
		if err == nil {
			_, err = state.ACLTokenSet.Run(t.Context(), s, state.ACLSetArgs[model.ACLToken]{Create: true, Object: tokenFor(rootToken, policy.Name)})
		}
		return err
	})
	return p
}

func tokenFor(secret, policy string) model.ACLToken {
	return model.ACLToken{AccessorID: "1" + secret[1:], SecretID: secret, ACLPrivileges: model.ACLPrivileges{Policies: []model.ACLLink{{Name: policy}}}}
}

func (p *pair) write(change func(*servertest.Server) error) {
	for _, s := range p.servers {
		check(change(s))
	}
}

// grant creates or changes the numbered token, and returns its secret.
func (p *pair) grant(n int, rules string) string {
	secret, name := fmt.Sprintf("00000000-0000-4000-8000-%012d", 1000+n), fmt.Sprint("p", n)
	p.write(func(s *servertest.Server) error {
		create := state.ACLTokenBySecret(s.Store.View(), secret) == nil
		_, err := state.ACLPolicySet.Run(context.Background(), s, state.ACLSetArgs[model.ACLPolicy]{Create: create, Object: model.ACLPolicy{ID: secret, Name: name, Rules: rules}})
		if err == nil && create {
			_, err = state.ACLTokenSet.Run(context.Background(), s, state.ACLSetArgs[model.ACLToken]{Create: true, Object: tokenFor(secret, name)})
		}
		return err
	})
	return secret
}

func (p *pair) key(verb model.KVVerb, key, value string) {
	p.write(func(s *servertest.Server) error {
		_, err := state.KVApply.Run(context.Background(), s, model.KVOp{Verb: verb, Key: key, Value: []byte(value)})
		return err
	})
}

func (p *pair) register(q func() model.RegisterRequest) {
	p.write(func(s *servertest.Server) error {
		_, err := calls.CatalogRegister.Call(context.Background(), s, rpc.Options{Token: rootToken}, q())
		return err
	})
}

func (p *pair) snapshot() []byte {
	var b bytes.Buffer
	check(p.servers[0].Store.View().Dump(&b))
	return b.Bytes()
}

func restore(s *servertest.Server, snapshot []byte) error {
	return s.Store.Restore(io.NopCloser(bytes.NewReader(snapshot)))
}

func (p *pair) switchServers(t *testing.T) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cut()
	p.current = 1 - p.current
	p.switched, p.cut = context.WithCancel(t.Context())
}

func (p *pair) Call(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
	p.mu.Lock()
	s, switched := p.servers[p.current], p.switched
	p.mu.Unlock()
	attempt, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(switched, cancel)()
	resp, err := s.Call(attempt, req)
	if err != nil && attempt.Err() != nil && ctx.Err() == nil {
		return p.Call(ctx, req)
	}
	return resp, err
}

// agent is the HTTP API, with a tap on what the servers send it.
type agent struct {
	*httpapi.Handler
	received atomic.Int64
	// tap, if set, sees every body and part, and may fail a part.
	tap func(data []byte) error
}

type tapped struct {
	rpc.Stream
	agent *agent
}

func (s tapped) Next(ctx context.Context) ([]byte, error) {
	part, err := s.Stream.Next(ctx)
	if err == nil {
		err = s.agent.receive(part)
	}
	return part, err
}

func (a *agent) receive(data []byte) error {
	if a.received.Add(int64(len(data))); a.tap != nil && len(data) > 0 {
		return a.tap(data)
	}
	return nil
}

func newAgent(servers rpc.Caller, accepts rpc.Form) *agent {
	a := &agent{}
	a.Handler = httpapi.New(httpapi.Options{RPC: rpc.CallerFunc(func(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
		sent := *req
		sent.Accepts = min(sent.Accepts, accepts)
		resp, err := servers.Call(ctx, &sent)
		if err != nil {
			return nil, err
		}
		if resp.Parts != nil {
			resp.Parts.Stream = tapped{resp.Parts.Stream, a}
		}
		return resp, a.receive(resp.Body)
	})}, slices.Concat(kvapi.Routes(kvapi.Options{}), catalogapi.Routes(catalogapi.Options{Datacenter: servertest.Datacenter})))
	return a
}

func (a *agent) serve(ctx context.Context, w http.ResponseWriter, token, path string) {
	defer func() {
		if p := recover(); p != nil && p != http.ErrAbortHandler { //nolint:errorlint // net/http compares it so too.
			panic(p)
		}
	}()
	req := httptest.NewRequestWithContext(ctx, http.MethodGet, "/v1/"+path, nil)
	req.Header.Set("X-Consul-Token", token)
	a.ServeHTTP(w, req)
}

type seen struct {
	status int
	index  uint64
	body   string
}

func (a *agent) get(ctx context.Context, token, path string) seen {
	w := httptest.NewRecorder()
	a.serve(ctx, w, token, path)
	index, _ := strconv.ParseUint(w.Header().Get("X-Consul-Index"), 10, 64)
	if length := w.Header().Get("Content-Length"); length != "" && ctx.Err() == nil && length != strconv.Itoa(w.Body.Len()) {
		panic("the length of " + path + " is wrong")
	}
	return seen{w.Code, index, w.Body.String()}
}

// watch follows path until the test ends.
func (a *agent) watch(t *testing.T, token, path string) *atomic.Pointer[seen] {
	var last atomic.Pointer[seen]
	go func() {
		for index := uint64(0); t.Context().Err() == nil; {
			got := a.get(t.Context(), token, fmt.Sprint(path, "&index=", index))
			if last.Store(&got); got.index == 0 && t.Context().Err() == nil {
				t.Errorf("%s: %+v", path, got)
				return
			}
			index = got.index
		}
	}()
	return &last
}

// mirror keeps a copy of a prefix from its changes, as ?recurse would show it, and counts the times that it starts over.
func (a *agent) mirror(t *testing.T, token, prefix string, listings *atomic.Int64) *atomic.Pointer[seen] {
	var last atomic.Pointer[seen]
	go func() {
		keys := map[string]model.KVEntry{}
		for index := uint64(0); t.Context().Err() == nil; {
			got := a.get(t.Context(), token, fmt.Sprint("kv/", prefix, "?recurse&changes&index=", index))
			if index = got.index; got.status != http.StatusOK {
				listings.Add(1)
				clear(keys)
				continue
			}
			var changes []model.KVChange
			check(json.Unmarshal([]byte(got.body), &changes))
			for _, c := range changes {
				if keys[c.Key] = c.KVEntry; c.Deleted {
					delete(keys, c.Key)
				}
			}
			body, _ := json.Marshal(slices.SortedFunc(maps.Values(keys), func(a, b model.KVEntry) int { return strings.Compare(a.Key, b.Key) }))
			last.Store(&seen{status: http.StatusOK, body: string(body)})
		}
	}()
	return &last
}

func randomKey(p *pair, rng *rand.Rand, verb model.KVVerb) {
	p.key(verb, fmt.Sprint([]string{"app/", "app/", "app/hidden/", "other/"}[rng.IntN(4)], rng.IntN(150)), strings.Repeat("v", rng.IntN(700)))
}

func randomInstance(p *pair, rng *rand.Rand) {
	node, id := fmt.Sprint([]string{"n", "n", "hidden"}[rng.IntN(3)], rng.IntN(15)), fmt.Sprint("i", rng.IntN(5))
	name, status := []string{"web", "web", "web", "web", "web", "Web", "db"}[rng.IntN(7)], []string{"passing", "passing", "passing", "critical"}[rng.IntN(4)]
	port, address, owner := rng.IntN(3), fmt.Sprint("127.0.0.", rng.IntN(2)), []string{id, id, ""}[rng.IntN(3)]
	checkID, withService := fmt.Sprint("c", rng.IntN(5)), owner != "" || rng.IntN(2) == 0
	p.register(func() model.RegisterRequest {
		q := model.RegisterRequest{Node: node, Address: address, Check: &model.HealthCheck{CheckID: checkID, Name: "c", ServiceID: owner, Status: status}}
		if withService {
			q.Service = &model.NodeService{ID: id, Service: name, Port: port, Meta: map[string]string{"pad": strings.Repeat("m", 500)}}
		}
		return q
	})
}

func randomRemoval(p *pair, rng *rand.Rand) {
	q := model.DeregisterRequest{Node: fmt.Sprint("n", rng.IntN(15))}
	if kind := rng.IntN(5); kind < 2 {
		q.ServiceID = fmt.Sprint("i", rng.IntN(5))
	} else if kind < 4 {
		q.CheckID = fmt.Sprint("c", rng.IntN(5))
	}
	p.write(func(s *servertest.Server) error {
		_, err := state.CatalogDeregister.Run(context.Background(), s, q)
		return err
	})
}

func TestWatchedAndCachedResultsEqualPlainReads(t *testing.T) {
	const restricted = allRights + `key_prefix "app/hidden/" { policy = "deny" } node_prefix "hidden" { policy = "deny" }`
	rights := []string{allRights, restricted, `key_prefix "app/" { policy = "read" } node_prefix "" { policy = "read" } service "web" { policy = "read" }`}
	paths := []string{
		"kv/app/?recurse", "kv/app/?recurse&pretty", "kv/app/?recurse&cached", "health/service/web?", "health/service/web?passing&cached",
		"health/service/web?filter=Service.Port!=1", "catalog/service/web?", "health/state/any?",
	}
	for seed := range uint64(2) {
		synctest.Test(t, func(t *testing.T) {
			rng, p := rand.New(rand.NewPCG(seed, 7)), newPair(t)
			for range 200 {
				randomKey(p, rng, model.KVSet)
				randomInstance(p, rng)
			}
			tokens := []string{p.grant(0, rights[0]), p.grant(1, rights[2]), p.grant(2, restricted)}
			// The last token never changes, and has an agent to itself.
			shared, apart := newAgent(p, rpc.Pieces), newAgent(p, rpc.Pieces)
			defer shared.Close()
			defer apart.Close()
			apart.tap = func(data []byte) error {
				if bytes.Contains(data, []byte("hidden")) {
					t.Error("an agent was sent a row that its token may not read")
				}
				return nil
			}
			type watcher struct {
				token, path string
				last        *atomic.Pointer[seen]
			}
			var watchers []watcher
			var listings atomic.Int64
			for i, token := range tokens {
				a := []*agent{shared, shared, apart}[i]
				for _, path := range paths {
					watchers = append(watchers, watcher{token, path, a.watch(t, token, path)})
				}
				watchers = append(watchers, watcher{token, paths[0], a.mirror(t, token, "app/", &listings)})
			}
			saved, upsets := p.snapshot(), int64(0)
			for step := range 48 {
				switch rng.IntN(16) {
				case 0:
					p.grant(rng.IntN(2), rights[rng.IntN(len(rights))])
					upsets++
				case 1:
					p.switchServers(t)
				case 2:
					old := saved
					saved, upsets = p.snapshot(), upsets+2*int64(len(tokens))
					p.write(func(s *servertest.Server) error { return restore(s, old) })
				default:
					for range 1 + rng.IntN(4) {
						[]func(){
							func() { randomKey(p, rng, model.KVSet) }, func() { randomKey(p, rng, model.KVDelete) },
							func() { randomInstance(p, rng) }, func() { randomInstance(p, rng) }, func() { randomRemoval(p, rng) },
						}[rng.IntN(5)]()
					}
				}
				time.Sleep(time.Second)
				synctest.Wait()
				fresh := newServer(false)
				check(restore(fresh, p.snapshot()))
				plain := newAgent(fresh, rpc.Whole)
				// A view that has gone wrong stays wrong for some steps, so a quarter of them at each is enough.
				for i := step % 4; i < len(watchers); i += 4 {
					w := watchers[i]
					path := strings.Replace(w.path, "&cached", "", 1)
					want, got := plain.get(t.Context(), w.token, path), w.last.Load()
					if got.status != want.status || got.body != want.body {
						t.Fatalf("seed %d, step %d: the watcher of %s has %d bytes with status %d, want %d with %d", seed, step, w.path, len(got.body), got.status, len(want.body), want.status)
					}
					if step%5 == 0 && shared.get(t.Context(), w.token, path) != want {
						t.Fatalf("seed %d, step %d: a read of %s differs, or its index does", seed, step, path)
					}
				}
			}
			if listings.Load() > upsets {
				t.Errorf("the mirrors started over %d times, with cause for %d", listings.Load(), upsets)
			}
		})
	}
}

func TestAChangeIsSentOnceWhateverTheListAndItsWatchers(t *testing.T) {
	for _, instances := range []int{100, 500} {
		synctest.Test(t, func(t *testing.T) {
			p := newPair(t)
			set := func(i int, output string) {
				p.register(func() model.RegisterRequest {
					return model.RegisterRequest{
						Node: fmt.Sprint("n", i), Address: "127.0.0.1", Service: &model.NodeService{Service: "web"},
						Check: &model.HealthCheck{Name: "c", ServiceID: "web", Output: output},
					}
				})
			}
			for i := range instances {
				set(i, "")
			}
			a := newAgent(p, rpc.Pieces)
			defer a.Close()
			var watchers []*atomic.Pointer[seen]
			for i := range 10 {
				token := p.grant(i, fmt.Sprintf(`service "web" { policy = "read" } node_prefix "" { policy = "read" } key "%d" { policy = "write" }`, i))
				watchers = append(watchers, a.watch(t, token, "health/service/web?"), a.watch(t, token, "health/service/web?cached"))
			}
			synctest.Wait()
			cold := a.received.Swap(0)
			if whole := int64(len(watchers[0].Load().body)); cold > 3*whole/2 {
				t.Errorf("%d watchers that started together fetched %d bytes of a result of %d", len(watchers), cold, whole)
			}
			const changes = 10
			for i := range changes {
				set(i*instances/changes, fmt.Sprint("news ", i))
				time.Sleep(time.Second)
			}
			for _, w := range watchers {
				if strings.Count(w.Load().body, "news") != changes {
					t.Fatal("a watcher has missed a change")
				}
			}
			if each := a.received.Load() / changes; each > 16<<10 {
				t.Errorf("a change among %d instances took %d bytes", instances, each)
			}
		})
	}
}
