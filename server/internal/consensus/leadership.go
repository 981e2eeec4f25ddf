package consensus

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/disk"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/internal/raftstore"
)

// leads reports whether raft leads in this term, and has not been overruled.
func (n *Node) leads(term uint64) bool {
	r := n.Raft()
	return r != nil && r.State() == raft.Leader && r.CurrentTerm() == term && n.abdicated.Load() != term && n.running.Err() == nil
}

// Leading reports whether this server leads and has applied all earlier terms' entries.
func (n *Node) Leading() bool {
	term := n.term.Load()
	return term != 0 && n.leads(term)
}

func (n *Node) followLeadership(r *raft.Raft, leading <-chan bool) {
	resign := func() {}
	defer func() { resign() }()
	for {
		select {
		case <-n.running.Done():
			return
		case <-n.resign:
			if n.abdicated.Load() == n.won.Load() {
				resign()
			}
		case won := <-leading:
			if resign(); won {
				resign = n.beginTerm(r)
			}
		}
	}
}

// beginTerm starts the leader's work, and returns the function that ends it.
func (n *Node) beginTerm(r *raft.Raft) func() {
	term := r.CurrentTerm()
	if !n.leads(term) {
		return func() {}
	}
	n.won.Store(term)
	ctx, cancel := context.WithCancel(n.running)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for n.Barrier(ctx) != nil {
			if !notify.Sleep(ctx, 100*time.Millisecond, nil) {
				return
			}
		}
		n.fsm.confirm(n.Committed().Index)
		n.floor.wary.Store(false)
		n.link.challenge.Store(nil)
		n.term.Store(term)
		n.opts.Changed.Fire()
		n.opts.Lead(ctx)
		n.term.Store(0)
		n.opts.Changed.Fire()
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
//
// Raft's own transfer is not used: one that meets a follower with a bad disk makes it refuse writes for good.
func (n *Node) HandOver(to string) error {
	ctx, cancel := context.WithTimeout(n.running, n.timeout())
	defer cancel()
	term, id := n.Term(), raft.ServerID(to)
	if !n.Leading() {
		return rpc.ErrNoLeader
	}
	if !slices.Contains(n.Voters(), to) || !n.lease.answered(id, term, time.Now().Add(-n.timeout()*3/4)) {
		return rpc.Errorf(rpc.Conflict, "the new leader is not answering raft's heartbeats")
	}
	if n.room.Acquire(ctx, writeRoom) != nil {
		return rpc.Errorf(rpc.Conflict, "the writes in progress did not finish")
	}
	defer n.room.Release(writeRoom)
	if !await(ctx, n.lease.changed.C, func() bool { return n.link.matched(id, term) >= n.Raft().LastIndex() }) {
		return rpc.Errorf(rpc.Conflict, "the new leader is not taking entries")
	}
	// The successor is elected without waiting for this server's lease to run out. Even if the
	// hand-over times out, it may act on it later, so the lease is gone for the rest of the term.
	n.lease.waived.Store(term)
	n.wg.Go(func() { _ = n.link.nominate(to, term) })
	ctx, cancel = context.WithTimeout(n.running, n.timeout())
	defer cancel()
	if !await(ctx, n.opts.Changed.C, func() bool { return !n.leads(term) }) {
		return errors.New("the new leader did not stand for election in time")
	}
	return nil
}

// await reports whether done came true before ctx ended.
func await(ctx context.Context, changed func() <-chan struct{}, done func() bool) bool {
	for {
		change := changed()
		if done() {
			return true
		}
		select {
		case <-change:
		case <-ctx.Done():
			return false
		}
	}
}

// Yield makes way for one of the given voters, if this server was the last to be elected. It is for a server whose
// disk is bad, so it works when raft is held up or has stepped down in silence.
func (n *Node) Yield(to []string) {
	term := n.Term()
	if term == 0 || n.won.Load() != term {
		return
	}
	if n.Leading() && n.opts.Disk.Report().Condition != disk.Stalled {
		if n.HandOver(n.furthest(to, term)) == nil {
			return
		}
	}
	n.abdicate(to)
}

// furthest returns the follower that has acknowledged the most in this term.
func (n *Node) furthest(ids []string, term uint64) string {
	return slices.MaxFunc(ids, func(a, b string) int {
		return cmp.Compare(n.link.matched(raft.ServerID(a), term), n.link.matched(raft.ServerID(b), term))
	})
}

// giveUp ends this server's term behind raft's back: it sends no more heartbeats, and serves nothing.
func (n *Node) giveUp(term uint64) (first bool) {
	n.lease.waived.Store(term)
	if n.abdicated.Swap(term) == term {
		return false
	}
	n.futures.abandon(false)
	n.resign.Ring()
	n.opts.Changed.Fire()
	return true
}

// abdicate gives up the term, and asks whichever of the voters has the longest log to stand at once.
func (n *Node) abdicate(voters []string) {
	n.abdicating.Lock()
	defer n.abdicating.Unlock()
	term := n.Term()
	if term == 0 || n.won.Load() != term || !n.giveUp(term) {
		return
	}
	var best string
	var longest raftstore.Position
	pongs := n.ask(voters)
	if len(pongs) == 0 && len(voters) > 0 {
		// They may only be slow.
		best = n.furthest(voters, term)
	}
	for id, pong := range pongs {
		if end := (raftstore.Position{Term: pong.LastTerm, Index: pong.LastIndex}); !pong.Unfit && end.Compare(longest) > 0 {
			best, longest = id, end
		}
	}
	if best != "" && best != n.id {
		n.opts.Logger.Warn("giving up leadership", "successor", best)
		sent := make(chan struct{})
		n.wg.Go(func() {
			defer close(sent)
			_ = n.link.nominate(best, term)
		})
		notify.Sleep(n.ctx, askWait, sent)
	}
}
