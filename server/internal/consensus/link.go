package consensus

import (
	"errors"
	"io"
	"slices"
	"time"

	"github.com/hashicorp/raft"
)

const (
	idleConns = 2
	sendWait  = 10 * time.Second
)

// link is raft's transport. It waits for absent followers, and notes their answers for the read lease.
type link struct {
	*raft.NetworkTransport
	node *Node
}

func newLink(n *Node) *link {
	return &link{node: n, NetworkTransport: raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: n.streams, MaxPool: idleConns, Timeout: sendWait, Logger: n.opts.Logger, MsgpackUseNewTimeFormat: true,
		// Raft's pipeline can deadlock when a follower rejects an entry while others are in flight,
		// which ends replication to that follower for good. Batches fill the round trip instead.
		MaxRPCsInFlight: 1,
	})}
}

func (l *link) AppendEntries(id raft.ServerID, to raft.ServerAddress, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	return l.persist(id, req.Term, func() error {
		sent := time.Now()
		err := l.NetworkTransport.AppendEntries(id, to, req, resp)
		// A follower restarts its election timer only for a message that it accepts.
		if err == nil && resp.Success && resp.Term == req.Term {
			l.node.lease.record(id, ack{req.Term, sent})
		}
		return err
	})
}

func (l *link) InstallSnapshot(id raft.ServerID, to raft.ServerAddress, req *raft.InstallSnapshotRequest, resp *raft.InstallSnapshotResponse, data io.Reader) error {
	return l.persist(id, req.Term, func() error { return l.NetworkTransport.InstallSnapshot(id, to, req, resp, data) })
}

func (l *link) RequestPreVote(id raft.ServerID, to raft.ServerAddress, req *raft.RequestPreVoteRequest, resp *raft.RequestPreVoteResponse) error {
	return pastStaleConns(func() error { return l.NetworkTransport.RequestPreVote(id, to, req, resp) })
}

func (l *link) RequestVote(id raft.ServerID, to raft.ServerAddress, req *raft.RequestVoteRequest, resp *raft.RequestVoteResponse) error {
	return pastStaleConns(func() error { return l.NetworkTransport.RequestVote(id, to, req, resp) })
}

func (l *link) TimeoutNow(id raft.ServerID, to raft.ServerAddress, req *raft.TimeoutNowRequest, resp *raft.TimeoutNowResponse) error {
	return pastStaleConns(func() error { return l.NetworkTransport.TimeoutNow(id, to, req, resp) })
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

// persist repeats send while the follower is absent and the term lasts. Raft backs off for up to ten
// seconds after repeated failures, and would leave a server that has returned without entries for that long.
func (l *link) persist(id raft.ServerID, term uint64, send func() error) error {
	for n := l.node; ; {
		err := send()
		if !errors.Is(err, errAbsent) || n.ctx.Err() != nil || n.Term() != term || n.Raft().State() != raft.Leader ||
			!slices.ContainsFunc(n.Servers(), func(s raft.Server) bool { return s.ID == id }) {
			return err
		}
	}
}
