package transport

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/fault"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/rpc"
	"example.com/muster/internal/tlsconf"
)

const tlsHandshake = 0x16

// ListenOptions configure the server port.
type ListenOptions struct {
	TLS  *tlsconf.Configurator
	Self func() Identity
	RPC  rpc.Caller
	// Raft takes over a connection from the server with this raft ID.
	Raft func(conn net.Conn, from string)
	// OnTLSFailure reports a caller that TLS turned away.
	OnTLSFailure func(from netip.Addr, err error)

	HandshakeTimeout  time.Duration
	MaxConnsPerClient int
	// MaxRequest bounds one request.
	MaxRequest uint32
	Logger     hclog.Logger
}

// Listener is the server port.
type Listener struct {
	opts    ListenOptions
	tcp     *net.TCPListener
	workers *workers

	// draining ends first, to ask callers to leave; closed ends what is left.
	draining, closed context.Context
	drain, close     context.CancelFunc
	wg               sync.WaitGroup

	mu    sync.Mutex
	conns map[netip.Addr]int
}

// Listen binds the port. Nothing is accepted until Serve.
func Listen(addr netip.AddrPort) (*Listener, error) {
	tcp, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(addr))
	if err != nil {
		return nil, fmt.Errorf("cannot open the server port: %w; stop what holds it, or change bind_addr or ports.server", err)
	}
	l := &Listener{tcp: tcp, conns: map[netip.Addr]int{}}
	l.closed, l.close = context.WithCancel(context.Background())
	l.draining, l.drain = context.WithCancel(l.closed)
	l.workers = newWorkers(l.closed.Done())
	return l, nil
}

// Port returns the bound port.
func (l *Listener) Port() uint16 { return l.tcp.Addr().(*net.TCPAddr).AddrPort().Port() }

// Serve accepts connections in the background until Close.
func (l *Listener) Serve(opts ListenOptions) {
	l.opts = opts
	l.wg.Go(func() {
		for l.draining.Err() == nil {
			conn, err := l.tcp.AcceptTCP()
			if err != nil {
				notify.Sleep(l.draining, 50*time.Millisecond, nil)
				continue
			}
			l.wg.Go(func() { l.serve(conn) })
		}
	})
}

// Close stops accepting, gives calls in progress up to grace to finish, and ends every RPC connection.
func (l *Listener) Close(grace time.Duration) {
	l.drain()
	_ = l.tcp.Close()
	timer := time.AfterFunc(grace, l.close)
	l.wg.Wait()
	timer.Stop()
	l.close()
}

func (l *Listener) count(from netip.Addr, delta int) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	n := l.conns[from] + delta
	if l.conns[from] = n; n == 0 {
		delete(l.conns, from)
	}
	return n
}

func (l *Listener) serve(raw *net.TCPConn) {
	from := rpc.Origin{Addr: raw.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()}
	defer l.count(from.Addr, -1)
	if n := l.count(from.Addr, 1); l.opts.MaxConnsPerClient > 0 && n > l.opts.MaxConnsPerClient {
		_ = writeHandshake(raw, &verdict{Refusal: "too many connections from this address (limits.rpc_max_conns_per_client)"})
		_ = raw.Close()
		return
	}
	_ = raw.SetDeadline(time.Now().Add(l.opts.HandshakeTimeout))
	release := context.AfterFunc(l.draining, func() { _ = raw.Close() })
	conn, o, err := l.accept(raw, &from)
	if !release() || err != nil {
		l.opts.Logger.Trace("dropped a connection", "from", from.Addr, "error", err)
		linger(raw)
		return
	}
	_ = raw.SetDeadline(time.Time{})
	if o.Stream == streamRaft {
		l.opts.Raft(conn, o.From.RaftID)
		return
	}
	l.serveCalls(conn, o, from)
}

// linger closes conn without a reset, which could destroy the refusal before the peer has read it.
func linger(conn *net.TCPConn) {
	_ = conn.CloseWrite()
	_ = conn.SetDeadline(time.Now().Add(250 * time.Millisecond))
	_, _ = io.CopyN(io.Discard, conn, 64<<10)
	_ = conn.Close()
}

func (l *Listener) accept(raw net.Conn, from *rpc.Origin) (net.Conn, offer, error) {
	var o offer
	conn, first, err := peek(raw)
	if err != nil {
		return nil, o, err
	}
	refuse := func(err error) (net.Conn, offer, error) {
		if _, _, isTLS := tlsconf.Explain(err); isTLS {
			l.opts.OnTLSFailure(from.Addr, err)
		}
		// Answering in the handshake's form also tells a caller in the wrong protocol what this port is.
		_ = writeHandshake(conn, &verdict{Refusal: fault.Brief(err)})
		return nil, o, err
	}
	var session tls.ConnectionState
	if first == tlsHandshake {
		cfg := l.opts.TLS.IncomingRPC()
		if cfg == nil {
			return refuse(tlsconf.ErrPlainText)
		}
		secure := tls.Server(conn, cfg)
		conn = secure
		if err := secure.Handshake(); err != nil {
			return refuse(err)
		}
		session = secure.ConnectionState()
	}
	if err := readHandshake(conn, &o); err != nil {
		return refuse(err)
	}
	from.RaftID = o.From.RaftID
	required := l.opts.TLS.RequireIncoming()
	from.Unverified = required && len(session.PeerCertificates) == 0
	from.Server = o.From.RaftID != "" && !from.Unverified && l.opts.TLS.MayActAsServer(session)
	switch {
	case required && first != tlsHandshake:
		return refuse(tlsconf.ErrPlainText)
	case o.From.RaftID != "" && from.Unverified:
		return refuse(tlsconf.ErrNoCertificate)
	case o.From.RaftID != "" && !from.Server:
		return refuse(tlsconf.ErrNotServer)
	}
	v := judge(o, l.opts.Self(), *from)
	if err := writeHandshake(conn, &v); err != nil || v.Refusal == "" {
		return conn, o, err
	}
	return nil, o, fmt.Errorf("refused: %s", v.Refusal)
}

// peek reads a connection's first byte and returns a connection that still has it.
func peek(conn net.Conn) (net.Conn, byte, error) {
	p := &peeked{Conn: conn, first: make([]byte, 1)}
	_, err := io.ReadFull(conn, p.first)
	return p, p.first[0], err
}

type peeked struct {
	net.Conn
	first []byte
}

func (p *peeked) Read(b []byte) (int, error) {
	if len(p.first) == 0 {
		return p.Conn.Read(b)
	}
	n := copy(b, p.first)
	p.first = p.first[n:]
	return n, nil
}
