package leader_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/serf/coordinate"

	"example.com/muster/internal/model"
	"example.com/muster/server/leader"
	"example.com/muster/server/servertest"
	"example.com/muster/server/state"
)

// reconcileRig runs a Reconciler on a log that takes a millisecond for each entry, however many are in flight.
type reconcileRig struct {
	*servertest.Server
	t       *testing.T
	wake    chan struct{}
	entries atomic.Int64
	broken  atomic.Bool

	mu      sync.Mutex
	members []leader.Member
}

func (r *reconcileRig) Append(ctx context.Context, entry []byte) (state.Outcome, error) {
	time.Sleep(time.Millisecond)
	if r.broken.Load() {
		return state.Outcome{}, errors.New("no quorum")
	}
	r.entries.Add(1)
	return r.Server.Append(ctx, entry)
}

func withReconciler(t *testing.T, test func(r *reconcileRig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &reconcileRig{Server: servertest.New(nil), t: t, wake: make(chan struct{}, 1)}
		loop := leader.Reconciler{Store: r.Store, Log: r, Datacenter: "dc1", Wake: r.wake, Logger: hclog.NewNullLogger(), Members: func() []leader.Member {
			r.mu.Lock()
			defer r.mu.Unlock()
			return slices.Clone(r.members)
		}}
		go func() { _ = loop.Run(t.Context()) }()
		synctest.Wait()
		test(r)
	})
}

func (r *reconcileRig) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *reconcileRig) gossip(members ...leader.Member) {
	r.mu.Lock()
	r.members = members
	r.mu.Unlock()
	r.wake <- struct{}{}
	r.pass(time.Millisecond)
}

func (r *reconcileRig) register(q model.RegisterRequest) {
	if _, err := state.CatalogRegister.Run(r.t.Context(), r.Server, q); err != nil {
		r.t.Fatal(err)
	}
}

// want compares the catalog with a list of name/ID/serfHealth/services.
func (r *reconcileRig) want(want string) {
	r.t.Helper()
	var rows []string
	v := r.Store.View()
	nodes, _ := state.Nodes(v, nil)
	for _, n := range nodes {
		row := n.Node + "/" + n.ID
		if c := state.CheckByID(v, n.Node, model.SerfCheckID); c != nil {
			row += "/" + c.Status
		}
		_, services, _ := state.NodeServices(v, n.Node)
		for _, s := range services {
			row += fmt.Sprintf("/%s:%d", s.ID, s.Port)
		}
		rows = append(rows, row)
	}
	if got := strings.Join(rows, " "); got != want {
		r.t.Fatalf("the catalog is %q, want %q", got, want)
	}
}

func gossipMember(name, id string, status leader.MemberStatus) leader.Member {
	return leader.Member{Name: name, ID: id, Address: "10.0.0.1", Status: status}
}

func TestReconcileFollowsGossip(t *testing.T) {
	withReconciler(t, func(r *reconcileRig) {
		r.register(model.RegisterRequest{Node: "external"})
		r.register(model.RegisterRequest{Node: "a", ID: "a1", NodeMeta: map[string]string{"rack": "7"}})
		server := leader.Member{Name: "s", ID: "s1", Server: true, RPCPort: 8300}
		r.gossip(server, gossipMember("a", "a1", leader.MemberAlive), gossipMember("unseen", "u1", leader.MemberFailed))
		r.want("a/a1/passing external/ s/s1/passing/consul:8300")
		if n := state.NodeByName(r.Store.View(), "a"); n.Meta["rack"] != "7" || n.Address != "10.0.0.1" || n.Datacenter != "dc1" {
			t.Errorf("a is %+v", n)
		}
		server.Server = false
		r.gossip(server, gossipMember("a", "a1", leader.MemberFailed))
		r.want("a/a1/critical external/ s/s1/passing")

		before := r.entries.Load()
		if r.pass(time.Hour); r.entries.Load() != before {
			t.Error("a pass wrote what was already right")
		}
		r.gossip(gossipMember("s", "s1", leader.MemberLeft), gossipMember("external", "e1", leader.MemberLeft))
		r.pass(0)
		r.want("external/")
		r.pass(time.Hour)
		r.want("external/")
	})
}

func TestReconcileWritesJoinsTogether(t *testing.T) {
	withReconciler(t, func(r *reconcileRig) {
		var members []leader.Member
		for i := range 100 {
			members = append(members, gossipMember(fmt.Sprint("n", i), fmt.Sprint("id", i), leader.MemberAlive))
		}
		r.gossip(members...)
		if nodes, _ := state.Nodes(r.Store.View(), nil); len(nodes) != 100 {
			t.Errorf("%d nodes are in the catalog after one round trip", len(nodes))
		}
	})
}

func TestReconcileReplacesAndRenames(t *testing.T) {
	withReconciler(t, func(r *reconcileRig) {
		r.gossip(gossipMember("a", "a1", leader.MemberAlive))
		r.gossip(gossipMember("a", "a2", leader.MemberAlive))
		r.want("a/a2/passing")
		r.gossip(gossipMember("a", "a2", leader.MemberFailed), gossipMember("b", "a2", leader.MemberAlive))
		r.want("b/a2/passing")

		before := r.entries.Load()
		r.gossip(gossipMember("clone", "a2", leader.MemberAlive), gossipMember("B", "b1", leader.MemberAlive), gossipMember("b", "a2", leader.MemberAlive))
		if r.pass(time.Hour); r.entries.Load() != before {
			t.Error("members that clash displaced the holder")
		}
	})
}

func TestReconcileWaitsForGossipToCatchUp(t *testing.T) {
	withReconciler(t, func(r *reconcileRig) {
		r.register(model.RegisterRequest{Node: "back", ID: "b1"})
		r.register(model.RegisterRequest{Node: "late-write", ID: "l1"})
		for _, name := range []string{"reaped", "unheard"} {
			r.register(model.RegisterRequest{Node: name, Check: &model.HealthCheck{CheckID: model.SerfCheckID, Status: model.HealthPassing}})
		}
		left := gossipMember("late-write", "l1", leader.MemberLeft)
		r.gossip(gossipMember("back", "b1", leader.MemberLeft), left)
		r.pass(10 * time.Second)
		r.want("back/b1 late-write/l1 reaped//passing unheard//passing")
		r.gossip(gossipMember("back", "b1", leader.MemberAlive), left, gossipMember("unheard", "u1", leader.MemberAlive))
		r.pass(21 * time.Second)
		r.want("back/b1/passing unheard/u1/passing")
	})
}

func TestReconcileRepairs(t *testing.T) {
	withReconciler(t, func(r *reconcileRig) {
		var empty bytes.Buffer
		if err := r.Store.View().Dump(&empty); err != nil {
			t.Fatal(err)
		}
		r.broken.Store(true)
		r.gossip(gossipMember("a", "a1", leader.MemberAlive))
		r.broken.Store(false)
		r.pass(2 * time.Second)
		r.want("a/a1/passing")

		if err := r.Store.Restore(io.NopCloser(&empty)); err != nil {
			t.Fatal(err)
		}
		r.pass(time.Millisecond)
		r.want("a/a1/passing")

		if _, err := state.CatalogDeregister.Run(r.t.Context(), r.Server, model.DeregisterRequest{Node: "a"}); err != nil {
			t.Fatal(err)
		}
		r.pass(61 * time.Second)
		r.want("a/a1/passing")
	})
}

func TestCoordinatesAreBatched(t *testing.T) {
	withReconciler(t, func(r *reconcileRig) {
		batcher := leader.NewCoordinates(r, hclog.NewNullLogger())
		go func() { _ = batcher.Run(r.t.Context()) }()
		for i := range 50 {
			r.register(model.RegisterRequest{Node: fmt.Sprint("n", i)})
		}
		for i := range 100 {
			batcher.Queue(&model.NodeCoordinate{Node: fmt.Sprint("n", i%50), Coord: &coordinate.Coordinate{Height: float64(i)}})
			r.pass(10 * time.Millisecond)
		}
		r.pass(5 * time.Second)
		all, _ := state.Coordinates(r.Store.View())
		if len(all) != 50 || all[0].Coord.Height != 50 || r.entries.Load() != 2 {
			t.Errorf("%d entries stored %d coordinates, the first being %+v", r.entries.Load(), len(all), all[0].Coord)
		}
	})
}
