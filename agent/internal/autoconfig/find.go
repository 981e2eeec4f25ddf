package autoconfig

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"net/netip"
	"strings"
	"time"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/rpc"
	"example.com/muster/internal/tlsconf"
	"example.com/muster/internal/transport"
)

const helloWait = 5 * time.Second

// Finder reaches servers that this agent cannot gossip with.
type Finder struct {
	Bind       netip.Addr
	TLS        *tlsconf.Configurator
	Datacenter string
	// ClusterID is the config's.
	ClusterID string
	Allowed   gossip.Networks
	// RaftID is set on a server, and WAN if the other may be in any datacenter.
	RaftID string
	WAN    bool
}

// Server is one whose certificate has been checked.
type Server struct {
	rpc.Caller
	calls.AttestGreeting
	RPC, Gossip netip.AddrPort
	Close       func()
}

func (s Server) leaderless() *fault.Fault {
	return fault.New(fault.QuorumShort, "the server at %s has no leader, so it can admit nobody yet", s.RPC).
		Fix("this is retried; if it lasts, run 'agent info' on that server")
}

// Find connects to the server whose gossip or RPC port is at addr. Nothing is sent before its certificate is checked.
func (f Finder) Find(ctx context.Context, addr netip.AddrPort, onlyCluster string) (s Server, failure *fault.Fault) {
	if failure = f.Allowed.Check(addr.Addr(), f.WAN); failure != nil {
		return s, failure
	}
	target, failure := gossip.Locate(ctx, f.Bind, addr)
	if failure != nil {
		return s, failure
	}
	// What it says of its datacenter is only a hint at the name to ask of its certificate.
	if s.RPC = target.Addr; !f.WAN {
		target.Datacenter = ""
	} else if target.Datacenter != f.Datacenter {
		f.ClusterID, onlyCluster = "", ""
	}
	conns := transport.NewPool(&transport.Dialer{Bind: f.Bind, TLS: f.TLS, MaxResponse: 1 << 20, Self: func() transport.Identity {
		return transport.Identity{Datacenter: f.Datacenter, RaftID: f.RaftID}
	}})
	s.Caller, s.Close = conns.To(target), conns.Close
	ctx, cancel := context.WithTimeout(ctx, helloWait)
	defer cancel()
	var err error
	if s.AttestGreeting, err = calls.AttestHello.Call(ctx, s, rpc.None{}); err != nil {
		failure = f.unreached(s.RPC, err)
	} else if want := cmp.Or(f.ClusterID, onlyCluster); want != "" && s.ClusterID != "" && s.ClusterID != want {
		failure = fault.New(fault.OtherCluster, "the server at %s is in cluster %s, not %s", s.RPC, s.ClusterID, want).
			Fix("point retry_join at that cluster, or correct or remove cluster_id")
	}
	if s.Gossip = addr; addr == s.RPC {
		s.Gossip = netip.AddrPortFrom(addr.Addr(), s.GossipPort)
	}
	if failure != nil {
		s.Close()
	}
	return s, failure
}

func (f Finder) unreached(addr netip.AddrPort, err error) *fault.Fault {
	if wrong, ok := errors.AsType[x509.HostnameError](err); ok {
		for _, name := range wrong.Certificate.DNSNames {
			if labels := strings.Split(name, "."); len(labels) > 2 && labels[0] == "server" && labels[1] != f.Datacenter {
				return fault.New(fault.WrongDatacenter, "the server at %s is in datacenter %q and this agent is in %q", addr, labels[1], f.Datacenter).
					Fix("give this agent the servers' datacenter, or make retry_join find its own")
			}
		}
	}
	switch cause, hint, isTLS := tlsconf.Explain(err); {
	case cause == tlsconf.CausePlainText:
		return fault.New(fault.ServerUntrusted, "the server at %s has no certificate, so it was shown no proof", addr).
			Fix("give the servers cluster_secret_file; if they have it, this is not one of them")
	case isTLS:
		return fault.New(fault.ServerUntrusted, "the server at %s failed the check (%s), so it was shown no proof: %v", addr, cause, fault.Brief(err)).Fix("%s", hint)
	case rpc.Is(err, rpc.Unsupported):
		return fault.New(fault.ReleaseTooOld, "%v", err).Fix("upgrade the servers before the clients")
	}
	return fault.New(fault.RPCUnreachable, "a server gossips there, but its RPC port does not answer: %v", err).
		Fix("allow TCP port %d from every agent to the servers", addr.Port())
}
