package gossip

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/memberlist"

	"example.com/muster/internal/notify"
)

// The first byte of everything on the gossip port. None is a message type of plain memberlist.
const (
	markGossip = 0xF5
	markEcho   = 0xF6
	markHello  = 0xF7
)

// fence precedes every gossip packet and stream: the mark, then hashes of the pool and the cluster.
// Traffic from another pool or cluster is dropped before memberlist sees it, so remembered addresses
// and bridging agents cannot leak members or events. It separates; the gossip key authenticates.
type fence [13]byte

const fenceClusterAt = 5

func newFence(pool, cluster string) *fence {
	f := &fence{markGossip}
	sum := sha256.Sum256([]byte(pool))
	copy(f[1:fenceClusterAt], sum[:])
	if cluster != "" {
		sum = sha256.Sum256([]byte(cluster))
		copy(f[fenceClusterAt:], sum[:])
	}
	return f
}

func (f *fence) admits(o *fence) bool {
	var none [len(fence{}) - fenceClusterAt]byte
	mine, theirs := f[fenceClusterAt:], o[fenceClusterAt:]
	return bytes.Equal(f[:fenceClusterAt], o[:fenceClusterAt]) &&
		(bytes.Equal(mine, theirs) || bytes.Equal(mine, none[:]) || bytes.Equal(theirs, none[:]))
}

const (
	// maxUnidentified bounds the connections that have not yet shown what they are.
	maxUnidentified = 1024
	firstByteWait   = 10 * time.Second
)

// network is memberlist's transport. It shares the port with the hello and echo protocols.
type network struct {
	bind    netip.Addr
	sockets Sockets
	tcp     net.Listener
	udp     PacketConn
	// allowed is set before serve.
	allowed Networks

	fence atomic.Pointer[fence]
	// open is false until this agent has a cluster or has greeted a peer. Until then a cluster that
	// remembers this address cannot pull the agent in against its config.
	open atomic.Bool

	packets chan *memberlist.Packet
	streams chan net.Conn
	echoes  *echoes

	ctx  context.Context
	stop context.CancelFunc
	wg   sync.WaitGroup
}

func listen(sockets Sockets, bind netip.AddrPort) (*network, error) {
	sockets = orSystem(sockets)
	tcp, udp, err := sockets.Listen(bind)
	if err != nil {
		return nil, err
	}
	n := &network{sockets: sockets, bind: bind.Addr(), tcp: tcp, udp: udp, packets: make(chan *memberlist.Packet), streams: make(chan net.Conn)}
	n.ctx, n.stop = context.WithCancel(context.Background())
	return n, nil
}

func (n *network) port() uint16 { return n.tcp.Addr().(*net.TCPAddr).AddrPort().Port() }

func (n *network) serve(instance instance, hello func(context.Context, net.Conn)) {
	n.echoes = newEchoes(n.udp, instance)
	n.wg.Go(n.readPackets)
	n.wg.Go(func() {
		slots := make(chan struct{}, maxUnidentified)
		for n.ctx.Err() == nil {
			conn, err := n.tcp.Accept()
			if err != nil {
				notify.Sleep(n.ctx, 50*time.Millisecond, nil)
				continue
			}
			select {
			case slots <- struct{}{}:
				n.wg.Go(func() {
					n.sort(conn, hello)
					<-slots
				})
			default:
				_ = conn.Close()
			}
		}
	})
}

// sort hands a connection to the protocol that its first byte names.
func (n *network) sort(conn net.Conn, hello func(context.Context, net.Conn)) {
	defer context.AfterFunc(n.ctx, func() { _ = conn.Close() })()
	_ = conn.SetDeadline(time.Now().Add(firstByteWait))
	var theirs fence
	if _, err := io.ReadFull(conn, theirs[:1]); err == nil && theirs[0] == markHello {
		hello(n.ctx, conn)
	} else if theirs[0] == markGossip && n.allowed.Has(remoteAddr(conn)) {
		if _, err := io.ReadFull(conn, theirs[1:]); err == nil && n.admits(&theirs) {
			select {
			case n.streams <- conn:
				return
			case <-n.ctx.Done():
			}
		}
	}
	_ = conn.Close()
}

func (n *network) admits(theirs *fence) bool { return n.open.Load() && n.fence.Load().admits(theirs) }

func (n *network) readPackets() {
	buf := make([]byte, 64<<10)
	for n.ctx.Err() == nil {
		size, from, err := n.udp.ReadFromUDPAddrPort(buf)
		switch packet := buf[:max(size, 0)]; {
		case err != nil || size == 0 || !n.allowed.Has(from.Addr()):
		case packet[0] == markEcho:
			n.echoes.receive(packet, from)
		case size > len(fence{}) && n.admits((*fence)(packet)):
			select {
			case n.packets <- &memberlist.Packet{Buf: bytes.Clone(packet[len(fence{}):]), From: net.UDPAddrFromAddrPort(from), Timestamp: time.Now()}:
			case <-n.ctx.Done():
			}
		}
	}
}

func (n *network) FinalAdvertiseAddr(ip string, port int) (net.IP, int, error) {
	addr, err := netip.ParseAddr(ip)
	return addr.AsSlice(), port, err
}

func (n *network) WriteTo(b []byte, addr string) (time.Time, error) {
	to, err := netip.ParseAddrPort(addr)
	if err != nil {
		return time.Time{}, err
	}
	// A firewall's refusal is a lost packet like any other; as an error it would skip the TCP fallback.
	_, _ = n.udp.WriteToUDPAddrPort(bytes.Join([][]byte{n.fence.Load()[:], b}, nil), to)
	return time.Now(), nil
}

func (n *network) DialTimeout(addr string, timeout time.Duration) (net.Conn, error) {
	to, err := netip.ParseAddrPort(addr)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(n.ctx, timeout)
	defer cancel()
	conn, err := n.sockets.Dial(ctx, n.bind, to)
	if err != nil {
		return nil, err
	}
	if _, err := conn.Write(n.fence.Load()[:]); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("writing to %s: %w", addr, err)
	}
	return conn, nil
}

func (n *network) PacketCh() <-chan *memberlist.Packet { return n.packets }

func (n *network) StreamCh() <-chan net.Conn { return n.streams }

func (n *network) Shutdown() error {
	if n.ctx.Err() != nil {
		return nil
	}
	n.stop()
	err := errors.Join(n.tcp.Close(), n.udp.Close())
	n.wg.Wait()
	return err
}
