package dispatch_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/capability"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/internal/db"
	"example.com/muster/server/servertest"
	"example.com/muster/server/state"
)

// The tests keep their whole world in the autopilot row: a value, and whether the token "guest" may read it.
var (
	getValue = rpc.NewRead[rpc.None, uint64]("Test.Get", capability.V1)
	setNames = rpc.NewWrite[[]string, rpc.None]("Test.Set", capability.V1)
	peerOnly = rpc.NewDirect[rpc.None, rpc.None]("Test.Peer", capability.V1)
)

type world struct {
	*servertest.Server
	computed atomic.Int64
}

func newWorld() *world {
	w := &world{Server: servertest.New(func(v *db.View, token string) (acl.Authorizer, error) {
		row := state.AutopilotConfig(v)
		return acl.Fixed(token == "root" || (row != nil && row.CleanupDeadServers)), nil
	})}
	dispatch.Read(w.Dispatcher, getValue, dispatch.Always[rpc.None](acl.Read(acl.Operator, "")), func(c *dispatch.Context, _ rpc.None) (uint64, uint64, error) {
		w.computed.Add(1)
		row := state.AutopilotConfig(c.View)
		return row.MaxTrailingLogs, row.ModifyIndex, nil
	})
	dispatch.Write(w.Dispatcher, setNames, dispatch.Open[[]string]("a test"), func(context.Context, *dispatch.Context, []string) (rpc.None, error) {
		return rpc.None{}, nil
	})
	dispatch.Peer(w.Dispatcher, peerOnly, func(context.Context, rpc.Origin, rpc.None) (rpc.None, error) { return rpc.None{}, nil })
	w.set(0, true)
	return w
}

func (w *world) set(value uint64, guests bool) {
	_, _ = state.AutopilotSet.Run(context.Background(), w, calls.AutopilotRequest{Config: model.AutopilotConfig{MaxTrailingLogs: value, CleanupDeadServers: guests}})
}

func (w *world) get(ctx context.Context, o rpc.Options) (uint64, rpc.Meta, error) {
	return getValue.Call(ctx, w, o, rpc.None{})
}

func TestKeptResultsEqualFreshOnes(t *testing.T) {
	rng, w := rand.New(rand.NewPCG(1, 1)), newWorld()
	value, guests := uint64(0), true
	for step := range 5000 {
		if rng.IntN(4) == 0 {
			value, guests = rng.Uint64N(3), rng.IntN(2) == 0
			w.set(value, guests)
		}
		token := []string{"root", "guest"}[rng.IntN(2)]
		got, _, err := w.get(t.Context(), rpc.Options{Token: token})
		if allowed := token == "root" || guests; allowed != (err == nil) || (allowed && got != value) {
			t.Fatalf("step %d, %s: got %d, %v; want %d, allowed %v", step, token, got, err, value, allowed)
		}
	}
	if n := w.computed.Load(); n > 2500 {
		t.Errorf("%d of 5000 reads were computed afresh", n)
	}
}

func TestAReadSeesEveryWriteAcknowledgedBeforeIt(t *testing.T) {
	w := newWorld()
	var acknowledged atomic.Uint64
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			for range 2000 {
				floor := acknowledged.Load()
				if got, _, err := w.get(t.Context(), rpc.Options{}); err != nil || got < floor {
					t.Errorf("read %d, %v after %d was acknowledged", got, err, floor)
					return
				}
			}
		})
	}
	for i := uint64(1); i <= 4000; i++ {
		w.set(i, true)
		acknowledged.Store(i)
	}
	wg.Wait()
}

func TestBlockedReads(t *testing.T) {
	for name, tc := range map[string]struct {
		event func(*world, context.CancelFunc)
		want  string
	}{
		"wake on a change":         {func(w *world, _ context.CancelFunc) { w.set(7, true) }, "7 <nil>"},
		"end on a revocation":      {func(w *world, _ context.CancelFunc) { w.set(0, false) }, "0 Permission denied"},
		"end with their caller":    {func(_ *world, cancel context.CancelFunc) { cancel() }, "0 context canceled"},
		"end at their own timeout": {func(*world, context.CancelFunc) { time.Sleep(time.Minute + 4*time.Second) }, "0 <nil>"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const watchers = 50
				w, results := newWorld(), make(chan string, watchers)
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				_, meta, _ := w.get(ctx, rpc.Options{})
				for range watchers {
					go func() {
						got, _, err := w.get(ctx, rpc.Options{MinIndex: meta.Index, MaxWait: time.Minute})
						results <- fmt.Sprint(got, " ", err)
					}()
				}
				synctest.Wait()
				w.set(0, true)
				if synctest.Wait(); len(results) > 0 {
					t.Fatal("a write that changed nothing woke a watcher")
				}
				tc.event(w, cancel)
				if synctest.Wait(); len(results) != watchers {
					t.Fatalf("%d of %d returned", len(results), watchers)
				}
				if got := <-results; !strings.HasPrefix(got, tc.want) || w.computed.Load() > 3 {
					t.Errorf("got %q after %d computations, want %q", got, w.computed.Load(), tc.want)
				}
			})
		})
	}
}

func TestCallsThatAreRefusedBeforeAnyHandler(t *testing.T) {
	w, remote := newWorld(), netip.MustParseAddr("127.0.0.9")
	const empty = "\x80"
	for name, tc := range map[string]struct {
		req  rpc.Request
		want rpc.Code
	}{
		"unknown method":           {rpc.Request{Method: "Test.Later"}, rpc.Unsupported},
		"a write posing as a read": {rpc.Request{Method: setNames.Name(), Body: []byte("\x90")}, rpc.Invalid},
		"malformed body":           {rpc.Request{Method: getValue.Name(), Body: []byte("\xc1")}, rpc.Invalid},
		"a client as a peer":       {rpc.Request{Method: peerOnly.Name(), Body: []byte(empty), From: rpc.Origin{Addr: remote}}, rpc.Denied},
		"no certificate":           {rpc.Request{Method: getValue.Name(), Body: []byte(empty), From: rpc.Origin{Addr: remote, Unverified: true}}, rpc.Denied},
		"too many values":          {rpc.Request{Method: setNames.Name(), Write: true, Body: []byte("\xdd\x00\x10\x00\x00" + strings.Repeat("\xa0", 1<<20))}, rpc.TooLarge},
	} {
		if _, err := w.Call(t.Context(), &tc.req); !rpc.Is(err, tc.want) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
