package consensus

import (
	"errors"
	"io"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/disk"
	"example.com/muster/internal/notify"
	"example.com/muster/server/internal/raftstore"
)

const (
	idleConns = 2
	sendWait  = 10 * time.Second
	// mostFollowers is when those that have been removed are forgotten.
	mostFollowers = 256
	// resendPause is the wait before entries are offered again to a follower that could not take them.
	resendPause = 200 * time.Millisecond
)

var (
	errDeposed  = errors.New("this server no longer leads")
	errUnfit    = errors.New("this server is not fit to lead")
	errRefused  = errors.New("the follower cannot store the entries")
	errWentBack = errors.New("the follower has lost entries that it acknowledged")
)

// follower is what a leader has learnt of one server's log.
type follower struct {
	// match is the last entry that it acknowledged in term.
	term, match uint64
	// held is an entry that it must have for ever, whoever leads.
	held uint64
}

// link is raft's transport. This file has what it sends, and inbound.go what it takes.
type link struct {
	*raft.NetworkTransport
	node *Node

	admitted, heartbeats chan raft.RPC
	// stalled rings while the disk is, and stranded while the node is.
	stalled, stranded notify.Bell
	challenge         atomic.Pointer[Challenge]
	backing           backing

	mu        sync.Mutex
	followers map[raft.ServerID]follower
}

func newLink(n *Node) *link {
	return &link{
		node: n, admitted: make(chan raft.RPC), heartbeats: make(chan raft.RPC), stalled: notify.NewBell(), stranded: notify.NewBell(),
		followers: map[raft.ServerID]follower{},
		NetworkTransport: raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
			Stream: n.streams, MaxPool: idleConns, Timeout: sendWait, Logger: n.opts.Logger, MsgpackUseNewTimeFormat: true,
			// Raft's pipeline can deadlock when a follower rejects an entry while others are in flight,
			// which ends replication to that follower for good. Batches fill the round trip instead.
			MaxRPCsInFlight: 1,
		}),
	}
}

func isHeartbeat(req *raft.AppendEntriesRequest) bool {
	return req.PrevLogEntry == 0 && len(req.Entries) == 0 && req.LeaderCommitIndex == 0
}

func (l *link) AppendEntries(id raft.ServerID, to raft.ServerAddress, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) (err error) {
	n := l.node
	// Raft goes on from the last entry that is left in the request.
	if req.Entries, err = n.wholeEntries(req.Entries); err != nil {
		if !errors.Is(err, raft.ErrLogNotFound) {
			n.SetRot(err)
		}
		return err
	}
	again := func(err error) bool {
		return errors.Is(err, errAbsent) || (!isHeartbeat(req) && notify.Sleep(n.running, resendPause, nil))
	}
	return l.persist(id, req.Term, again, func() error {
		sent := time.Now()
		switch err := l.NetworkTransport.AppendEntries(id, to, req, resp); {
		case err != nil || resp.Term > req.Term:
			return err
		case !resp.Success:
			return l.judgeRefusal(id, req, resp)
		}
		l.noteMatch(id, req.Term, req.PrevLogEntry+uint64(len(req.Entries)), req.LeaderCommitIndex)
		// A follower restarts its election timer only for a message that it accepts.
		n.lease.record(id, ack{req.Term, sent})
		return nil
	})
}

// judgeRefusal returns an error for a refusal that older entries would not cure. Raft answers every refusal by going
// back one entry, until it sends a snapshot that is older than the follower's log.
func (l *link) judgeRefusal(id raft.ServerID, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	if !resp.NoRetryBackoff && l.node.opts.Trial.Has(GuardSnapshot) {
		return errRefused
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	f := l.followers[id]
	if f.term == req.Term && resp.LastLog < f.match {
		f.held = max(f.held, f.match)
		l.followers[id] = f
	}
	// Catching it up would hide that it may have forgotten votes too.
	if resp.LastLog < f.held && l.node.opts.Mends(string(id)) {
		return errWentBack
	}
	return nil
}

func (l *link) noteMatch(id raft.ServerID, term, match, committed uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f, known := l.followers[id]
	if !known && len(l.followers) >= mostFollowers {
		maps.DeleteFunc(l.followers, func(id raft.ServerID, _ follower) bool { return !l.node.InRaft(string(id)) })
	}
	if f.term > term {
		return
	} else if f.term < term {
		f.term, f.match = term, 0
	}
	f.match = max(f.match, match)
	f.held = max(f.held, min(f.match, committed))
	l.followers[id] = f
}

func (l *link) matched(id raft.ServerID, term uint64) uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if f := l.followers[id]; f.term == term {
		return f.match
	}
	return 0
}

// Held returns an entry that a server has acknowledged to this one, and can never rightly lose.
func (n *Node) Held(id string) uint64 {
	n.link.mu.Lock()
	defer n.link.mu.Unlock()
	return n.link.followers[raft.ServerID(id)].held
}

// InRaft reports whether a server is in the latest configuration.
func (n *Node) InRaft(id string) bool {
	return slices.ContainsFunc(n.Servers(), func(s raft.Server) bool { return string(s.ID) == id })
}

func (l *link) InstallSnapshot(id raft.ServerID, to raft.ServerAddress, req *raft.InstallSnapshotRequest, resp *raft.InstallSnapshotResponse, data io.Reader) error {
	if bad, ok := data.(unreadable); ok {
		// A newer one may have taken its place.
		if list, _ := l.node.opts.Store.Snapshots.List(); len(list) > 0 && list[0].ID == bad.id {
			l.node.SetRot(bad.err)
		}
		return bad.err
	}
	// A user's snapshot is not committed until it has been sent, and has nothing to be compared with.
	if req.LastLogIndex <= l.node.Committed().Index && !l.node.opts.Audit(string(id)) {
		return errUnfit
	}
	err := l.persist(id, req.Term, func(err error) bool { return errors.Is(err, errAbsent) }, func() error {
		watched := &departing{Reader: data, node: l.node, to: string(id)}
		defer watched.stop()
		return l.NetworkTransport.InstallSnapshot(id, to, req, resp, watched)
	})
	if err == nil && resp.Success {
		l.noteMatch(id, req.Term, req.LastLogIndex, 0)
	}
	return err
}

// persist repeats send while again says so and the term lasts. Raft backs off for up to ten seconds after
// repeated failures, and would leave a server that has recovered without entries for that long.
func (l *link) persist(id raft.ServerID, term uint64, again func(error) bool, send func() error) error {
	for n := l.node; n.leads(term); {
		if err := send(); err == nil || !n.InRaft(string(id)) || !again(err) {
			return err
		}
	}
	return errDeposed
}

func (l *link) RequestPreVote(id raft.ServerID, to raft.ServerAddress, req *raft.RequestPreVoteRequest, resp *raft.RequestPreVoteResponse) error {
	n := l.node
	// A server with a bad disk stands only when nobody else does.
	silence, _ := n.Contact()
	if n.Unfit() && min(silence, time.Since(n.made)) < 4*n.timeout() {
		return errUnfit
	}
	return l.canvass(req.LastLogTerm, req.LastLogIndex, func() error { return l.NetworkTransport.RequestPreVote(id, to, req, resp) })
}

// Unfit reports whether this server's disk or data should keep it from leading.
func (n *Node) Unfit() bool {
	return n.running.Err() != nil || n.Rot() != nil || n.opts.Disk.Report().Condition != disk.Sound
}

func (l *link) RequestVote(id raft.ServerID, to raft.ServerAddress, req *raft.RequestVoteRequest, resp *raft.RequestVoteResponse) error {
	req = l.markVote(req)
	return l.canvass(req.LastLogTerm, req.LastLogIndex, func() error { return l.NetworkTransport.RequestVote(id, to, req, resp) })
}

func (l *link) canvass(lastTerm, lastIndex uint64, send func() error) error {
	if l.node.running.Err() != nil || !l.node.mayElect(raftstore.Position{Term: lastTerm, Index: lastIndex}) {
		return errUnfit
	}
	return pastStaleConns(send)
}

// nominate tells a server to stand for election at once. Raft's message has no term, so one that came late would
// unseat a later leader under its lease. The term travels in the address, which raft does not read.
func (l *link) nominate(id string, term uint64) error {
	header := raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte(l.node.id), Addr: strconv.AppendUint(nil, term, 10)}
	return pastStaleConns(func() error {
		return l.TimeoutNow(raft.ServerID(id), raft.ServerAddress(id), &raft.TimeoutNowRequest{RPCHeader: header}, &raft.TimeoutNowResponse{})
	})
}

// pastStaleConns repeats send until it has used up the idle connections, which are dead if the peer
// has restarted since. Raft asks for a vote only once, so that would cost a whole election timeout.
func pastStaleConns(send func() error) error {
	for try := 0; ; try++ {
		began, err := time.Now(), send()
		if err == nil || try == idleConns || errors.Is(err, errAbsent) || time.Since(began) >= sendWait {
			return err
		}
	}
}
