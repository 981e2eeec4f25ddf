package consensus

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/rpc"
)

// leaseTime is how long a majority's answer lets the leader serve default reads. No follower
// helps to elect another leader sooner than leaseWait after it last heard from this one.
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
	// held is the latest time known to have had a majority's backing. Answers to what was sent before floor do not count.
	held  ack
	floor time.Time
}

func (l *lease) record(from raft.ServerID, a ack) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if a.sent.After(l.acks[from].sent) && a.sent.After(l.floor) {
		l.acks[from] = a
	}
}

func (l *lease) revoke() {
	l.mu.Lock()
	defer l.mu.Unlock()
	clear(l.acks)
	l.held, l.floor = ack{}, time.Now()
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
	since := time.Now()
	if !strict {
		since = since.Add(-leaseTime)
	}
	for {
		term := n.term.Load()
		if !n.Leading() || n.handing.Load() || n.ctx.Err() != nil {
			return rpc.ErrNoLeader
		}
		if n.lease.covers(term, since, n.id, n.Voters) {
			return nil
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		// This sends heartbeats at once; the link records their answers.
		if n.Raft().VerifyLeader().Error() != nil {
			return rpc.ErrNoLeader
		}
	}
}
