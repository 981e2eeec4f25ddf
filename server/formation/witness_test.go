package formation

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

// witness is a register with conditional writes. A proposer may replace its own claim, and nobody else's.
type witness struct {
	name    string
	plan    string
	founder ServerID
	granted map[string]bool
	// lax grants every claim, as a store with no conditional writes would.
	lax bool
}

func (t witness) bars(id ServerID) bool { return !t.lax && t.plan != "" && t.founder != id }

func (w *world) askWitness(n *node, plan string) {
	if w.trace("%s claims for %s", n.cfg.ID, plan); n.claim != "" {
		w.fail("%s has two claims under way", n.cfg.ID)
	}
	n.claim = plan
}

// answerClaim lets n's claim reach the witness. If the reply is lost, the claim may stand though n takes it for refused.
func (w *world) answerClaim(n *node, lost bool) {
	plan, t := n.claim, &w.witness
	if n.claim = ""; plan == "" {
		return
	}
	granted := !t.bars(n.cfg.ID)
	if w.trace("the witness answers %s: %t", plan, granted); granted {
		if t.granted == nil {
			t.granted = map[string]bool{}
		}
		t.plan, t.founder, t.granted[plan] = plan, n.cfg.ID, true
	}
	w.step(n, func(m *Machine) { m.HandleClaim(plan, granted && !lost) })
}

// runStrangers puts groups of servers that never see each other through the usual faults, and returns their clusters.
func runStrangers(seed uint64, lax bool) ([]string, error) {
	rng, w := rand.New(rand.NewPCG(seed, 1)), newWorld()
	w.witness = witness{name: "bucket", lax: lax}
	expect := 1 + rng.IntN(3)
	groups := make([][]*node, 2+rng.IntN(2))
	for g := range groups {
		for range expect + rng.IntN(2) {
			groups[g] = append(groups[g], w.add(Config{ID: ServerID(fmt.Sprintf("%c%d", 'a'+rng.IntN(26), len(w.nodes))), Expect: expect}))
		}
	}
	show := func(n *node, group []*node, barred bool) {
		v := View{Discovered: true, Barred: barred}
		for _, o := range group {
			v.Servers = append(v.Servers, o.server())
		}
		w.setView(n, v)
	}
	for range 20 + rng.IntN(400) {
		group := groups[rng.IntN(len(groups))]
		switch n, roll := group[rng.IntN(len(group))], rng.IntN(100); {
		case roll < 45 && len(w.network) > 0:
			if p := w.take(rng.IntN(len(w.network))); rng.IntN(10) > 0 {
				w.deliver(p)
			}
		case roll < 65:
			w.step(n, (*Machine).Tick)
		case roll < 78:
			// What a server has heard of the witness may be out of date.
			show(n, group[rng.IntN(2)*rng.IntN(len(group)):], rng.IntN(4) == 0)
		case roll < 90:
			w.answerClaim(n, rng.IntN(5) == 0)
		case roll < 92:
			n.machine = nil
		case roll < 94:
			n.crashAt = crashPoint(1 + rng.IntN(2))
		case n.machine == nil:
			w.start(n)
		}
	}
	s := schedule{world: w}
	for round := range 300 {
		for _, group := range groups {
			for _, n := range group {
				if n.crashAt = never; n.machine == nil {
					w.start(n)
				}
				if show(n, group, w.witness.bars(n.cfg.ID)); !n.machine.Idle() {
					w.step(n, (*Machine).Tick)
				}
				w.answerClaim(n, false)
			}
		}
		for len(w.network) > 0 {
			w.deliver(w.take(0))
		}
		// A claim runs out unless a cluster keeps it up. That takes far longer than a plan does.
		if round%50 == 49 && !slices.Contains(s.clusters(), w.witness.plan) {
			w.witness.plan = ""
		}
		if len(s.clusters()) > 0 && round%50 == 20 {
			break
		}
	}
	if found := s.clusters(); len(found) == 1 && found[0] != w.witness.plan {
		return found, errors.Join(w.breach, fmt.Errorf("the cluster is %s, and the witness names %s", found[0], w.witness.plan))
	}
	return s.clusters(), w.breach
}

func TestGroupsThatNeverMeetFoundOneCluster(t *testing.T) {
	for seed := range *seeds / 4 {
		if clusters, err := runStrangers(seed, false); err != nil || len(clusters) != 1 {
			t.Fatalf("seed %d: clusters %v, %v", seed, clusters, err)
		}
	}
	if clusters, _ := runStrangers(0, true); len(clusters) < 2 {
		t.Errorf("a witness that grants every claim still gave only %v", clusters)
	}
}
