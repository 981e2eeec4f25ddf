package consensus

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/notify"
)

// streams connects raft's transport to the server port. A raft address is the server's ID.
type streams struct {
	node     *Node
	incoming chan net.Conn
	// closed ends with the transport, and takes the open connections with it.
	closed context.Context
	close  context.CancelFunc

	mu sync.Mutex
	// open gives the server at the other end of each connection.
	open map[*tracked]string
}

func newStreams(n *Node) *streams {
	s := &streams{node: n, incoming: make(chan net.Conn), open: map[*tracked]string{}}
	s.closed, s.close = context.WithCancel(n.ctx)
	return s
}

// Accept takes over a raft connection from the server with the given ID.
func (n *Node) Accept(conn net.Conn, from string) {
	conn = n.streams.track(conn, from, func() {
		if from == n.Leader() {
			n.leaderLost.Ring()
		}
	})
	n.outlastLease()
	// A founder's raft is only a moment from starting. One that is held back must not collect connections.
	ctx, cancel := context.WithTimeout(n.streams.closed, n.timeout())
	defer cancel()
	if await(ctx, n.opts.Changed.C, func() bool { return n.Raft() != nil }) {
		select {
		case n.streams.incoming <- conn:
			return
		case <-n.streams.closed.Done():
		}
	}
	_ = conn.Close()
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
			return s.track(conn, id, func() {}), nil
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

func (s *streams) track(conn net.Conn, peer string, onClose func()) net.Conn {
	t, release := &tracked{Conn: conn}, context.AfterFunc(s.closed, func() { _ = conn.Close() })
	t.closing = sync.OnceFunc(func() {
		release()
		s.mu.Lock()
		delete(s.open, t)
		s.mu.Unlock()
		onClose()
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open[t] = peer
	return t
}

func (t *tracked) Close() error {
	t.closing()
	return t.Conn.Close()
}

// hangUp closes the connections with one server, in both directions.
func (s *streams) hangUp(peer string) {
	s.mu.Lock()
	open := maps.Clone(s.open)
	s.mu.Unlock()
	for conn, id := range open {
		if id == peer {
			// Closing TLS may wait to send its alert.
			go func() { _ = conn.Close() }()
		}
	}
}
