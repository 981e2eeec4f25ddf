package consensus

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/notify"
)

// link is raft's transport, with each follower's answers noted for the read lease.
type link struct {
	*raft.NetworkTransport
	lease *lease
}

func newLink(n *Node) *link {
	return &link{lease: &n.lease, NetworkTransport: raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: n.streams, MaxPool: 2, Timeout: 10 * time.Second, Logger: n.opts.Logger, MsgpackUseNewTimeFormat: true,
	})}
}

func (l *link) AppendEntries(id raft.ServerID, to raft.ServerAddress, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	sent := time.Now()
	err := l.NetworkTransport.AppendEntries(id, to, req, resp)
	if err == nil && resp.Term == req.Term {
		l.lease.record(id, ack{req.Term, sent})
	}
	return err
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

// Dial waits for an absent peer instead of failing. Raft backs off for up to ten seconds after
// repeated failures, and would leave a server that has returned without entries for that long.
func (s *streams) Dial(address raft.ServerAddress, _ time.Duration) (net.Conn, error) {
	n, id := s.node, string(address)
	if id == n.id {
		near, far := net.Pipe()
		go n.Accept(far, id)
		return near, nil
	}
	for began := time.Now(); ; {
		changed := n.opts.Peers.Changed()
		conn, err := n.opts.Peers.DialRaft(s.closed, id)
		if err == nil {
			return s.track(conn, func() {}), nil
		}
		waited := time.Since(began)
		if !s.stillWanted(id, waited) || !notify.Sleep(s.closed, min(redialPause, time.Millisecond+waited/2), changed) {
			return nil, err
		}
	}
}

func (s *streams) stillWanted(id string, waited time.Duration) bool {
	n := s.node
	if n.Raft() == nil || n.Raft().State() != raft.Leader {
		return waited < 2*n.timeout()
	}
	return slices.ContainsFunc(n.Servers(), func(server raft.Server) bool { return string(server.ID) == id })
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
