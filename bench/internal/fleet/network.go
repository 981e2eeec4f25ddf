package fleet

import (
	"bytes"
	"context"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"example.com/muster/internal/gossip"
)

const (
	// delay is one way. Bandwidth has no limit.
	delay = 500 * time.Microsecond
	// packetLoss applies to UDP alone.
	packetLoss = 0.01
	// backlog is how many packets or connections may wait for a host.
	backlog = 128
)

// network has every host from the start, so that it needs no lock.
type network map[netip.AddrPort]*host

type packet struct {
	data []byte
	from netip.AddrPort
	due  time.Time
}

// host is one machine: its gossip.Sockets, and the listener and packet socket of its one port.
type host struct {
	network network
	addr    netip.AddrPort
	packets chan packet
	conns   chan net.Conn
	closed  chan struct{}
	// up is false before the host starts and after it is lost. It is then silent, and refuses nothing.
	up atomic.Bool
	// sent counts payloads, without the headers of IP, TCP and UDP.
	sent, sentInPackets atomic.Int64
}

func (n network) add(addr netip.AddrPort) *host {
	n[addr] = &host{network: n, addr: addr, packets: make(chan packet, backlog), conns: make(chan net.Conn, backlog), closed: make(chan struct{})}
	return n[addr]
}

// reach returns nil if nothing gets from h to that address.
func (h *host) reach(addr netip.AddrPort) *host {
	if peer := h.network[addr]; peer != nil && peer.up.Load() && h.up.Load() {
		return peer
	}
	return nil
}

func (h *host) Listen(netip.AddrPort) (net.Listener, gossip.PacketConn, error) {
	h.up.Store(true)
	return listener{h}, packetConn{h}, nil
}

func (h *host) Dial(ctx context.Context, _ netip.Addr, to netip.AddrPort) (net.Conn, error) {
	time.Sleep(2 * delay)
	if peer := h.reach(to); peer != nil {
		near, far := net.Pipe()
		select {
		case peer.conns <- stream{far, peer, h}:
			return stream{near, h, peer}, nil
		default:
		}
	}
	<-ctx.Done()
	return nil, &net.OpError{Op: "dial", Net: "tcp", Err: ctx.Err()}
}

type listener struct{ *host }

func (l listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.addr) }

func (l listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// Close closes the packet socket too.
func (l listener) Close() error {
	l.up.Store(false)
	close(l.closed)
	return nil
}

type stream struct {
	net.Conn
	local, remote *host
}

func (s stream) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(s.remote.addr) }

func (s stream) Write(b []byte) (int, error) {
	time.Sleep(delay)
	s.local.sent.Add(int64(len(b)))
	return s.Conn.Write(b)
}

type packetConn struct{ *host }

func (packetConn) Close() error { return nil }

func (c packetConn) WriteToUDPAddrPort(b []byte, to netip.AddrPort) (int, error) {
	c.sent.Add(int64(len(b)))
	c.sentInPackets.Add(int64(len(b)))
	if peer := c.reach(to); peer != nil && rand.Float64() >= packetLoss {
		select {
		case peer.packets <- packet{bytes.Clone(b), c.addr, time.Now().Add(delay)}:
		default:
		}
	}
	return len(b), nil
}

func (c packetConn) ReadFromUDPAddrPort(b []byte) (int, netip.AddrPort, error) {
	select {
	case p := <-c.packets:
		time.Sleep(time.Until(p.due))
		return copy(b, p.data), p.from, nil
	case <-c.closed:
		return 0, netip.AddrPort{}, net.ErrClosed
	}
}
