//go:build unix

package sim

import (
	"context"
	"fmt"
	"time"

	"example.com/muster/internal/datadir"
)

func snapshotOften(w *world) {
	calm(w)
	w.tuning.SnapshotThreshold, w.tuning.TrailingLogs = 16, 4
}

// rottenLeader leaves the leader unable to send the snapshot that a bare majority needs. That takes five servers.
func (w *world) rottenLeader(context.Context) {
	leader, behind, sound := w.cast()
	restart := w.crash(behind)
	time.Sleep(6 * time.Second)
	revive := all(w.others(leader, behind, sound), w.crash)
	leader.volume.harm("/data/raft/snapshots", "state.bin", false, w.flip)
	restart()
	time.Sleep(20 * time.Second)
	if !w.history.wroteBetween(time.Now().Add(-5*time.Second), time.Now()) {
		w.fail("writes did not resume")
	}
	revive()
}

// rotInTransit rots the leader's snapshots between its opening one and sending it.
func (w *world) rotInTransit(context.Context) {
	leader, behind, _ := w.cast()
	id, restart := behind.process.Load().replica.ID(), w.crash(behind)
	time.Sleep(6 * time.Second)
	restart()
	// Its first entries are followed by the snapshot, which waits for the leader to compare its state with the others'.
	for began := time.Now(); time.Since(began) < 2*time.Second; time.Sleep(time.Millisecond) {
		if p := behind.running(); p != nil && p.replica.Leader() != "" {
			break
		}
	}
	w.wait(0, 6*w.latency)
	w.tell("the snapshots of %s rot", leader.name)
	leader.volume.harm("/data/raft/snapshots", "state.bin", false, w.flip)
	time.Sleep(10 * time.Second)
	if p := behind.running(); p == nil || p.replica.ID() != id {
		w.fail("the rot has spread to %s", behind.name)
	}
	w.crash(leader)()
}

// emptiedFile empties the last log file of a follower which, with the leader, is all that holds the latest writes.
func (w *world) emptiedFile(context.Context) {
	// In format 1, which a new cluster has for a moment, an empty file may be one that release 0.1.0 made.
	w.await(10*time.Second, func() error {
		for _, h := range w.hosts {
			if datadir.On(mount{h.volume, h.process.Load()}, "/data").Format() < 2 {
				return fmt.Errorf("the data of %s is in format 1", h.name)
			}
		}
		return nil
	})
	leader, b, c := w.cast()
	revive := all(w.minority(c, leader, b), w.crash)
	w.wait(100*time.Millisecond, 2*time.Second)
	back, restart := w.crash(leader), w.crash(b)
	w.tell("the last log file of %s is emptied", b.name)
	b.volume.emptyLast("/data/raft/wal", ".wal")
	restart()
	revive()
	w.wait(3*time.Second, 7*time.Second)
	back()
}
