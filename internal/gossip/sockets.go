package gossip

import (
	"context"
	"net"
	"net/netip"

	"example.com/muster/internal/fault"
)

// Sockets are all that a pool asks of the network, so that a fleet can run on one in memory.
type Sockets interface {
	// Listen opens one port for both streams and packets. The listener's address is a *net.TCPAddr.
	Listen(bind netip.AddrPort) (net.Listener, PacketConn, error)
	Dial(ctx context.Context, bind netip.Addr, to netip.AddrPort) (net.Conn, error)
}

// PacketConn is the part of *net.UDPConn that a pool uses.
type PacketConn interface {
	ReadFromUDPAddrPort(b []byte) (int, netip.AddrPort, error)
	WriteToUDPAddrPort(b []byte, to netip.AddrPort) (int, error)
	Close() error
}

const udpBuffer = 2 << 20

type systemSockets struct{}

func orSystem(s Sockets) Sockets {
	if s == nil {
		return systemSockets{}
	}
	return s
}

func (systemSockets) Listen(bind netip.AddrPort) (net.Listener, PacketConn, error) {
	// With port 0, the UDP port that matches the chosen TCP one may be taken.
	for try := 0; ; try++ {
		tcp, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(bind))
		if err != nil {
			return nil, nil, err
		}
		port := tcp.Addr().(*net.TCPAddr).AddrPort().Port()
		udp, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(bind.Addr(), port)))
		if err == nil {
			_ = udp.SetReadBuffer(udpBuffer)
			return tcp, udp, nil
		}
		if _ = tcp.Close(); bind.Port() != 0 || try == 10 {
			return nil, nil, err
		}
	}
}

func (systemSockets) Dial(ctx context.Context, bind netip.Addr, to netip.AddrPort) (net.Conn, error) {
	return fault.Dialer(bind, to).DialContext(ctx, "tcp", to.String())
}
