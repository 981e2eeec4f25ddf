package harness

import (
	"io"
	"net"
	"net/netip"
	"sync"
	"testing"
)

// Listen serves each connection to addr until the test ends.
func Listen(t testing.TB, addr string, serve func(net.Conn)) {
	t.Helper()
	l, err := net.Listen("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
}

// ForwardTCP is the TCP half of a port mapping.
func ForwardTCP(t testing.TB, from, to string) {
	t.Helper()
	Listen(t, from, func(in net.Conn) {
		out, err := net.Dial("tcp", to)
		if err != nil {
			return
		}
		defer out.Close()
		go func() {
			_, _ = io.Copy(out, in)
			_ = out.(*net.TCPConn).CloseWrite()
		}()
		_, _ = io.Copy(in, out)
	})
}

// ForwardUDP is the UDP half of a port mapping, with a socket for each sender as a NAT has.
func ForwardUDP(t testing.TB, from, to string) {
	t.Helper()
	front, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.MustParseAddrPort(from)))
	if err != nil {
		t.Fatal(err)
	}
	var wg sync.WaitGroup
	t.Cleanup(func() {
		_ = front.Close()
		wg.Wait()
	})
	wg.Go(func() {
		backs, packet := map[netip.AddrPort]net.Conn{}, make([]byte, 2048)
		for {
			n, sender, err := front.ReadFromUDPAddrPort(packet)
			if err != nil {
				return
			}
			if backs[sender] == nil {
				back, err := net.Dial("udp", to)
				if err != nil {
					continue
				}
				defer back.Close()
				backs[sender] = back
				wg.Go(func() {
					reply := make([]byte, 2048)
					for n, err := back.Read(reply); err == nil; n, err = back.Read(reply) {
						_, _ = front.WriteToUDPAddrPort(reply[:n], sender)
					}
				})
			}
			_, _ = backs[sender].Write(packet[:n])
		}
	})
}
