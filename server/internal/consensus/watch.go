package consensus

import (
	"errors"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/disk"
	"example.com/muster/internal/notify"
)

// tick is the grain of the watch. Waits are counted in ticks, so that a pause of this process blames nobody.
const tick = disk.TickEvery

// Stuck returns for how long this leader has had work and finished none, or 0 if that is less than StuckAfter.
func (n *Node) Stuck() time.Duration {
	if d := time.Duration(n.stuck.Load()) * tick; d >= StuckAfter {
		return d
	}
	return 0
}

// watch notices what raft does not: a failing or stalled disk, a leader that commits nothing, and a stranded candidate.
func (n *Node) watch() {
	r := n.Raft()
	var lastCommit, lastBatches uint64
	for notify.Sleep(n.running, tick, nil) {
		term, commit, batches := r.CurrentTerm(), r.CommitIndex(), n.fsm.batches.Load()
		idle := n.futures.waiting.Load() == 0 && r.LastIndex() <= commit
		if !n.leads(term) || idle || commit != lastCommit || batches != lastBatches {
			n.stuck.Store(0)
		} else if ticks := n.stuck.Add(1); time.Duration(ticks)*tick >= abandonAfter && n.opts.Trial.Has(GuardDeadline) {
			n.futures.abandon(false)
		}
		lastCommit, lastBatches = commit, batches

		// A leader that has removed itself steps down in silence, and the others would wait out their timers.
		if n.won.Load() == term && r.State() == raft.Follower && n.abdicated.Load() != term && !slices.Contains(n.Voters(), n.id) {
			n.abdicate(n.Voters())
		}

		if n.stranded() {
			n.link.stranded.Ring()
		}

		switch report := n.opts.Disk.Report(); report.Condition {
		case disk.Failing:
			n.Halt(report.Err)
		case disk.Stalled:
			n.link.stalled.Ring()
			// Raft's own check for a majority is held up too.
			if n.leads(term) && !n.lease.covers(term, time.Now().Add(-2*n.timeout()), n.id, n.Voters) {
				n.giveUp(term)
			}
			if !n.leads(term) {
				n.futures.abandon(false)
			}
		}
	}
}

// compact snapshots the state when the log has grown by bytes. Raft's own rule counts entries.
func (n *Node) compact() {
	const retry = 5 * time.Second
	store := n.opts.Store
	for notify.Sleep(n.running, tick, nil) {
		// This waits for the state machine, so the watch cannot do it.
		n.fsm.confirm(n.Committed().Index)
		if !n.opts.Trial.Has(GuardBytes) {
			continue
		}
		var err error
		if store.SnapshotDue() {
			err = n.futures.await(n.Raft().Snapshot())
		}
		if err = errors.Join(err, store.Trim()); err != nil && !errors.Is(err, raft.ErrNothingNewToSnapshot) {
			notify.Sleep(n.running, retry, nil)
		}
	}
}
