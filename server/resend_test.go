package server

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/datadir"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/aclsystem"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/state"
)

// startAlone returns a leader that remembers writes.
func startAlone(t testing.TB, acls bool) *Server {
	loopback, dir, log := netip.MustParseAddrPort("127.0.0.1:0"), datadir.Memory(), hclog.NewNullLogger()
	s, err := Start(Options{
		Dir: dir, RPC: loopback, Logger: log, Fail: func(err error) { t.Error(err) }, Limits: Limits{Hold: time.Minute},
		Raft: RaftTuning{Multiplier: 2, SnapshotThreshold: 1 << 30, SnapshotInterval: time.Hour},
		ACL:  aclsystem.Options{Enabled: acls, Datacenter: "dc1", PrimaryDatacenter: "dc1", Dir: dir, Logger: log},
		LAN:  gossip.Options{Self: gossip.Member{Name: "s", ID: "11111111-1111-1111-1111-111111111111", Datacenter: "dc1", Addr: loopback, Expect: 1}, Bind: loopback, Logger: log},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	s.Discovered()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for v := s.state.View(); state.Mark(v) == 0 || state.NodeByName(v, "s") == nil; v = s.state.View() {
		if !s.state.AwaitIndex(ctx, v.Index()+1) {
			t.Fatal("the server did not come to lead")
		}
	}
	return s
}

func identify(s *Server, req *rpc.Request) *rpc.Request {
	named := *req
	named.ID.After = state.Mark(s.state.View())
	_, _ = rand.Read(named.ID.Nonce[:])
	return &named
}

func resent(req *rpc.Request) *rpc.Request {
	again := *req
	again.Resent = true
	return &again
}

// echoing sends each write several times, at once and afterwards, and wants the same answer for all.
type echoing struct {
	*testing.T
	server *Server
}

func (e echoing) Call(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
	if !req.Write {
		return e.server.Call(ctx, req)
	}
	req = identify(e.server, req)
	say := func(resp *rpc.Response, err error) string {
		if err != nil {
			return fmt.Sprint(rpc.CodeOf(err), err)
		}
		return fmt.Sprintf("%q %t", resp.Body, resp.Filtered)
	}
	var wg sync.WaitGroup
	said := make([]string, 4)
	for i := range said {
		wg.Go(func() { said[i] = say(e.server.Call(ctx, resent(req))) })
	}
	wg.Wait()
	// The first copy comes last, as it does from a leader that wakes up.
	resp, err := e.server.Call(ctx, req)
	for _, other := range said {
		if other != say(resp, err) {
			e.Errorf("%s gave %s, and also %s", req.Method, say(resp, err), other)
		}
	}
	return resp, err
}

func write[Q, R any](e echoing, token string, m rpc.Write[Q, R], q Q) R {
	e.Helper()
	r, err := m.Call(e.Context(), e, rpc.Options{Token: token}, q)
	if err != nil {
		e.Fatalf("%s: %v", m.Name(), err)
	}
	return r
}

func TestEveryCopyOfAWriteGetsTheTrueResult(t *testing.T) {
	t.Parallel()
	s, ctx := startAlone(t, true), t.Context()
	e := echoing{t, s}
	root := write(e, "", calls.ACLBootstrap, calls.ACLBootstrapRequest{}).SecretID
	asRoot := rpc.Options{Token: root}

	write(e, root, calls.CatalogRegister, model.RegisterRequest{Node: "n", Address: "127.0.0.2"})
	session := write(e, root, calls.SessionCreate, model.Session{Node: "n"})
	if all, _, _ := calls.SessionList.Call(ctx, s, asRoot, rpc.None{}); len(all) != 1 || all[0].ID != session {
		t.Errorf("session %s was made, and there are %v", session, all)
	}
	for _, c := range []struct {
		op   model.KVOp
		want bool
	}{
		{model.KVOp{Verb: model.KVCAS, Key: "secret"}, true}, {model.KVOp{Verb: model.KVCAS, Key: "secret"}, false},
		{model.KVOp{Verb: model.KVLock, Key: "lock", Session: session}, true}, {model.KVOp{Verb: model.KVUnlock, Key: "lock", Session: session}, true},
	} {
		if got := write(e, root, calls.KVApply, c.op); got != c.want {
			t.Errorf("%s gave %t", c.op.Verb, got)
		}
	}
	write(e, root, calls.SessionRenew, session)
	write(e, root, calls.SessionDestroy, session)
	if _, err := calls.KVApply.Call(ctx, e, asRoot, model.KVOp{Verb: model.KVLock, Key: "lock", Session: session}); err == nil || !strings.HasPrefix(err.Error(), "invalid session") {
		t.Errorf("a lock without a session: %v", err)
	}
	query := model.PreparedQuery{Name: "q"}
	query.Service.Service = "web"
	write(e, root, calls.QueryDelete, write(e, root, calls.QuerySet, query))
	write(e, root, calls.CatalogDeregister, model.DeregisterRequest{Node: "n"})

	policy := write(e, root, calls.ACLPolicySet, model.ACLPolicy{Name: "p", Rules: `key_prefix "open" { policy = "write" }`})
	role := write(e, root, calls.ACLRoleSet, model.ACLRole{Name: "r"})
	var token model.ACLToken
	token.Policies = []model.ACLLink{{ID: policy.ID}}
	guest := write(e, root, calls.ACLTokenSet, calls.ACLTokenSetRequest{Token: token, Create: true})
	clone := write(e, root, calls.ACLTokenClone, calls.ACLTokenCloneRequest{AccessorID: guest.AccessorID})
	txn := []model.TxnOp{{KV: &model.KVOp{Verb: model.KVCAS, Key: "open"}}, {KV: &model.KVOp{Verb: model.KVGetTree}}}
	if got := write(e, guest.SecretID, calls.TxnApply, txn); len(got.Results) != 2 || got.Results[1].KV.Key != "open" {
		t.Errorf("a transaction gave %+v", got)
	}
	if got := write(e, guest.SecretID, calls.TxnApply, txn); len(got.Errors) != 1 {
		t.Errorf("the same again gave %+v", got)
	}
	write(e, root, calls.ACLTokenDelete, calls.ACLLookup{ID: clone.AccessorID})
	write(e, root, calls.ACLRoleDelete, calls.ACLLookup{ID: role.ID})

	t.Run("another token cannot read it", func(t *testing.T) {
		req, _ := calls.ACLTokenSet.Request(asRoot, calls.ACLTokenSetRequest{Create: true})
		req = identify(s, req)
		if _, err := s.Call(ctx, req); err != nil {
			t.Fatal(err)
		}
		for _, req.Token = range []string{"", guest.SecretID} {
			if _, err := s.Call(ctx, req); !rpc.Is(err, rpc.Denied) {
				t.Errorf("got %v", err)
			}
		}
	})
	t.Run("a copy that leaves no record proves nothing", func(t *testing.T) {
		denied, _ := calls.KVApply.Request(rpc.Options{}, model.KVOp{Verb: model.KVSet, Key: "k"})
		deniedTxn, _ := calls.TxnApply.Request(rpc.Options{}, txn)
		acting, _ := calls.SnapshotBegin.Request(asRoot, rpc.None{})
		noReceipt, _ := calls.JoinTokenCreate.Request(asRoot, calls.JoinTokenRequest{})
		for _, req := range []*rpc.Request{denied, deniedTxn, acting, noReceipt} {
			if _, err := s.Call(ctx, resent(identify(s, req))); !rpc.Is(err, rpc.Forgotten) {
				t.Errorf("%s: %v", req.Method, err)
			}
		}
	})
	t.Run("a restore does not let it apply again", func(t *testing.T) {
		var backup bytes.Buffer
		v := s.state.View()
		_ = v.Dump(&backup)
		plain, _ := calls.KVApply.Request(asRoot, model.KVOp{Verb: model.KVSet, Key: "after"})
		req := identify(s, plain)
		if _, err := s.Call(ctx, req); err != nil {
			t.Fatal(err)
		}
		if err := s.replica.Restore(ctx, &raft.SnapshotMeta{Version: raft.SnapshotVersionMax, Index: v.Index(), Size: int64(backup.Len())}, &backup); err != nil {
			t.Fatal(err)
		}
		if _, err := calls.KVApply.Call(ctx, s, asRoot, model.KVOp{Verb: model.KVSet, Key: "new"}); err != nil {
			t.Errorf("the first new write: %v", err)
		}
		_, err := s.Call(ctx, resent(req))
		if entry, _ := state.KVGet(s.state.View(), "after"); entry != nil || !rpc.Is(err, rpc.Forgotten) {
			t.Errorf("got %v, and the key is %v", err, entry)
		}
	})
	t.Run("every write that is resent has a receipt", func(t *testing.T) {
		for _, m := range s.Methods() {
			has := false
			for code := range 256 {
				has = has || state.Concludes(m.Name, []byte{byte(code)})
			}
			if resend := calls.Resendable(m.Name); (has != resend && !calls.Repeatable(m.Name)) || (resend && m.Kind != dispatch.KindWrite) {
				t.Errorf("%s: resent %t, has a receipt %t", m.Name, resend, has)
			}
		}
	})
}

// BenchmarkPut measures what an ID costs a leader, with raft on a disk in memory and no HTTP or network to share the time.
func BenchmarkPut(b *testing.B) {
	for _, name := range []string{"plain", "identified"} {
		b.Run(name, func(b *testing.B) {
			s, value := startAlone(b, false), make([]byte, 100)
			var n atomic.Uint64
			b.SetParallelism(32)
			b.ReportAllocs()
			b.ResetTimer()
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					i := n.Add(1)
					req, _ := calls.KVApply.Request(rpc.Options{}, model.KVOp{Verb: model.KVSet, Key: fmt.Sprint("key/", i%10_000), Value: value, Flags: i})
					// A server gives no ID to what another has passed on.
					req.Forwarded = name == "plain"
					if _, err := s.Call(b.Context(), req); err != nil {
						b.Error(err)
					}
				}
			})
		})
	}
}
