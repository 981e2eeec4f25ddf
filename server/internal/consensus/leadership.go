package consensus

import (
	"context"
	"errors"
	"time"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/notify"
	"example.com/muster/internal/rpc"
)

// Leading reports whether this server leads and has applied all earlier terms' entries.
func (n *Node) Leading() bool {
	term := n.term.Load()
	return term != 0 && n.Raft().CurrentTerm() == term && n.Raft().State() == raft.Leader
}

func (n *Node) followLeadership(r *raft.Raft, leading <-chan bool) {
	resign := func() {}
	defer func() { resign() }()
	for {
		select {
		case <-n.ctx.Done():
			return
		case won := <-leading:
			if resign(); won {
				resign = n.beginTerm(r)
			}
		}
	}
}

// beginTerm starts the leader's work, and returns the function that ends it.
func (n *Node) beginTerm(r *raft.Raft) func() {
	ctx, cancel := context.WithCancel(n.ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		term := r.CurrentTerm()
		for r.Barrier(0).Error() != nil {
			if !notify.Sleep(ctx, 100*time.Millisecond, nil) {
				return
			}
		}
		n.term.Store(term)
		n.changed.Fire()
		n.opts.Lead(ctx)
		n.term.Store(0)
		n.changed.Fire()
	}()
	return func() {
		cancel()
		<-done
	}
}

// Campaign starts an election now, instead of after a timeout, unless a leader has been heard from.
// It goes through pre-vote, so it cannot unseat one.
func (n *Node) Campaign() {
	r := n.Raft()
	if r == nil {
		return
	}
	// Lowering the timeout makes a follower check it at once.
	usual := r.ReloadableConfig()
	lower := usual
	lower.HeartbeatTimeout = n.timeout() - 1
	usual.HeartbeatTimeout = n.timeout()
	_ = errors.Join(r.ReloadConfig(lower), r.ReloadConfig(usual))
}

// HandOver gives leadership to another voter. Writes in progress finish first and new ones wait,
// so none is left in doubt.
func (n *Node) HandOver(to string) error {
	n.handover.Lock()
	defer n.handover.Unlock()
	if !n.Leading() {
		return rpc.ErrNoLeader
	}
	// Raft refuses writes for as long as a hand-over waits, and a second one to an absent server waits for ever.
	if !n.lease.answered(raft.ServerID(to), n.Term(), time.Now().Add(-n.timeout()*3/4)) {
		return rpc.Errorf(rpc.Conflict, "the new leader is not answering raft's heartbeats")
	}
	// The successor is elected without waiting for this server's lease to run out. Even if the
	// hand-over times out, it may act on it later, so the lease is gone for the rest of the term.
	n.lease.waived.Store(n.Term())
	return n.Raft().LeadershipTransferToServer(raft.ServerID(to), raft.ServerAddress(to)).Error()
}
