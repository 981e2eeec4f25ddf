package events

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/consul/api"

	"example.com/muster/agent/httpapi"
	"example.com/muster/internal/acl"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/endpoint"
	"example.com/muster/server/servertest"
)

// rights may read every event but "secret", until it is revoked.
type rights struct{ revoked atomic.Bool }

func (r *rights) Allows(n acl.Need) bool { return n.Name != "secret" }
func (r *rights) Identity() acl.Identity { return acl.Identity{AccessorID: "id"} }

func (r *rights) Resolve(context.Context, string) (acl.Authorizer, error) {
	if r.revoked.Load() {
		return nil, rpc.Errorf(rpc.Denied, "ACL not found")
	}
	return r, nil
}

type agentTest struct {
	*testing.T
	handler http.Handler
	rights  *rights
}

func withAgent(t *testing.T, test func(agentTest)) {
	synctest.Test(t, func(t *testing.T) {
		log := New(Options{Node: "node-1", Services: func() []*model.NodeService {
			return []*model.NodeService{{ID: "w1", Service: "web", Tags: []string{"blue"}}, {ID: "db", Service: "db"}}
		}})
		go func() { _ = log.Run(t.Context()) }()
		s := servertest.New(nil)
		var clock atomic.Uint64
		endpoint.RegisterEvent(s.Dispatcher, func(name string, payload []byte) error {
			// Every call arrives twice, as after a retry.
			log.Deliver(name, payload, clock.Add(1))
			log.Deliver(name, payload, clock.Add(1))
			return nil
		})
		leaderless := rpc.CallerFunc(func(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
			if req.Consistency != rpc.Stale {
				return nil, rpc.ErrNoLeader
			}
			return s.Call(ctx, req)
		})
		r := &rights{}
		test(agentTest{t, httpapi.New(httpapi.Options{RPC: leaderless, ACL: r}, Routes(log)), r})
	})
}

func (t agentTest) do(method, target, body string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	t.handler.ServeHTTP(w, httptest.NewRequest(method, "/v1/event/"+target, strings.NewReader(body)))
	return w
}

func (t agentTest) fire(target, payload string) (e api.UserEvent) {
	t.Helper()
	if w := t.do(http.MethodPut, "fire/"+target, payload); json.Unmarshal(w.Body.Bytes(), &e) != nil {
		t.Fatalf("%s: %d %s", target, w.Code, w.Body)
	}
	synctest.Wait()
	return e
}

func (t agentTest) list(query string) (payloads []string, index string) {
	w := t.do(http.MethodGet, "list?"+query, "")
	var events []api.UserEvent
	if json.Unmarshal(w.Body.Bytes(), &events) != nil || events == nil {
		return []string{w.Body.String()}, ""
	}
	for _, e := range events {
		payloads = append(payloads, string(e.Payload))
	}
	return payloads, w.Header().Get("X-Consul-Index")
}

func TestFilters(t *testing.T) {
	withAgent(t, func(t agentTest) {
		want := []string{"", "node=^node", "service=^web$", "service=^w1$", "service=web&tag=bl"}
		for _, filter := range append(want, "node=other", "service=cache", "service=db&tag=blue", "node=other&service=web") {
			t.fire("deploy?"+filter, filter)
		}
		t.fire("secret", "hidden")
		if got, _ := t.list(""); !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestListFilter(t *testing.T) {
	withAgent(t, func(t agentTest) {
		t.fire("deploy", "a")
		t.fire("restart", "b")
		if got, _ := t.list("filter=Name+!%3D+deploy"); !slices.Equal(got, []string{"b"}) {
			t.Errorf("got %q", got)
		}
		if w := t.do(http.MethodGet, "list?filter=Odd+is+empty", ""); w.Code != http.StatusBadRequest {
			t.Errorf("a bad filter got %d %s", w.Code, w.Body)
		}
	})
}

func TestRingKeepsTheNewest(t *testing.T) {
	withAgent(t, func(t agentTest) {
		for i := range 300 {
			t.fire("e", strconv.Itoa(i))
		}
		if got, _ := t.list(""); len(got) != 256 || got[0] != "44" || got[255] != "299" {
			t.Errorf("got %q", got)
		}
	})
}

func TestBlockingList(t *testing.T) {
	withAgent(t, func(t agentTest) {
		if got, index := t.list("name=a"); len(got) != 0 || index != "1" {
			t.Fatalf("with no events: %q at %s", got, index)
		}
		index := strconv.FormatUint(new(api.Event).IDToIndex(t.fire("a", "1").ID), 10)
		began := time.Now()
		if _, got := t.list("wait=3s&index=" + index); got != index || time.Since(began) != 3*time.Second {
			t.Fatalf("index %s after %v, want %s", got, time.Since(began), index)
		}
		woke := make(chan []string, 1)
		watch := func() {
			got, next := t.list("name=a&index=" + index)
			index = next
			woke <- got
		}
		go watch()
		t.fire("b", "2")
		t.fire("a", "3")
		if got := <-woke; !slices.Equal(got, []string{"1", "3"}) {
			t.Errorf("woke with %q", got)
		}
		go watch()
		synctest.Wait()
		began = time.Now()
		t.rights.revoked.Store(true)
		if got := <-woke; got[0] != "ACL not found" || time.Since(began) >= time.Second {
			t.Errorf("%v after the revocation: %q", time.Since(began), got)
		}
	})
}

func TestRefusals(t *testing.T) {
	withAgent(t, func(t agentTest) {
		t.fire("e", strings.Repeat("x", 451))
		for _, tc := range []struct {
			target string
			size   int
			status int
			text   string
		}{
			{"", 0, 400, "Missing name"},
			{"e?tag=a", 0, 400, "Cannot provide tag filter without service filter"},
			{"e?node=(", 0, 400, "Invalid node filter"},
			{"e", 452, 413, "take 453 bytes, and gossip carries 452"},
			{"e", 1 << 20, 413, "put the data in KV"},
			{"e?dc=other", 0, 500, "No path to datacenter"},
		} {
			if w := t.do(http.MethodPut, "fire/"+tc.target, strings.Repeat("x", tc.size)); w.Code != tc.status || !strings.Contains(w.Body.String(), tc.text) {
				t.Errorf("%+v: %d %s", tc, w.Code, w.Body)
			}
		}
	})
}

func FuzzDecode(f *testing.F) {
	f.Add(encode(eventID{1}, &model.UserEvent{NodeFilter: "n", ServiceFilter: "s", TagFilter: "t", Payload: []byte("p")}))
	f.Fuzz(func(t *testing.T, message []byte) {
		id, e, err := decode("name", message)
		if err != nil {
			return
		}
		again, back, err := decode("name", encode(id, e))
		if err != nil || again != id || !slices.Equal(encode(id, back), encode(id, e)) {
			t.Errorf("%+v came back as %+v, %v", e, back, err)
		}
	})
}
