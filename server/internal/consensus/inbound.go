package consensus

import (
	"errors"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/hashicorp/raft"

	"example.com/muster/server/internal/raftstore"
)

var (
	errHalted   = errors.New("the server has left raft")
	errStalled  = errors.New("the server's disk has stalled")
	errWary     = errors.New("the server has restarted, and knows of one that is further along")
	errConflict = errors.New("the leader's history differs from what the server has committed")
	errLate     = errors.New("the message is of another term")
)

// Challenge is a leader whose log differs from what this server has committed. One of the two has bad data, so this
// server neither follows that leader nor gives up what it holds.
type Challenge struct {
	Leader string
	Term   uint64
	// Index is an entry at which they differ.
	Index uint64
}

// Challenged returns the standing challenge, or nil. It counts only while this server has no other leader.
func (n *Node) Challenged() *Challenge {
	if c := n.link.challenge.Load(); c != nil && (n.Leader() == "" || n.Leader() == c.Leader) {
		return c
	}
	return nil
}

// Consumer gives raft only the messages that have passed admit.
func (l *link) Consumer() <-chan raft.RPC { return l.admitted }

// SetHeartbeatHandler lets a heartbeat overtake the disk only if it changes nothing. Raft's fast path runs beside its
// main loop, so a new term there could make a deposed leader write entries under its successor's term.
func (l *link) SetHeartbeatHandler(handle func(raft.RPC)) {
	l.NetworkTransport.SetHeartbeatHandler(func(m raft.RPC) {
		n, req := l.node, m.Command.(*raft.AppendEntriesRequest)
		if l.overtake(req, func() { handle(m) }) {
			return
		}
		select {
		case l.heartbeats <- m:
		case <-n.running.Done():
			refuse(m, errHalted)
		}
	})
}

// overtake reports whether the heartbeat could take the fast path.
func (l *link) overtake(req *raft.AppendEntriesRequest, handle func()) bool {
	n, b := l.node, &l.backing
	b.mu.Lock()
	defer b.mu.Unlock()
	r := n.Raft()
	if b.electing || r == nil || r.State() != raft.Follower || r.CurrentTerm() != req.Term || n.Leader() != string(req.ID) || l.banned(req.RPCHeader, req.Term) {
		return false
	}
	b.noted = time.Now()
	n.pulse.hear(sign{string(req.ID), req.Term, b.noted})
	handle()
	return true
}

func (l *link) banned(from raft.RPCHeader, term uint64) bool {
	c := l.challenge.Load()
	return c != nil && c.Leader == string(from.ID) && c.Term == term
}

func refuse(m raft.RPC, err error) {
	if m.Reader == nil {
		m.Respond(nil, err)
		return
	}
	// What is left of a snapshot would be read as the next message.
	go func() {
		_, _ = io.Copy(io.Discard, m.Reader)
		m.Respond(nil, err)
	}()
}

// admit passes messages to raft one at a time, so that each is judged against the log as raft will find it.
func (l *link) admit() {
	for n := l.node; ; {
		var m raft.RPC
		select {
		case m = <-l.NetworkTransport.Consumer():
		case m = <-l.heartbeats:
		case <-l.stranded:
			if term := n.Term(); n.stranded() {
				l.standDown(term)
			}
			continue
		case <-n.ctx.Done():
			return
		}
		if err := l.screen(&m); err != nil {
			refuse(m, err)
		} else if m.RespChan != nil {
			answered := l.noteMessage(m)
			l.pass(m)
			answered()
		}
	}
}

// screen may amend a message, or answer it and clear its RespChan.
func (l *link) screen(m *raft.RPC) error {
	n := l.node
	if n.running.Err() != nil {
		return errHalted
	}
	switch req := m.Command.(type) {
	case *raft.AppendEntriesRequest:
		return l.screenAppend(req)
	case *raft.InstallSnapshotRequest:
		return l.screenSnapshot(m, req)
	case *raft.RequestPreVoteRequest:
		return l.screenCandidate(&req.RPCHeader, raftstore.Position{Term: req.LastLogTerm, Index: req.LastLogIndex})
	case *raft.RequestVoteRequest:
		return l.screenCandidate(&req.RPCHeader, raftstore.Position{Term: req.LastLogTerm, Index: req.LastLogIndex})
	case *raft.TimeoutNowRequest:
		// Release 0.1.0 sends its address in place of the term.
		term, err := strconv.ParseUint(string(req.Addr), 10, 64)
		// Raft does nothing on this message while it asks for pre-votes.
		if err == nil && string(req.ID) != n.id {
			l.standDown(term)
		}
		if (err == nil && term != n.Term()) || (err != nil && string(req.ID) != n.Leader()) {
			return errLate
		}
		// The leader has come back since the poll, or raft's own timer has started an election.
		if string(req.ID) == n.id && (n.leaseLeft() > 0 || n.Raft().State() != raft.Follower) {
			return errLate
		}
		if n.Unfit() || !n.mayElect(n.opts.Store.End()) {
			return errUnfit
		}
	}
	return nil
}

func (l *link) screenCandidate(from *raft.RPCHeader, end raftstore.Position) error {
	n := l.node
	if !n.mayElect(end) {
		return errWary
	}
	// Raft refuses a candidate that it does not know as a voter. But one with a longer log may have become a voter in the part that
	// this server lacks, and be the only one that can win. Raft reads the ID for that check alone: the vote goes to the address.
	voters := n.Voters()
	if len(voters) > 0 && !slices.Contains(voters, string(from.ID)) && end.Compare(n.opts.Store.End()) > 0 && n.opts.Trial.Has(GuardNewVoter) {
		from.ID = []byte(voters[0])
	}
	return nil
}

func (l *link) screenLeader(from raft.RPCHeader, term uint64) error {
	switch {
	case l.banned(from, term):
		return errConflict
	case !l.node.mayFollow(term):
		return errWary
	}
	return nil
}

// fixed returns the last entry that nothing may overwrite: it has been applied, or is inside a snapshot.
func (n *Node) fixed() raftstore.Position {
	committed, snapshot := n.Committed(), n.opts.Store.Snapshots.Newest()
	if snapshot.Index > committed.Index {
		return snapshot
	}
	return committed
}

// Contradicts reports whether this server's history, up to the given end, cannot contain the entry.
func (n *Node) Contradicts(end, entry raftstore.Position) bool {
	term, held := n.opts.Store.TermAt(entry.Index)
	return entry.Index != 0 && entry.Index <= end.Index && (entry.Term > end.Term || (held && term != entry.Term))
}

func (l *link) raise(from raft.RPCHeader, term, index uint64) error {
	if !l.node.opts.Trial.Has(GuardCommitted) {
		return nil
	}
	l.challenge.Store(&Challenge{string(from.ID), term, index})
	return errConflict
}

func (l *link) screenAppend(req *raft.AppendEntriesRequest) error {
	n := l.node
	if req.Term < n.Term() {
		// Raft's refusal tells the sender of the newer term.
		return nil
	}
	if err := l.screenLeader(req.RPCHeader, req.Term); err != nil || isHeartbeat(req) {
		return err
	}
	fixed := n.fixed()
	if n.Contradicts(fixed, raftstore.Position{Term: req.PrevLogTerm, Index: req.PrevLogEntry}) {
		return l.raise(req.RPCHeader, req.Term, req.PrevLogEntry)
	}
	for _, e := range req.Entries[:min(uint64(len(req.Entries)), max(fixed.Index, req.PrevLogEntry)-req.PrevLogEntry)] {
		if n.Contradicts(fixed, raftstore.Position{Term: e.Term, Index: e.Index}) {
			return l.raise(req.RPCHeader, req.Term, e.Index)
		}
	}
	// Raft would commit up to the end of this server's log, of which only this much is known to match.
	last := req.PrevLogEntry + uint64(len(req.Entries))
	req.LeaderCommitIndex = min(req.LeaderCommitIndex, last)
	// Raft cannot compare entries that a snapshot has replaced, and would refuse them for ever. They have been checked
	// as far as they can be; those that end before the snapshot are of its term or older, and so commit nothing new.
	if snapshot := n.opts.Store.Snapshots.Newest().Index; snapshot > 0 && req.PrevLogEntry <= snapshot && n.opts.Trial.Has(GuardSnapshot) {
		req.Entries = slices.DeleteFunc(req.Entries, func(e *raft.Log) bool { return e.Index <= snapshot })
		if req.PrevLogEntry, req.PrevLogTerm = 0, 0; last < snapshot {
			req.LeaderCommitIndex = 0
		}
	}
	return nil
}

func (l *link) screenSnapshot(m *raft.RPC, req *raft.InstallSnapshotRequest) error {
	n, store := l.node, l.node.opts.Store
	if m.Reader = (arriving{m.Reader, n, string(req.ID)}); req.Term < n.Term() {
		return nil
	}
	if err := l.screenLeader(req.RPCHeader, req.Term); err != nil {
		return err
	}
	fixed, offered := n.fixed(), raftstore.Position{Term: req.LastLogTerm, Index: req.LastLogIndex}
	if n.Contradicts(fixed, offered) {
		return l.raise(req.RPCHeader, req.Term, offered.Index)
	}
	if c, err := store.Configuration(); err == nil && c.Index <= n.Committed().Index && c.Index <= offered.Index && c.Index > req.ConfigurationIndex {
		return l.raise(req.RPCHeader, req.Term, c.Index)
	}
	// Raft erases the log after installing a snapshot, and with it any later entries that it has acknowledged.
	if term, held := store.TermAt(offered.Index); !n.opts.Trial.Has(GuardSnapshot) || (offered.Index > fixed.Index && (!held || term != offered.Term)) {
		return nil
	}
	if req.Term > n.Term() {
		// A heartbeat must save the term first.
		return errLate
	}
	go func(m raft.RPC) {
		_, err := io.Copy(io.Discard, m.Reader)
		m.Respond(&raft.InstallSnapshotResponse{Term: req.Term, Success: true}, err)
	}(*m)
	m.RespChan = nil
	return nil
}

// pass gives raft a message, waits for the answer, and checks it before it leaves.
func (l *link) pass(m raft.RPC) {
	n, answers := l.node, make(chan raft.RPCResponse, 1)
	passed, toRaft := m, l.admitted
	for passed.RespChan = answers; ; {
		select {
		case toRaft <- passed:
			toRaft = nil
		case answer := <-answers:
			if l.review(m, answer); n.running.Err() != nil {
				answer = raft.RPCResponse{Error: errHalted}
			}
			m.RespChan <- answer
			return
		case <-l.stalled:
			l.refuseWaiting()
		case <-n.running.Done():
			// Raft may still be reading from it, so a snapshot is left to end with its connection.
			if m.Reader == nil || toRaft != nil {
				refuse(m, errHalted)
			}
			return
		}
	}
}

// refuseWaiting keeps messages from piling up behind a stalled disk.
func (l *link) refuseWaiting() {
	for {
		select {
		case m := <-l.NetworkTransport.Consumer():
			refuse(m, errStalled)
		case m := <-l.heartbeats:
			refuse(m, errStalled)
		default:
			return
		}
	}
}

func (l *link) review(m raft.RPC, answer raft.RPCResponse) {
	n, store := l.node, l.node.opts.Store
	r := n.Raft()
	switch resp := answer.Response.(type) {
	case *raft.AppendEntriesResponse:
		if req := m.Command.(*raft.AppendEntriesRequest); resp.Success && req.LeaderCommitIndex > 0 {
			l.challenge.Store(nil)
			committed := n.Committed()
			n.fsm.confirm(committed.Index)
			if committed.Term == req.Term {
				n.floor.wary.Store(false)
			}
		}
		if resp.Success {
			return
		}
	case *raft.InstallSnapshotResponse:
		if resp.Success {
			store.SetSource(string(m.Command.(*raft.InstallSnapshotRequest).ID))
		}
	default:
		return
	}
	if r.State() == raft.Follower && n.opts.Trial.Has(GuardSnapshot) && (r.LastIndex() != store.End().Index || !store.Continuous()) {
		n.Halt(ErrUnsure)
	}
}
