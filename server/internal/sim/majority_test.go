//go:build unix

package sim

import (
	"context"
	"slices"
	"time"
)

// Other episodes mend every fault before the cluster must work again, and a server that returns can end a deadlock
// among the rest. These ask a bare majority to do without it.

// expectWrites fails the run unless a write is acknowledged before long. A restarted server may hold out for 10 s,
// and raft's timers on a slow clock may take several rounds.
func (w *world) expectWrites() {
	for began := time.Now(); !w.history.wroteBetween(began.Add(time.Second), time.Now()); time.Sleep(time.Second) {
		if time.Since(began) > 45*time.Second {
			if w.majorityRuns() {
				w.fail("a healthy majority takes no writes")
			}
			return
		}
	}
}

// majorityRuns is false if, say, one of a bare majority is mending itself, and its old raft ID still counts as a voter.
func (w *world) majorityRuns() bool {
	running := map[string][]string{}
	for _, h := range w.hosts {
		if p := h.running(); p != nil {
			running[p.replica.ID()] = p.replica.Voters()
		}
	}
	for _, voters := range running {
		absent := slices.DeleteFunc(slices.Clone(voters), func(id string) bool { return running[id] != nil })
		if 2*len(absent) >= len(voters) {
			return false
		}
	}
	return true
}

// bareMajority loses a minority for good, in the midst of hand-overs and mishaps.
func (w *world) bareMajority(context.Context) {
	revive := func() {}
	handOver := func() func() { return w.handOver(w.target()) }
	w.turmoil(handOver, handOver, func() func() {
		revive = all(w.minority(w.target()), pick(w.plan, w.crash, func(h *host) func() { return w.losePower(h) }))
		return func() {}
	})
	w.expectWrites()
	revive()
}

// lostHandOver lets a successor lose its election to another, who leads only for a moment. That takes five servers.
func (w *world) lostHandOver(ctx context.Context) {
	first, loser, _ := w.cast()
	p := first.process.Load()
	heal := w.cut([]*host{loser}, w.others(first, loser), true)
	w.tell("%s hands over to %s", first.name, loser.name)
	w.wg.Go(func() { _ = p.replica.HandOverTo(ctx, loser.process.Load().replica.ID()) })
	w.wait(0, 300*time.Millisecond)
	restart := w.crash(first)
	w.wait(500*time.Millisecond, time.Second)
	heal()
	w.wait(0, time.Second)
	// With a log as long as any, it would win the next election itself.
	heal = w.isolate(loser)
	w.wait(0, 500*time.Millisecond)
	winner, _, _ := w.cast()
	if len(w.hosts) < 5 {
		restart()
	}
	revive := w.losePower(winner)
	heal()
	w.expectWrites()
	revive()
	restart()
}
