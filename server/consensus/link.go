package consensus

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/notify"
)

// link is raft's transport. It waits for absent followers, and notes their answers for the read lease.
type link struct {
	*raft.NetworkTransport
	node *Node
}

func newLink(n *Node) *link {
	return &link{node: n, NetworkTransport: raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: n.streams, MaxPool: 2, Timeout: 10 * time.Second, Logger: n.opts.Logger, MsgpackUseNewTimeFormat: true,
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

// streams connects raft's transport to the server port. A raft address is the server's ID.
type streams struct {
	node     *Node
	incoming chan net.Conn
	// closed ends with the transport, and takes the open connections with it.
	closed context.Context
	close  context.CancelFunc
}

func newStreams(n *Node) *streams {
	s := &streams{node: n, incoming: make(chan net.Conn)}
	s.closed, s.close = context.WithCancel(n.ctx)
	return s
}

// Accept takes over a raft connection from the server with the given ID.
func (n *Node) Accept(conn net.Conn, from string) {
	conn = n.streams.track(conn, func() {
		if from == n.Leader() {
			n.leaderLost.Ring()
		}
	})
	n.outlastLease()
	select {
	case n.streams.incoming <- conn:
	case <-n.streams.closed.Done():
	}
}

func (s *streams) Accept() (net.Conn, error) {
	select {
	case conn := <-s.incoming:
		return conn, nil
	case <-s.closed.Done():
		return nil, net.ErrClosed
	}
}

func (s *streams) Close() error {
	s.close()
	return nil
}

type idAddr string

func (idAddr) Network() string  { return "raft" }
func (a idAddr) String() string { return string(a) }

func (s *streams) Addr() net.Addr { return idAddr(s.node.id) }

const redialPause = 100 * time.Millisecond

// errAbsent means that no connection was made, so nothing was sent.
var errAbsent = errors.New("the server is out of reach")

// Dial gives a peer that is just starting a moment to appear. It must end: a leader takes no
// writes while the dial of a hand-over lasts.
func (s *streams) Dial(address raft.ServerAddress, _ time.Duration) (net.Conn, error) {
	n, id := s.node, string(address)
	if id == n.id {
		near, far := net.Pipe()
		go n.Accept(far, id)
		return near, nil
	}
	n.outlastLease()
	for began := time.Now(); ; {
		changed := n.opts.Peers.Changed()
		conn, err := n.opts.Peers.DialRaft(s.closed, id)
		if err == nil {
			return s.track(conn, func() {}), nil
		}
		waited := time.Since(began)
		if waited > n.timeout() || !notify.Sleep(s.closed, min(redialPause, time.Millisecond+waited/2), changed) {
			return nil, fmt.Errorf("%w: %w", errAbsent, err)
		}
	}
}

// tracked is a connection that closes with the transport, which raft's own does not see to.
type tracked struct {
	net.Conn
	closing func()
}

func (s *streams) track(conn net.Conn, onClose func()) net.Conn {
	release := context.AfterFunc(s.closed, func() { _ = conn.Close() })
	return tracked{conn, sync.OnceFunc(func() {
		release()
		onClose()
	})}
}

func (t tracked) Close() error {
	t.closing()
	return t.Conn.Close()
}
