package consensus

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/notify"
	"example.com/muster/server/internal/raftstore"
)

// Nobody is elected while an earlier leader's read lease may run, however early the election was called:
//
//  1. A lease runs for leaseTime from when the leader sent messages that a majority then accepted.
//  2. The winner of a later term has the votes of a majority, so some server is in both.
//  3. If that is the old leader, it had stepped down before it voted, and a lease serves only one who leads.
//  4. Any other accepted the message before it voted, since a vote raises its term and it then refuses the old one.
//     It noted the message when it arrived, which is after it was sent.
//  5. Raft stores each vote, a candidate's own too, before it counts, and outlastBacking holds that up until leaseWait
//     after the last note. A restart loses the note, so outlastLease keeps the server away for as long.
//  6. leaseWait on any clock is at least leaseTime on one that runs up to 20 % slower.
//
// Only a hand-over is not held up. Its leader has waived its own lease first, and those of earlier terms had run out
// when it was elected.

// voteTermKey is where raft stores the term of its last vote.
const voteTermKey = "LastVoteTerm"

// uninvited marks a request for votes that no leader has asked for, which raft's own flag would pass off as a hand-over.
// It travels in the field for the candidate's address, which raft reads only if the header has none.
const uninvited = "uninvited"

// backing is what a server owes to the leases of the leaders that it has answered.
type backing struct {
	// mu is held while a heartbeat takes raft's fast path, which is closed while raft handles an election's message.
	mu       sync.Mutex
	electing bool
	// noted is the arrival of the last message that raft may have accepted.
	noted time.Time
	// invited is the last term that began with a hand-over, and seized the last for which this server stood without one.
	invited, seized uint64
	// outranked is the last term whose uninvited candidate had a shorter log than this server.
	outranked atomic.Uint64
}

func (b *backing) change(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
}

// noteMessage is called before raft sees a message on its main loop, and returns what to call when it has answered.
func (l *link) noteMessage(m raft.RPC) (answered func()) {
	n, b := l.node, &l.backing
	reopen := func() { b.change(func() { b.electing = false }) }
	switch req := m.Command.(type) {
	case *raft.AppendEntriesRequest:
		n.pulse.hear(sign{string(req.ID), req.Term, time.Now()})
		if req.Term >= n.Term() {
			b.change(func() { b.noted = time.Now() })
		}
	case *raft.RequestVoteRequest:
		early := string(req.Candidate) == uninvited
		b.change(func() {
			if b.electing = true; req.LeadershipTransfer && !early {
				b.invited = req.Term
			}
		})
		return func() {
			if reopen(); early && n.Term() == req.Term {
				if n.opts.Store.End().Compare(raftstore.Position{Term: req.LastLogTerm, Index: req.LastLogIndex}) > 0 {
					b.outranked.Store(req.Term)
				}
				n.pulse.vacate(req.Term, time.Now())
			}
		}
	case *raft.TimeoutNowRequest:
		early, term := string(req.ID) == n.id, n.Term()+1
		b.change(func() {
			if b.electing = true; early {
				b.seized = term
				n.pulse.vacate(term, time.Now())
			} else {
				b.invited = term
			}
		})
		return reopen
	}
	return func() {}
}

// markVote tells the voters if this server stands uninvited. Raft shares the request among its calls, so it is copied.
func (l *link) markVote(req *raft.RequestVoteRequest) *raft.RequestVoteRequest {
	marked, b := *req, &l.backing
	b.change(func() {
		if b.seized == req.Term {
			marked.Candidate = []byte(uninvited)
		}
	})
	return &marked
}

// leaseLeft returns for how long a lease that this server has backed may still run.
func (n *Node) leaseLeft() (left time.Duration) {
	b := &n.link.backing
	b.change(func() { left = time.Until(b.noted.Add(n.span(leaseWait))) })
	return max(0, left)
}

// outlastBacking holds up raft's main loop before it stores a vote. Raft has no leader by then, so the fast path is closed too.
func (n *Node) outlastBacking(term uint64) error {
	var invited bool
	b := &n.link.backing
	b.change(func() { invited = b.invited == term })
	if left := n.leaseLeft(); left > 0 && !invited && n.opts.Trial.Has(GuardVote) && !notify.Sleep(n.running, left, nil) {
		return errHalted
	}
	return nil
}
