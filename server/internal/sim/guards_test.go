//go:build unix

package sim

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/muster/internal/fault"
	"example.com/muster/server/internal/consensus"
	"example.com/muster/server/state"
)

func calm(w *world) { w.wildClocks, w.hosts[0].rate = false, 1 }

// Each variant must be caught within its seeds, and the same schedule must pass with the guard.
func TestBrokenVariantsAreCaught(t *testing.T) {
	const seeds = 400
	for name, c := range map[string]struct {
		without consensus.Guard
		episode episode
		prepare func(*world)
		mayLose bool
		servers int
		want    string
	}{
		"a snapshot may erase a longer log": {without: consensus.GuardSnapshot, episode: (*world).fullFollower, prepare: func(w *world) {
			w.tuning.SnapshotThreshold, w.tuning.TrailingLogs = 16, 0
		}},
		"committed entries may be overwritten": {without: consensus.GuardCommitted | consensus.GuardChecksum | consensus.GuardFork, episode: (*world).amnesia, mayLose: true, want: "differs", prepare: func(w *world) {
			// A snapshot would happen to put things right.
			calm(w)
			w.tuning.SnapshotThreshold, w.limits.Log = 1<<20, 1<<20
		}},
		"a restarted server votes for anybody": {without: consensus.GuardFloor, episode: (*world).oldVolume, prepare: calm},
		"a copy is trusted":                    {without: consensus.GuardCopy, episode: (*world).oldCopy, prepare: calm},
		"a restore is shown at once":           {without: consensus.GuardStaging, episode: (*world).restoreCutOff, prepare: calm, want: "not linearizable"},
		"a leader answers unconfirmed": {without: consensus.GuardLease, episode: (*world).deposed, want: "not linearizable", prepare: func(w *world) {
			w.wildClocks, w.hosts[0].rate = true, 0.2
		}},
		"a vote does not wait for the lease": {without: consensus.GuardVote, episode: (*world).backBeforeTheVote, want: "hold a lease at once", prepare: adaptive},
		"a candidate keeps its leader": {without: consensus.GuardCandidate, episode: (*world).lostHandOver, servers: 5, want: "takes no writes", prepare: func(w *world) {
			// The poll about a silent leader would happen to put things right.
			calm(w)
			w.tuning.Adaptive = false
		}},
		"an emptied file passes for a new one":   {without: consensus.GuardEmptied, episode: (*world).emptiedFile, prepare: calm},
		"a snapshot is sent unchecked":           {without: consensus.GuardTransit, episode: (*world).rotInTransit, prepare: snapshotOften, want: "rot has spread"},
		"a rotten leader counts only the others": {without: consensus.GuardRotVote, episode: (*world).rottenLeader, servers: 5, prepare: snapshotOften, want: "did not resume"},
		"a missed promotion costs a vote":        {without: consensus.GuardNewVoter, episode: (*world).missedPromotion, servers: 5, want: "takes no writes", prepare: calm},
		"a snapshot may take for ever": {without: consensus.GuardTransfer, episode: (*world).deathInMidSnapshot, want: "takes no writes", prepare: func(w *world) {
			snapshotOften(w)
			w.latency = 15 * time.Millisecond
		}},
		"a write has no deadline":            {without: consensus.GuardDeadline, episode: (*world).fullFollowers, want: "waited for"},
		"health needs no commit":             {without: consensus.GuardHealth, episode: (*world).fullFollowers, want: "health was green"},
		"a leader with a bad disk stays":     {without: consensus.GuardYield, episode: (*world).badLeader, prepare: calm, want: "did not resume"},
		"replicas are not compared":          {without: consensus.GuardChecksum, episode: (*world).memoryFault, want: "junk"},
		"a server mends itself from nothing": {without: consensus.GuardMajority, episode: (*world).damagedAlone, want: "no majority"},
		"an old founder adopts the others":   {without: consensus.GuardFork | consensus.GuardCommitted},
		"the log is not bounded in bytes": {without: consensus.GuardBytes, episode: func(*world, context.Context) { time.Sleep(time.Minute) }, want: "bytes", prepare: func(w *world) {
			w.tuning.SnapshotThreshold = 1 << 20
		}},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(seeds) {
				s := schedule{seed: seed, servers: max(c.servers, 3), founder: c.episode == nil, without: c.without, prepare: c.prepare, mayLose: c.mayLose}
				if c.episode != nil {
					s.episodes = []episode{c.episode}
				}
				if w, err := s.run(t); err != nil && strings.Contains(w.failures[0], c.want) {
					t.Logf("seed %d: %.120s", seed, w.failures[0])
					s.without = 0
					if _, err := s.run(t); err != nil {
						t.Errorf("with the guard: %v", err)
					}
					return
				}
			}
			t.Errorf("none of %d schedules noticed", seeds)
		})
	}
}

func TestADroppedSyncIsCaught(t *testing.T) {
	lying := func(w *world, ctx context.Context) {
		honest := all(w.hosts, func(h *host) func() { return w.badDisk(h, lyingSyncs) })
		time.Sleep(2 * time.Second)
		restart := w.losePower(w.hosts...)
		honest()
		restart()
	}
	if _, err := (schedule{seed: 1, servers: 3, episodes: []episode{lying}}).run(t); err == nil {
		t.Error("no loss was noticed")
	}
}

// The leader's state goes bad while a follower needs a snapshot. The one sound server must keep its data, and say so.
func TestABadStateDoesNotSpreadToAMajority(t *testing.T) {
	for _, witnessAway := range []bool{false, true} {
		var copied, overwritten, reported bool
		stalemate := func(w *world, ctx context.Context) {
			leader, b, c := w.cast()
			back := w.isolate(c)
			// The clients alone do not always write enough for it to need a snapshot.
			for range w.tuning.TrailingLogs {
				w.client(ctx, leader).put("")
			}
			time.Sleep(12 * time.Second)
			sound, returns := b.process.Load(), func() {}
			id := sound.replica.ID()
			if witnessAway {
				returns = w.isolate(b)
				time.Sleep(3 * time.Second)
			}
			w.corruptMemory(leader)
			w.client(ctx, leader).put("")
			_ = leader.process.Load().replica.Raft().Snapshot().Error()
			back()
			time.Sleep(10 * time.Second)
			returns()
			time.Sleep(10 * time.Second)
			junk := func(h *host) bool {
				e, _ := state.KVGet(h.process.Load().state.View(), junkKey)
				return e != nil
			}
			copied, overwritten = junk(c), junk(b) || sound.replica.ID() != id
			reported = slices.ContainsFunc(sound.replica.Troubles(), func(f fault.Fault) bool { return f.Code == fault.ReplicasDiffer })
			w.fail("this needs an operator, so the run ends here")
		}
		// Raft keeps enough log for the witness to return without a snapshot.
		prepare := func(w *world) {
			calm(w)
			w.tuning = consensus.Tuning{Multiplier: 1, SnapshotInterval: time.Hour, SnapshotThreshold: 1 << 20, TrailingLogs: 60}
			w.limits.Log = 1 << 20
		}
		_, _ = schedule{seed: 1, servers: 3, episodes: []episode{stalemate}, prepare: prepare}.run(t)
		if copied != witnessAway || overwritten || !reported {
			t.Errorf("with the witness away: %t; copied: %t, overwritten: %t, reported: %t", witnessAway, copied, overwritten, reported)
		}
	}
}
