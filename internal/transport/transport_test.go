package transport

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"reflect"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/rpc"
	"example.com/muster/internal/tlsconf"
)

type rig struct {
	listener *Listener
	pool     *Pool
	dialer   *Dialer
	target   Target
	// cluster is the server's.
	cluster atomic.Pointer[string]
}

func newRig(t *testing.T, handle rpc.CallerFunc) *rig {
	plain, _ := tlsconf.New(tlsconf.Options{})
	l, err := Listen(netip.MustParseAddrPort("127.0.0.1:0"))
	if err != nil {
		t.Fatal(err)
	}
	r := &rig{listener: l, target: Target{Addr: netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), l.Port()), RaftID: "s1"}}
	r.cluster.Store(new("a"))
	l.Serve(ListenOptions{
		TLS: plain, RPC: handle, HandshakeTimeout: time.Minute, MaxRequest: 1 << 16, Logger: hclog.NewNullLogger(),
		Self: func() Identity { return Identity{Datacenter: "dc1", Cluster: *r.cluster.Load(), RaftID: "s1"} }, OnTLSFailure: func(netip.Addr, error) {},
	})
	r.dialer = &Dialer{TLS: plain, MaxResponse: 1 << 17, Self: func() Identity { return Identity{Datacenter: "dc1", Cluster: "a"} }}
	r.pool = NewPool(r.dialer)
	t.Cleanup(func() {
		r.pool.Close()
		l.Close(0)
	})
	return r
}

func echo(_ context.Context, req *rpc.Request) (*rpc.Response, error) {
	switch req.Method {
	case "fail":
		return nil, rpc.Errorf(rpc.Denied, "no")
	case "panic":
		panic("bug")
	case "grow":
		return &rpc.Response{Body: make([]byte, 1<<18)}, nil
	}
	return &rpc.Response{Body: req.Body}, nil
}

func TestConcurrentCallsGetTheirOwnAnswers(t *testing.T) {
	r := newRig(t, echo)
	var wg sync.WaitGroup
	for g := range 32 {
		wg.Go(func() {
			for i := range 100 {
				body := fmt.Appendf(nil, "%d/%d", g, i)
				if resp, err := r.pool.Call(t.Context(), r.target, &rpc.Request{Body: body}); err != nil || !bytes.Equal(resp.Body, body) {
					t.Errorf("%s: %v, %v", body, resp, err)
					return
				}
			}
		})
	}
	wg.Wait()
}

func TestOneBadCallHarmsNoOther(t *testing.T) {
	r := newRig(t, echo)
	for _, tc := range []struct {
		req  rpc.Request
		want rpc.Code
	}{
		{rpc.Request{Method: "fail"}, rpc.Denied}, {rpc.Request{Method: "panic"}, rpc.Internal},
		{rpc.Request{Method: "grow"}, rpc.TooLarge}, {rpc.Request{Body: make([]byte, 1<<20)}, rpc.TooLarge},
	} {
		if _, err := r.pool.Call(t.Context(), r.target, &tc.req); !rpc.Is(err, tc.want) {
			t.Errorf("%q: got %v", tc.req.Method, err)
		}
		if _, err := r.pool.Call(t.Context(), r.target, &rpc.Request{}); err != nil {
			t.Errorf("after %q: %v", tc.req.Method, err)
		}
	}
}

func TestACallerThatGoesFreesItsBlockedRead(t *testing.T) {
	began, freed := make(chan struct{}), make(chan struct{})
	r := newRig(t, func(ctx context.Context, _ *rpc.Request) (*rpc.Response, error) {
		close(began)
		<-ctx.Done()
		close(freed)
		return nil, ctx.Err()
	})
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		<-began
		cancel()
	}()
	if _, err := r.pool.Call(ctx, r.target, &rpc.Request{Options: rpc.Options{MinIndex: 1}}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	<-freed
}

func TestAStoppingServerFinishesWritesAndSendsWatchersElsewhere(t *testing.T) {
	began, finish := make(chan struct{}, 2), make(chan struct{})
	r := newRig(t, func(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
		if began <- struct{}{}; req.Write {
			<-finish
			return &rpc.Response{}, ctx.Err()
		}
		<-ctx.Done()
		return nil, context.Cause(ctx)
	})
	start := func(req *rpc.Request) <-chan error {
		result := make(chan error, 1)
		go func() {
			_, err := r.pool.Call(t.Context(), r.target, req)
			result <- err
		}()
		<-began
		return result
	}
	write, watch, closed := start(&rpc.Request{Write: true}), start(&rpc.Request{Options: rpc.Options{MinIndex: 1}}), make(chan struct{})
	go func() {
		r.listener.Close(time.Hour)
		close(closed)
	}()
	if err := <-watch; !rpc.Is(err, rpc.Unreachable) {
		t.Errorf("the watcher got %v", err)
	}
	if close(finish); <-write != nil {
		t.Error("the write was cut off")
	}
	<-closed
	if _, err := r.pool.Call(t.Context(), r.target, &rpc.Request{Write: true}); !rpc.Is(err, rpc.Unreachable) {
		t.Errorf("a later write got %v, which does not allow a retry", err)
	}
}

func TestASilentServerIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, far) }()
		began := time.Now()
		_, err := newConn(near, netip.AddrPort{}, 0).call(t.Context(), &rpc.Request{Write: true})
		if took := time.Since(began); !rpc.Is(err, rpc.Interrupted) || took != (busyTicks+pongTicks)*tick {
			t.Errorf("%v after %s", err, took)
		}
	})
}

func TestTheHandshakeTurnsAwayTheWrongPeer(t *testing.T) {
	r := newRig(t, echo)
	if err := r.dialer.Probe(t.Context(), Target{Addr: r.target.Addr, RaftID: "s2"}); !errors.Is(err, ErrWrongServer) {
		t.Errorf("another raft ID: %v", err)
	}
	if _, err := r.dialer.Raft(t.Context(), r.target); err == nil {
		t.Error("a client opened a raft stream")
	}
	r.dialer.Self = func() Identity { return Identity{Datacenter: "dc1", Cluster: "b"} }
	if err := r.dialer.Probe(t.Context(), r.target); !errors.Is(err, ErrWrongServer) {
		t.Errorf("another cluster: %v", err)
	}
	self := Identity{Datacenter: "dc1"}
	if v := judge(offer{Version: Version + 3, MinVersion: Version, From: self}, self, rpc.Origin{}); v != (verdict{Version: Version, Capability: capability.Current}) {
		t.Errorf("a later release that can still speak this one: %+v", v)
	}
	if v := judge(offer{Version: Version + 3, MinVersion: Version + 1, From: self}, self, rpc.Origin{}); v.Refusal == "" {
		t.Error("a release with no version in common was accepted")
	}
}

func TestAConnectionEndsWhenItsServerFoundsAnotherCluster(t *testing.T) {
	r := newRig(t, echo)
	r.cluster.Store(new(""))
	if _, err := r.pool.Call(t.Context(), r.target, &rpc.Request{}); err != nil {
		t.Fatal(err)
	}
	r.cluster.Store(new("b"))
	for range 3 {
		if _, err := r.pool.Call(t.Context(), r.target, &rpc.Request{Write: true}); !rpc.Is(err, rpc.Unreachable) {
			t.Fatalf("a write for cluster a got %v", err)
		}
	}
}

func FuzzFrames(f *testing.F) {
	request := appendRequest(nil, &rpc.Request{Method: "KV.Get", Write: true, Have: rpc.Digest{1}, ID: rpc.WriteID{Nonce: [16]byte{3}, After: 4}, Resent: true, Body: []byte("body"),
		Options: rpc.Options{Datacenter: "dc2", Token: "t", Consistency: rpc.Stale, MinIndex: 9, MaxWait: time.Minute, MaxStale: -1}})
	f.Add(request)
	f.Add(appendResponse(nil, &rpc.Response{Meta: rpc.Meta{Index: 7, KnownLeader: true, Digest: rpc.Digest{2}}, Leader: "s1", Mark: 5, Body: []byte("body")}))
	f.Add([]byte(greeting + "\x00\x01\x80"))
	f.Fuzz(func(t *testing.T, data []byte) {
		_ = readHandshake(bytes.NewReader(data), new(offer))
		if fr, err := readFrame(bufio.NewReader(bytes.NewReader(data)), 1024); err == nil && len(fr.payload) > len(data) {
			t.Fatal("a frame is longer than its input")
		}
		if req, _, err := parseRequest(data); err == nil {
			if again, _, err := parseRequest(append(appendRequest(nil, req), req.Body...)); err != nil || !reflect.DeepEqual(req, again) {
				t.Fatalf("%+v became %+v, %v", req, again, err)
			}
		}
		if resp, err := parseResponse(frame{kind: kindResponse, payload: data}); err == nil {
			if again, err := parseResponse(frame{kind: kindResponse, payload: append(appendResponse(nil, resp), resp.Body...)}); err != nil || !reflect.DeepEqual(resp, again) {
				t.Fatalf("%+v became %+v, %v", resp, again, err)
			}
		}
	})
}
