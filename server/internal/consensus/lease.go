package consensus

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/notify"
	"example.com/muster/internal/rpc"
)

// leaseTime is how long a majority's answer lets the leader serve default reads. No follower
// helps to elect another leader sooner than leaseWait after it last heard from this one; vote.go has the proof.
const (
	leaseTime = 200 * time.Millisecond
	leaseWait = leaseTime + leaseTime/4
)

// ack says that a follower accepted a message of this term that was sent at this time. Raft's own
// check counts answers by when they arrive, which a leader that was suspended can be fooled by.
type ack struct {
	term uint64
	sent time.Time
}

type lease struct {
	mu   sync.Mutex
	acks map[raft.ServerID]ack
	// held is the latest time known to have had a majority's backing.
	held ack
	// waived is the last term in which a successor was told that it need not wait for the lease.
	waived  atomic.Uint64
	changed notify.Signal
}

func (l *lease) record(from raft.ServerID, a ack) {
	defer l.changed.Fire()
	l.mu.Lock()
	defer l.mu.Unlock()
	if a.sent.After(l.acks[from].sent) {
		l.acks[from] = a
	}
}

// answered reports whether a follower has accepted a message of this term that was sent after since.
func (l *lease) answered(from raft.ServerID, term uint64, since time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.acks[from].term == term && l.acks[from].sent.After(since)
}

// oldest returns how old a majority's backing may be, for a read that begins now.
func (l *lease) oldest(term uint64, strict bool, now time.Time, length time.Duration) time.Time {
	if strict || l.waived.Load() == term {
		return now
	}
	return now.Add(-length)
}

// covers reports whether a majority has backed this leader, in this term, at or after since.
func (l *lease) covers(term uint64, since time.Time, self string, voters func() []string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.held.term == term && !l.held.sent.Before(since) {
		return true
	}
	ids := voters()
	var times []time.Time
	for _, id := range ids {
		if id == self {
			times = append(times, time.Now())
		} else if a := l.acks[raft.ServerID(id)]; a.term == term {
			times = append(times, a.sent)
		}
	}
	majority := len(ids)/2 + 1
	if len(times) < majority {
		return false
	}
	slices.SortFunc(times, func(a, b time.Time) int { return b.Compare(a) })
	l.held = ack{term, times[majority-1]}
	return !l.held.sent.Before(since)
}

// Confirm checks that no other leader can have acknowledged a write before this call began.
// Unless strict, it trusts that clocks run at about the same rate, and usually sends nothing.
func (n *Node) Confirm(ctx context.Context, strict bool) error {
	term := n.term.Load()
	if !n.Leading() {
		return rpc.ErrNoLeader
	}
	since := n.lease.oldest(term, strict, time.Now(), n.span(leaseTime))
	if !n.opts.Trial.Has(GuardLease) || n.lease.covers(term, since, n.id, n.Voters) {
		return nil
	}
	n.verify.Ring()
	limit := time.NewTimer(2 * n.timeout())
	defer limit.Stop()
	for {
		acked, changed := n.lease.changed.C(), n.opts.Changed.C()
		switch {
		case !n.leads(term):
			return rpc.ErrNoLeader
		case n.lease.covers(term, since, n.id, n.Voters):
			return nil
		}
		select {
		case <-acked:
		case <-changed:
		case <-limit.C:
			return rpc.ErrNoLeader
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// sendVerifies makes raft send heartbeats at once, for all the reads that wait. The link records the answers.
func (n *Node) sendVerifies() {
	for {
		select {
		case <-n.verify:
			_ = n.futures.await(n.Raft().VerifyLeader())
		case <-n.running.Done():
			return
		}
	}
}

// outlastLease keeps a restarted server out of elections until any lease that it backed before has run out.
func (n *Node) outlastLease() {
	if wait := time.Until(n.quietUntil); wait > 0 {
		notify.Sleep(n.ctx, wait, nil)
	}
}
