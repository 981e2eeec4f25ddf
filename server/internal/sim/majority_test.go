//go:build unix

package sim

import (
	"context"
	"slices"
	"testing"
	"time"

	"example.com/muster/internal/rpc"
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

// majorityRuns counts the voters that the longest log names. It is false if, say, one of a bare majority is mending itself,
// and its old raft ID still counts.
func (w *world) majorityRuns() bool {
	var running, voters []string
	var longest uint64
	for _, h := range w.hosts {
		if p := h.running(); p != nil && p.replica.Raft() != nil {
			if running = append(running, p.replica.ID()); p.replica.Raft().LastIndex() > longest {
				longest, voters = p.replica.Raft().LastIndex(), p.replica.Voters()
			}
		}
	}
	absent := slices.DeleteFunc(slices.Clone(voters), func(id string) bool { return slices.Contains(running, id) })
	return 2*len(absent) < len(voters)
}

// bareMajority loses a minority for good, in the midst of hand-overs, removals and mishaps.
func (w *world) bareMajority(context.Context) {
	revive := func() {}
	handOver := func() func() { return w.handOver(w.target()) }
	w.turmoil(handOver, pick(w.plan, handOver, w.removePeer), func() func() {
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

// missedPromotion leaves the longest log to a server that another of a bare majority does not know as a voter. That takes five servers.
func (w *world) missedPromotion(ctx context.Context) {
	leader, promoted, unaware := w.cast()
	r, id := leader.process.Load().replica, promoted.process.Load().replica.ID()
	heal := w.isolate(promoted)
	w.tell("remove %s from raft: %v", promoted.name, r.Remove(ctx, id))
	w.wait(100*time.Millisecond, 300*time.Millisecond)
	restart := w.crash(unaware)
	heal()
	for began := time.Now(); !slices.Contains(r.Voters(), id) && time.Since(began) < 10*time.Second; {
		time.Sleep(100 * time.Millisecond)
	}
	gone := w.minority(leader, promoted, unaware)
	lagging := all(w.others(append(gone, promoted, unaware)...), w.crash)
	w.wait(300*time.Millisecond, time.Second)
	revive := all(gone, w.crash)
	restart()
	lagging()
	w.expectWrites()
	revive()
}

// deathInMidSnapshot takes the leader's power while a follower that the rest need is receiving a snapshot.
func (w *world) deathInMidSnapshot(context.Context) {
	leader, behind, _ := w.cast()
	restart := w.crash(behind)
	time.Sleep(4 * time.Second)
	restart()
	for began := time.Now(); !behind.volume.has("/data/raft/snapshots", ".tmp") && time.Since(began) < time.Second; {
		time.Sleep(time.Millisecond)
	}
	revive := w.losePower(w.minority(leader, behind)...)
	w.expectWrites()
	revive()
}

// The removed server would hold the longest log and have no vote in it, so that it and the dead one could not elect anybody.
func TestNoServerIsRemovedJustAfterAnotherHasDied(t *testing.T) {
	remove := func(w *world, ctx context.Context) {
		leader, dead, other := w.cast()
		restart := w.losePower(dead)
		if err := leader.process.Load().replica.Remove(ctx, other.process.Load().replica.ID()); !rpc.Is(err, rpc.Conflict) {
			w.fail("the removal ended with %v", err)
		}
		revive := w.crash(leader)
		restart()
		w.expectWrites()
		revive()
	}
	if _, err := (schedule{seed: 1, servers: 3, episodes: []episode{remove}, prepare: calm}).run(t); err != nil {
		t.Error(err)
	}
}
