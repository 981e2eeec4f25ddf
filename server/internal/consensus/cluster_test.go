package consensus

import (
	"context"
	"errors"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"example.com/muster/internal/datadir"
	"example.com/muster/internal/disk"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/internal/raftstore"
	"example.com/muster/server/state"
)

// world is three nodes on pipes, for use under synctest.
type world struct {
	mu    sync.Mutex
	nodes map[string]*Node
	conns map[string][]net.Conn
	cut   map[string]bool
	// mute is a node that can be dialled and cannot dial. deaf is one that reads only the start of what it is sent.
	mute, deaf string
}

type peers struct {
	*world
	self string
}

func (p peers) DialRaft(_ context.Context, id string) (net.Conn, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cut[id] || p.cut[p.self] || p.self == p.mute {
		return nil, errors.New("no route")
	}
	near, far := net.Pipe()
	p.conns[id], p.conns[p.self] = append(p.conns[id], near), append(p.conns[p.self], near)
	if id == p.deaf {
		go func() { _, _ = far.Read(make([]byte, 1<<10)) }()
	} else {
		go p.nodes[id].Accept(far, p.self)
	}
	return near, nil
}

func (peers) Refuses(context.Context, string) bool { return false }
func (peers) Caller(string) rpc.Caller {
	return rpc.CallerFunc(func(context.Context, *rpc.Request) (*rpc.Response, error) { return nil, errors.New("no route") })
}

func (peers) Changed() <-chan struct{} { return nil }

func (w *world) isolate(n *Node, cut bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.cut[n.id] = cut
	for _, conn := range w.conns[n.id] {
		_ = conn.Close()
	}
}

func newWorld(t *testing.T) (w *world, leader *Node, followers []*Node) {
	w = &world{nodes: map[string]*Node{}, conns: map[string][]net.Conn{}, cut: map[string]bool{}}
	var voters []raft.Server
	for range 3 {
		store, err := raftstore.Open(datadir.Memory(), raftstore.Limits{}, hclog.NewNullLogger())
		if err != nil {
			t.Fatal(err)
		}
		w.nodes[string(store.ID)] = New(Options{
			Store: store, FSM: state.New(), Peers: peers{w, string(store.ID)}, Logger: hclog.NewNullLogger(),
			Disk: disk.NewWatch(nil), Changed: new(notify.Signal), Audit: func(string) bool { return true }, Mends: func(string) bool { return true },
			Tuning: Tuning{Multiplier: 1, Adaptive: true, SnapshotThreshold: 1000, SnapshotInterval: time.Hour, TrailingLogs: 1000},
			Lead:   func(ctx context.Context) { <-ctx.Done() },
		})
		voters = append(voters, raft.Server{ID: store.ID, Address: raft.ServerAddress(store.ID)})
	}
	for _, n := range w.nodes {
		if err := n.Start(voters); err != nil {
			t.Fatal(err)
		}
	}
	t.Cleanup(func() {
		for _, n := range w.nodes {
			_ = n.Close()
		}
		// Raft leaves a few timers behind.
		time.Sleep(time.Minute)
	})
	time.Sleep(20 * time.Second)
	for _, n := range w.nodes {
		if n.Leading() {
			leader = n
		} else {
			followers = append(followers, n)
		}
	}
	if leader == nil {
		t.Fatal("there is no leader")
	}
	return w, leader, followers
}

func TestALeaderThatIsCutOffServesReadsOnlyWhileItsLeaseLasts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, leader, _ := newWorld(t)
		if err := leader.Confirm(t.Context(), true); err != nil {
			t.Fatal(err)
		}
		w.isolate(leader, true)
		time.Sleep(leaseTime / 2)
		if err := leader.Confirm(t.Context(), false); err != nil {
			t.Errorf("within the lease: %v", err)
		}
		time.Sleep(leaseTime/2 + time.Millisecond)
		if err := leader.Confirm(t.Context(), false); !rpc.Is(err, rpc.NoLeader) {
			t.Errorf("after the lease: %v", err)
		}
	})
}

func TestAFailedHandOverLeavesALeaderThatTakesWritesAndHasNoLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, leader, followers := newWorld(t)
		w.isolate(followers[0], true)
		// Each attempt must end by itself, and leave nothing that blocks the next.
		for range 3 {
			if leader.HandOver(followers[0].id) == nil {
				t.Fatal("a server that is cut off took over")
			}
			time.Sleep(5 * time.Second)
			if err := leader.Raft().Barrier(0).Error(); err != nil {
				t.Fatalf("a write afterwards: %v", err)
			}
		}
		if err := leader.Confirm(t.Context(), false); err != nil {
			t.Fatal(err)
		}
		w.isolate(leader, true)
		time.Sleep(time.Millisecond)
		if leader.Confirm(t.Context(), false) == nil {
			t.Error("the lease is still trusted")
		}
	})
}

func TestAFollowerCatchesUpAtOnceAfterALongAbsence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, leader, followers := newWorld(t)
		w.isolate(followers[0], true)
		if err := leader.Raft().Barrier(0).Error(); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Minute)
		w.isolate(followers[0], false)
		time.Sleep(3 * redialPause)
		if got, want := followers[0].opts.Store.End(), leader.opts.Store.End(); got != want {
			t.Errorf("it is at %v, and the leader at %v", got, want)
		}
	})
}

func TestARestartedServerOutlastsTheLeaseThatItMayHaveBacked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, leader, followers := newWorld(t)
		_ = followers[0].Close()
		began, restarted := time.Now(), New(followers[0].opts)
		defer restarted.Close()
		if err := restarted.Start(nil); err != nil {
			t.Fatal(err)
		}
		near, far := net.Pipe()
		go restarted.Accept(far, leader.id)
		var wg sync.WaitGroup
		for name, connect := range map[string]func() (net.Conn, error){
			"reads": func() (net.Conn, error) {
				_, err := near.Write([]byte{0})
				return near, err
			},
			"dials": func() (net.Conn, error) { return restarted.streams.Dial(raft.ServerAddress(leader.id), 0) },
		} {
			wg.Go(func() {
				if _, err := connect(); err != nil || time.Since(began) < leaseWait {
					t.Errorf("it %s after %v (%v)", name, time.Since(began), err)
				}
			})
		}
		wg.Wait()
	})
}

func TestAHandOverNeedsNoTimerAfterConnectionsHaveDied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, leader, followers := newWorld(t)
		// Having led, a server keeps idle connections to the others.
		for _, next := range []*Node{followers[0], leader, followers[0]} {
			for _, n := range w.nodes {
				w.isolate(n, false)
			}
			time.Sleep(time.Second)
			for _, n := range w.nodes {
				if n.Leading() {
					_ = n.HandOver(next.id)
					break
				}
			}
			if time.Sleep(redialPause); !next.Leading() {
				t.Fatal("the successor does not lead")
			}
		}
	})
}
