package formation

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

type memoryStore struct {
	mu    sync.Mutex
	state State
	err   error
}

func (s *memoryStore) Load() (State, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state, nil
}

func (s *memoryStore) Save(state State) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.state = state
	}
	return s.err
}

func (s *memoryStore) failWith(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err = err
}

// fleet is a set of Runners that call each other directly.
type fleet struct {
	runners map[ServerID]*Runner
	stores  map[ServerID]*memoryStore
	view    View
	latency time.Duration

	mu      sync.Mutex
	commits []Commit
}

func newFleet(t *testing.T, count, expect int) *fleet {
	f := &fleet{runners: map[ServerID]*Runner{}, stores: map[ServerID]*memoryStore{}, view: View{Discovered: true}}
	for i := range count {
		id := ServerID(fmt.Sprint("s", i))
		f.stores[id] = &memoryStore{}
		r, err := NewRunner(Options{
			Config: Config{ID: id, Name: "node-" + string(id), Expect: expect},
			Store:  f.stores[id], Sender: SenderFunc(f.pledge), Commit: f.commit,
		})
		if err != nil {
			t.Fatal(err)
		}
		f.runners[id] = r
		f.view.Servers = append(f.view.Servers, Server{ID: id, Name: "node-" + string(id), Expect: expect})
		go func() {
			if err := r.Run(t.Context()); err != nil {
				t.Error(err)
			}
		}()
	}
	return f
}

func (f *fleet) pledge(ctx context.Context, to ServerID, req Request) (Answer, error) {
	if f.latency > 0 {
		select {
		case <-time.After(f.latency):
		case <-ctx.Done():
			return Answer{}, ctx.Err()
		}
	}
	return f.runners[to].HandlePledge(req)
}

func (f *fleet) commit(plan Plan, founder bool) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.commits = append(f.commits, Commit{plan, founder})
	return nil
}

// meet shows every server to every other, and lets d of fake time pass.
func (f *fleet) meet(d time.Duration) {
	for _, r := range f.runners {
		r.SetView(f.view)
	}
	<-time.After(d)
	synctest.Wait()
}

func (f *fleet) wantOneCluster(t *testing.T) {
	t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.commits) != len(f.runners) {
		t.Fatalf("%d commits among %d servers", len(f.commits), len(f.runners))
	}
	founders := 0
	for _, c := range f.commits {
		if c.Founder {
			founders++
		}
	}
	if founders != 1 {
		t.Errorf("%d founders", founders)
	}
	for id, r := range f.runners {
		if s := r.Status(); s.Phase != PhaseFormed || s.ClusterID != f.commits[0].Plan.ID {
			t.Errorf("%s: %+v", id, s)
		}
	}
}

func TestRunnersFormWithoutWaitingForTheClock(t *testing.T) {
	for _, size := range [][2]int{{1, 1}, {3, 3}, {7, 3}} {
		synctest.Test(t, func(t *testing.T) {
			f := newFleet(t, size[0], size[1])
			f.meet(0)
			f.wantOneCluster(t)
			if !f.commits[len(f.commits)-1].Founder {
				t.Error("the founder started raft before another member")
			}
		})
	}
}

func TestRunnersFormOverASlowNetwork(t *testing.T) {
	for _, latency := range []time.Duration{30 * time.Millisecond, 300 * time.Millisecond, 2 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			f := newFleet(t, 5, 3)
			f.latency = latency
			f.meet(time.Second + 30*latency)
			f.wantOneCluster(t)
		})
	}
}

func TestRunnerIsSilentWhileItCannotSave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 3, 3)
		f.stores["s2"].failWith(errors.New("disk full"))
		f.meet(time.Minute)
		if s := f.runners["s2"].Status(); s.StoreError != "disk full" || s.ClusterID != "" {
			t.Errorf("the full server: %+v", s)
		}
		s := f.runners["s0"].Status()
		if s.Phase != PhasePledged || len(s.WaitingFor) != 1 || !strings.Contains(s.WaitingFor[0].Reason, "disk full") {
			t.Errorf("the proposer: %+v", s)
		}
		f.stores["s2"].failWith(nil)
		f.meet(time.Second)
		f.wantOneCluster(t)
	})
}

func TestForceLeftNameReleasesThePledge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 3, 3)
		f.stores["s2"].failWith(errors.New("dead"))
		f.meet(time.Second)
		f.view.Servers = f.view.Servers[:2]
		f.meet(time.Second)
		f.runners["s1"].ForceLeftName("node-s2")
		synctest.Wait()
		for _, id := range []ServerID{"s0", "s1"} {
			if s := f.runners[id].Status(); s.Phase != PhaseAwaitingQuorum {
				t.Errorf("%s: %+v", id, s)
			}
		}
	})
}

func TestAdoptionIsDurableAndRepeatedOnRestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, 1, 3)
		r := f.runners["s0"]
		for range 2 {
			if err := r.Adopt("one"); err != nil || len(f.commits) != 1 || f.commits[0].Plan.ID != "one" {
				t.Fatalf("Adopt: %v, commits %v", err, f.commits)
			}
		}
		if err := r.Adopt("two"); !errors.Is(err, ErrOtherCluster) {
			t.Errorf("a second cluster: %v", err)
		}

		failure := errors.New("raft is broken")
		opts := Options{Config: Config{ID: "s0"}, Store: f.stores["s0"], Commit: func(Plan, bool) error { return failure }}
		again, err := NewRunner(opts)
		if err != nil || again.Status().ClusterID != "one" {
			t.Fatalf("restart: %v", err)
		}
		if err := again.Run(t.Context()); !errors.Is(err, failure) {
			t.Errorf("Run: %v", err)
		}
		if err := again.Adopt("one"); !errors.Is(err, ErrStopped) {
			t.Errorf("after Run: %v", err)
		}
		opts.PinnedClusterID = "two"
		if _, err := NewRunner(opts); err == nil || !strings.Contains(err.Error(), "correct cluster_id") {
			t.Errorf("a different cluster_id: %v", err)
		}
	})
}

func TestBadCallsGetNoAnswerAndChangeNothing(t *testing.T) {
	members := []Member{{ID: "a"}, {ID: "b"}, {ID: "c"}}
	for name, spoil := range map[string]func(*Request){
		"another server":  func(r *Request) { r.To = "c" },
		"a stranger":      func(r *Request) { r.From = "x" },
		"no plan ID":      func(r *Request) { r.Plan.ID = "" },
		"repeated member": func(r *Request) { r.Plan.Members = []Member{{ID: "a"}, {ID: "b"}, {ID: "b"}} },
		"unknown kind":    func(r *Request) { r.Kind = "vote" },
		"nobody gone":     func(r *Request) { r.Kind = KindAbandon },
		"callee gone":     func(r *Request) { r.Kind, r.Gone = KindAbandon, []ServerID{"b"} },
	} {
		m, _ := NewMachine(Config{ID: "b", Expect: 3}, State{}, randomID)
		req := Request{Kind: KindPledge, From: "a", To: "b", Plan: Plan{ID: "p", Proposer: "a", Expect: 3, Members: members}}
		spoil(&req)
		if answer, err := m.HandlePledge(req); err == nil || m.Output().Persist != nil {
			t.Errorf("%s: %+v, %v", name, answer, err)
		}
	}
}
