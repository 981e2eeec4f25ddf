package httpguard

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"example.com/muster/internal/tlsconf"
)

const (
	maxRefusing   = 64
	refuseTimeout = 500 * time.Millisecond
	tooManyConns  = "HTTP/1.1 429 Too Many Requests\r\nContent-Type: text/plain\r\nRetry-After: 1\r\nConnection: close\r\n\r\n" +
		"this address has too many connections open; reuse them, or raise limits.http_max_conns_per_client\n"
)

// Listener applies the connection limit to inner and, unless config is nil, serves TLS on it.
func (g *Guard) Listener(inner net.Listener, config *tls.Config) net.Listener {
	return &listener{Listener: inner, guard: g, tls: config}
}

type listener struct {
	net.Listener
	guard *Guard
	tls   *tls.Config
}

func (l *listener) Accept() (net.Conn, error) {
	for {
		raw, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		conn, ok := l.guard.count(raw)
		switch {
		case !ok:
			l.turnAway(raw)
		case l.tls == nil:
			return conn, nil
		default:
			secure := tls.Server(conn, l.tls)
			go l.guard.handshake(secure)
			return secure, nil
		}
	}
}

// handshake shares the one handshake with net/http, which has no separate time limit for it.
func (g *Guard) handshake(conn *tls.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), g.opts.HandshakeTimeout)
	defer cancel()
	if cause, hint, ok := tlsconf.Explain(conn.HandshakeContext(ctx)); ok {
		if cause == tlsconf.CausePlainText {
			hint = "call this port with https://"
		}
		g.tlsLog.Do(func() {
			g.opts.Logger.Warn("HTTPS handshake failed", "from", conn.RemoteAddr(), "cause", cause, "hint", hint)
		})
	}
}

// turnAway says why where that is cheap. It reads the request, or the close would reset the connection and lose the reply.
func (l *listener) turnAway(conn net.Conn) {
	g := l.guard
	g.connLog.Do(func() {
		g.opts.Logger.Warn("a client is over limits.http_max_conns_per_client", "from", conn.RemoteAddr(), "limit", g.opts.MaxConnsPerClient)
	})
	if l.tls == nil {
		select {
		case g.refusing <- struct{}{}:
			go func() {
				defer func() { _ = conn.Close(); <-g.refusing }()
				_ = conn.SetDeadline(time.Now().Add(refuseTimeout))
				// A client discards a reply that comes before its request.
				_, _ = conn.Read(make([]byte, 1))
				_ = conn.SetDeadline(time.Now().Add(refuseTimeout))
				_, _ = io.WriteString(conn, tooManyConns)
				_ = conn.(*net.TCPConn).CloseWrite()
				_, _ = io.Copy(io.Discard, conn)
			}()
			return
		default:
		}
	}
	_ = conn.Close()
}

// count takes one of the client's slots, which closing the result gives back. Only TCP is counted.
func (g *Guard) count(conn net.Conn) (net.Conn, bool) {
	tcp, isTCP := conn.(*net.TCPConn)
	remote, hasAddr := conn.RemoteAddr().(*net.TCPAddr)
	if !isTCP || !hasAddr || g.opts.MaxConnsPerClient <= 0 {
		return conn, true
	}
	from := remote.AddrPort().Addr().Unmap()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.conns[from] >= g.opts.MaxConnsPerClient {
		return nil, false
	}
	g.conns[from]++
	return &countedConn{TCPConn: tcp, guard: g, from: from}, true
}

// countedConn embeds the concrete type because net/http looks for CloseWrite and ReadFrom.
type countedConn struct {
	*net.TCPConn
	guard *Guard
	from  netip.Addr
	once  sync.Once
}

func (c *countedConn) Close() error {
	c.once.Do(func() {
		g := c.guard
		g.mu.Lock()
		defer g.mu.Unlock()
		if g.conns[c.from]--; g.conns[c.from] == 0 {
			delete(g.conns, c.from)
		}
	})
	return c.TCPConn.Close()
}
