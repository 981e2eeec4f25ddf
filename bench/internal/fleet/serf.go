package fleet

import (
	"bytes"
	"context"
	"net"
	"net/netip"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/memberlist"
	"github.com/hashicorp/serf/serf"

	"example.com/muster/internal/notify"
	"example.com/muster/internal/version"
)

// serfAgent is the baseline: serf at its defaults, with the key and tags of a Muster client.
type serfAgent struct{ *serf.Serf }

func startSerf(m *member) (agent, error) {
	events := make(chan serf.Event, 256)
	c := serf.DefaultConfig()
	c.NodeName, c.EventCh, c.Logger = m.name, events, quietLog().StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug})
	c.Tags = map[string]string{"role": "node", "id": m.id, "dc": datacenter, "build": version.Muster, "vsn": "2", "segment": "", "cap": "2", "cluster": clusterID}
	c.MemberlistConfig.Logger, c.MemberlistConfig.Keyring, c.MemberlistConfig.Transport = c.Logger, keyring(), newTransport(m.host)
	s, err := serf.Create(c)
	if err != nil {
		return nil, err
	}
	go func() {
		for {
			select {
			case event := <-events:
				if e, ok := event.(serf.MemberEvent); ok {
					for _, about := range e.Members {
						m.hear(e.Type.String(), about.Name)
					}
				}
			case <-s.ShutdownCh():
				return
			}
		}
	}()
	return serfAgent{s}, nil
}

func (a serfAgent) join(ctx context.Context, servers []netip.AddrPort) {
	var addrs []string
	for _, addr := range servers {
		addrs = append(addrs, addr.String())
	}
	for {
		if n, _ := a.Join(addrs, true); n > 0 || !notify.Sleep(ctx, time.Second, nil) {
			return
		}
	}
}

func (serfAgent) troubled() bool { return false }

func (a serfAgent) Close() error { return a.Shutdown() }

// transport puts plain memberlist on a host.
type transport struct {
	host    *host
	packets chan *memberlist.Packet
}

func newTransport(h *host) transport {
	t := transport{h, make(chan *memberlist.Packet)}
	_, conn, _ := h.Listen(h.addr)
	go func() {
		for buf := make([]byte, 64<<10); ; {
			n, from, err := conn.ReadFromUDPAddrPort(buf)
			if err != nil {
				return
			}
			select {
			case t.packets <- &memberlist.Packet{Buf: bytes.Clone(buf[:n]), From: net.UDPAddrFromAddrPort(from), Timestamp: time.Now()}:
			case <-h.closed:
			}
		}
	}()
	return t
}

func (t transport) FinalAdvertiseAddr(string, int) (net.IP, int, error) {
	return t.host.addr.Addr().AsSlice(), int(t.host.addr.Port()), nil
}

func (t transport) WriteTo(b []byte, addr string) (time.Time, error) {
	_, err := packetConn{t.host}.WriteToUDPAddrPort(b, netip.MustParseAddrPort(addr))
	return time.Now(), err
}

func (t transport) DialTimeout(addr string, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return t.host.Dial(ctx, t.host.addr.Addr(), netip.MustParseAddrPort(addr))
}

func (t transport) PacketCh() <-chan *memberlist.Packet { return t.packets }

func (t transport) StreamCh() <-chan net.Conn { return t.host.conns }

func (t transport) Shutdown() error { return listener{t.host}.Close() }
