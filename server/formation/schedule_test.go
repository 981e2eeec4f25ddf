package formation

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

var (
	seeds    = flag.Uint64("seeds", 4000, "number of random schedules")
	onlySeed = flag.Uint64("seed", 0, "run and trace this schedule alone")
)

var errStuck = errors.New("no progress after the faults stopped")

// schedule is one seeded run: a spell of faults, then calm.
type schedule struct {
	*world
	rng    *rand.Rand
	expect int
	// complete means that every view names every server, so there must be one cluster.
	complete bool
	deaths   bool
	// sabotage runs after each event of the spell of faults.
	sabotage func(*schedule)
}

func newSchedule(seed uint64) *schedule {
	s := &schedule{world: newWorld(), rng: rand.New(rand.NewPCG(seed, 0))}
	s.expect = []int{1, 2, 3, 3, 3, 3, 5}[s.rng.IntN(7)]
	s.complete = s.chance(15)
	s.deaths = !s.complete && s.chance(50)
	for i := range s.expect + s.rng.IntN(5) {
		if i > 0 && s.chance(10) {
			s.newServer(0)
		} else {
			s.newServer(s.expect)
		}
	}
	if s.chance(10) {
		s.add(Config{ID: "pinned", Expect: 7, PinnedClusterID: "elsewhere"})
	}
	return s
}

func (s *schedule) chance(percent int) bool { return s.rng.IntN(100) < percent }

func (s *schedule) newServer(expect int) {
	s.add(Config{ID: ServerID(fmt.Sprintf("%c%d", 'a'+s.rng.IntN(26), len(s.nodes))), Expect: expect})
}

func (s *schedule) run() error {
	for _, n := range s.nodes {
		s.gossip(n, 60)
	}
	for range 20 + s.rng.IntN(500) {
		s.event()
		if s.sabotage != nil {
			s.sabotage(s)
		}
	}
	if s.breach != nil {
		return s.breach
	}
	s.trace("the faults stop")
	for range 400 {
		if s.calmRound(); s.breach != nil {
			return s.breach
		}
		if s.settled() {
			if s.complete && len(s.clusters()) != 1 {
				return fmt.Errorf("servers that all saw each other formed %v", s.clusters())
			}
			return nil
		}
	}
	return errStuck
}

func (s *schedule) event() {
	n := s.nodes[s.rng.IntN(len(s.nodes))]
	switch roll := s.rng.IntN(100); {
	case roll < 50 && len(s.network) > 0:
		i := s.rng.IntN(len(s.network))
		if s.chance(50) { // favour fresh packets, so that some plans get far
			i = len(s.network) - 1 - s.rng.IntN(min(4, len(s.network)))
		}
		switch {
		case s.chance(8):
			req := s.take(i).req
			s.step(s.node(req.From), func(m *Machine) { m.HandleFailure(req, errors.New("lost")) })
		case s.chance(15):
			s.deliver(s.network[i])
		default:
			s.deliver(s.take(i))
		}
	case roll < 75:
		s.step(n, (*Machine).Tick)
	case roll < 84:
		s.gossip(n, 30+s.rng.IntN(70))
	case roll < 85:
		n.machine = nil
	case roll < 87:
		n.crashAt = crashPoint(1 + s.rng.IntN(2))
	case roll < 93:
		if n.machine == nil && !n.gone {
			s.start(n)
		}
	case roll < 95:
		// A wiped server is a death and a birth. Those inside a plan are the hard ones.
		if s.deaths && !n.gone && n.disk.Plan != nil && len(s.nodes) < 10 {
			s.trace("%s is wiped", n.cfg.ID)
			n.machine, n.gone = nil, true
			s.newServer(n.cfg.Expect)
		}
	case roll < 99:
		if other := s.nodes[s.rng.IntN(len(s.nodes))]; other.gone {
			s.forceLeave(n, other.cfg.ID)
		} else if s.chance(50) {
			s.forceLeaveAllGone(n)
		}
	default:
		if leader := s.nodes[s.rng.IntN(len(s.nodes))]; s.canLead(leader) {
			s.step(n, func(m *Machine) { _ = m.Adopt(leader.disk.ClusterID) })
		}
	}
}

// gossip gives n a view with about percent of the servers, some dead or out of date.
func (s *schedule) gossip(n *node, percent int) {
	v := View{Discovered: s.chance(90)}
	for _, o := range s.nodes {
		if s.complete || s.chance(percent) && (!o.gone || s.chance(20)) {
			seen := o.server()
			if s.chance(50) {
				seen.ClusterID = ""
			}
			v.Servers = append(v.Servers, seen)
		}
	}
	s.setView(n, v)
}

func (s *schedule) forceLeaveAllGone(at *node) {
	for _, o := range s.nodes {
		if o.gone {
			s.forceLeave(at, o.cfg.ID)
		}
	}
}

// canLead is true if a majority of n's fellow founders run raft.
func (s *schedule) canLead(n *node) bool {
	if n.machine == nil || !n.started || n.disk.Plan == nil {
		return false
	}
	up := 0
	for _, m := range n.disk.Plan.Members {
		if o := s.node(m.ID); o.machine != nil && o.started && o.disk.ClusterID == n.disk.ClusterID {
			up++
		}
	}
	return up > len(n.disk.Plan.Members)/2
}

// calmRound is one tick of a healthy network with an attentive operator.
func (s *schedule) calmRound() {
	v := View{Discovered: true}
	var live []*node
	for _, n := range s.nodes {
		if n.crashAt = never; n.gone {
			continue
		}
		if n.machine == nil {
			s.start(n)
		}
		live, v.Servers = append(live, n), append(v.Servers, n.server())
	}
	for _, n := range live {
		s.setView(n, v)
		// One force-leave must be enough, at any member, so only some members hear of it.
		if s.chance(10) {
			s.forceLeaveAllGone(n)
		}
		// The runner stops its clock for an idle machine.
		if !n.machine.Idle() {
			s.step(n, (*Machine).Tick)
		}
	}
	for sent := 0; len(s.network) > 0; sent++ {
		if s.deliver(s.take(s.rng.IntN(len(s.network)))); sent > 10000 {
			s.fail("messages beget messages without end")
			return
		}
	}
	// Adoption is for late servers only: founders must get there by the protocol.
	for _, leader := range live {
		for _, n := range live {
			id := leader.disk.ClusterID
			if id != "" && n.disk.Plan == nil && (leader.disk.Plan == nil || !leader.disk.Plan.has(n.cfg.ID) || len(s.clusters()) > 1) {
				s.step(n, func(m *Machine) { _ = m.Adopt(id) })
			}
		}
	}
}

func (s *schedule) clusters() (ids []string) {
	for _, n := range s.nodes {
		if id := n.disk.ClusterID; id != "" && !n.gone && !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

func (s *schedule) settled() bool {
	return !slices.ContainsFunc(s.nodes, func(n *node) bool {
		if n.cfg.PinnedClusterID != "" && (n.disk.Plan != nil || n.disk.ClusterID != "") {
			s.fail("a pinned server took part")
		}
		return !n.gone && (!n.machine.Idle() || !n.started && n.cfg.PinnedClusterID == "")
	})
}

func TestRandomSchedules(t *testing.T) {
	first, last := uint64(1), *seeds
	if *onlySeed != 0 {
		first, last = *onlySeed, *onlySeed
	}
	var dead, forced, apart int
	for seed := first; seed <= last; seed++ {
		s := newSchedule(seed)
		if *onlySeed != 0 {
			s.trace = t.Logf
		}
		if err := errors.Join(s.run(), s.breach); err != nil {
			t.Fatalf("%v (trace it with -seed=%d)", err, seed)
		}
		for _, r := range s.plans {
			dead += min(len(r.no), 1)
			forced += min(len(r.forced), 1)
		}
		apart += min(len(s.clusters())-1, 1)
	}
	t.Logf("%d dead plans, %d with a force-leave, %d runs in which strangers formed apart", dead, forced, apart)
	if last-first >= 1000 && (dead < 100 || forced < 100) {
		t.Error("the schedules no longer reach the hard cases")
	}
}

// Each variant corrupts a real Machine's disk or messages from outside, in the
// way that a flawed design would behave.
func TestSchedulesCatchBrokenVariants(t *testing.T) {
	rewrite := func(s *schedule, n *node, state State) {
		view := n.view
		n.disk = state
		s.start(n)
		s.setView(n, view)
	}
	variants := map[string]func(*schedule){
		"pledges expire": func(s *schedule) {
			s.sabotage = func(s *schedule) {
				if n := s.nodes[s.rng.IntN(len(s.nodes))]; n.machine != nil && n.machine.pledged() && s.chance(10) {
					rewrite(s, n, State{Round: n.disk.Round + 1})
				}
			}
		},
		"a majority suffices": func(s *schedule) {
			s.sabotage = func(s *schedule) {
				for _, n := range s.nodes {
					if m := n.machine; m != nil && m.pledged() && len(m.heard)+1 > len(m.state.Plan.Members)/2 {
						plan := m.state.Plan
						for _, silent := range m.awaited() {
							s.step(n, func(m *Machine) { m.HandleAnswer(Answer{From: silent.ID, PlanID: plan.ID, Verdict: Yes}) })
						}
					}
				}
			}
		},
		"a no is forgotten": func(s *schedule) {
			s.tamper = func(n *node, before State, a *Answer) {
				if a.Verdict == No && before.Plan == nil {
					rewrite(s, n, before)
				}
			}
		},
		"a yes is sent before it is saved": func(s *schedule) {
			s.tamper = func(n *node, before State, a *Answer) {
				if a.Verdict == Yes && before.Plan == nil && s.chance(20) {
					rewrite(s, n, before)
				}
			}
		},
		"force-leave needs no promise": func(s *schedule) {
			s.sabotage = func(s *schedule) {
				for _, n := range s.nodes {
					// The others say that they have not committed yet, and stay free to.
					if p := n.disk.Plan; n.machine != nil && len(n.disk.Gone) > 0 &&
						!slices.ContainsFunc(n.machine.awaited(), func(m Member) bool { return s.plans[p.ID].joined[m.ID] }) {
						s.network = slices.DeleteFunc(s.network, func(p packet) bool { return p.req.Kind == KindAbandon })
						s.save(n, State{Round: n.disk.Round + 1})
						rewrite(s, n, n.disk)
					}
				}
			}
		},
	}
	for name, breakIt := range variants {
		t.Run(name, func(t *testing.T) {
			for seed := uint64(1); seed <= 50000; seed++ {
				s := newSchedule(seed)
				breakIt(s)
				if _ = s.run(); s.breach != nil && strings.Contains(s.breach.Error(), "committed") {
					t.Logf("caught by seed %d: %v", seed, s.breach)
					return
				}
			}
			t.Error("no schedule showed a breach of safety")
		})
	}
}
