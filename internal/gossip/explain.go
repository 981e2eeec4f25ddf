package gossip

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/netip"
	"time"

	"example.com/muster/internal/fault"
	"example.com/muster/internal/transport"
)

func dialFault(addr netip.AddrPort, connected bool, err error) *fault.Fault {
	switch {
	case fault.IsRefused(err):
		return fault.New(fault.Refused, "%s refused the connection", addr).
			Fix("start the agent there, or correct the address; if it runs, check its bind_addr and that its gossip port is %d", addr.Port())
	case connected:
		return fault.New(fault.Timeout, "%s accepted the connection and gave no answer (%s)", addr, fault.Brief(err)).
			Fix("check that an agent runs there, is not suspended, and gossips on port %d", addr.Port())
	}
	return fault.New(fault.Timeout, "%s cannot be reached (%s)", addr, fault.Brief(err)).
		Fix("allow TCP and UDP port %d from this host to %s in firewalls and security groups, and check the route", addr.Port(), addr.Addr())
}

// keyFault takes no side, since either agent may be the one with the mistake.
func keyFault(peer string, mine Keys, peerHasKey bool) *fault.Fault {
	const same = "set encrypt to the same key on both ('agent keyring -list' on a member shows it), and restart the one that changed"
	switch {
	case !mine.on():
		return fault.New(fault.KeyMismatch, "%s encrypts its gossip and this agent has no key", peer).Fix(same)
	case !peerHasKey:
		return fault.New(fault.KeyMismatch, "this agent encrypts its gossip and %s has no key, or has encrypt_verify_outgoing off", peer).Fix(same)
	case !mine.VerifyOutgoing:
		return fault.New(fault.KeyMismatch, "%s has a different gossip key, or refuses the plain text that this agent sends", peer).
			Fix("turn encrypt_verify_outgoing on here before encrypt_verify_incoming elsewhere, and check that encrypt is the same")
	}
	return fault.New(fault.KeyMismatch, "%s has a different gossip key", peer).Fix(same)
}

// identifyStranger works out what answered a hello in another protocol, or hung up on it.
func (g greeter) identifyStranger(ctx context.Context, addr netip.AddrPort, said []byte) *fault.Fault {
	const tlsAlert = 0x15
	what := "something that is not gossip"
	switch {
	case bytes.HasPrefix(said, []byte("HTTP/")):
		what = "an HTTP server"
	case transport.IsGreeting(said):
		what = "a server's RPC port"
	case len(said) > 0 && said[0] == tlsAlert:
		what = "a TLS server"
	case g.speaksMemberlist(ctx, addr):
		return fault.New(fault.OtherCluster, "%s is a Consul agent, or another program that gossips with serf", addr).
			Fix("Muster and Consul cannot share a cluster: take that address out of retry_join, or narrow the filter that finds it")
	case len(said) == 0:
		// An agent that is just stopping hangs up in the same way.
		if _, err := g.connect(ctx, addr, func(net.Conn) error { return nil }); err != nil {
			return dialFault(addr, false, err)
		}
		what = "something that hangs up on gossip, such as a DNS or HTTPS port, or a proxy with no agent behind it"
	}
	return fault.New(fault.WrongPort, "%s is %s", addr, what).
		Fix("join the gossip port (ports.serf_lan, 8301 by default; 8302 for the WAN), not the RPC, HTTP or DNS port")
}

// speaksMemberlist sends plain memberlist's TCP ping, which changes nothing at the other end.
func (g greeter) speaksMemberlist(ctx context.Context, addr netip.AddrPort) bool {
	const (
		ping = "\x00\x81\xa5SeqNo\x01"
		// The first byte of an ack, or of a compressed, encrypted or error message.
		replies = "\x02\x09\x0a\x0d"
	)
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	first := make([]byte, 1)
	_, err := g.connect(ctx, addr, func(conn net.Conn) error {
		if _, err := io.WriteString(conn, ping); err != nil {
			return err
		}
		_, err := io.ReadFull(conn, first)
		return err
	})
	return err == nil && bytes.Contains([]byte(replies), first)
}

// mismatch says why two agents may never share a pool, whatever their clusters. It reads the same on both.
func mismatch(a, b card) *fault.Fault {
	switch {
	case a.WAN != b.WAN:
		if b.WAN {
			a, b = b, a
		}
		return fault.New(fault.WrongPort, "%s is a WAN gossip port and %s is a LAN one", a.Member, b.Member).
			Fix("retry_join takes ports.serf_lan (8301 by default), and retry_join_wan takes ports.serf_wan (8302)")
	case !a.WAN && a.Datacenter != b.Datacenter:
		return fault.New(fault.WrongDatacenter, "%s is in datacenter %q and %s is in %q", a.Member, a.Datacenter, b.Member, b.Datacenter).
			Fix("give both the same datacenter, or link the two datacenters' servers with retry_join_wan")
	case a.WAN && a.Datacenter == b.Datacenter && a.Cluster != "" && b.Cluster != "" && a.Cluster != b.Cluster:
		return fault.New(fault.OtherCluster, "%s and %s are different clusters that both call themselves %q", a.Member, b.Member, a.Datacenter).
			Fix("give each cluster its own datacenter name")
	}
	return nil
}

func clusterFault(a, b card) *fault.Fault {
	if ClusterID(a.Fence) == ClusterID(b.Fence) {
		return fault.New(fault.OtherCluster, "%s and %s are on different sides of an 'agent recover' of cluster %s", a.Member, b.Member, ClusterID(a.Fence)).
			Fix("stop each server that the recovery left out, delete its data directory and start it again")
	}
	return fault.New(fault.OtherCluster, "%s is in cluster %s and %s is in cluster %s", a.Member, ClusterID(a.Fence), b.Member, ClusterID(b.Fence)).
		Fix("clusters never merge: narrow retry_join to one of them, or, to give one up, stop its servers and delete their data directories")
}

func pinFault(pinned, other card) *fault.Fault {
	theirs := "no cluster yet"
	if other.Fence != "" {
		theirs = "cluster " + ClusterID(other.Fence)
	}
	return fault.New(fault.OtherCluster, "%s has cluster_id %s and %s has %s", pinned.Member, pinned.Pin, other.Member, theirs).
		Fix("point retry_join at that cluster, or correct or remove cluster_id")
}

// senior reports whether a is more likely than b to be the original of two agents with one identity.
func senior(a, b card) bool {
	if a.Copied != b.Copied {
		return b.Copied
	}
	if a.Anchored != b.Anchored {
		return a.Anchored
	}
	return a.Uptime > b.Uptime
}

// cloneFault says which identity the newcomer shares with a running member.
func cloneFault(newcomer card, member Member) *fault.Fault {
	file := func(name string) string { return newcomer.DataDir + name }
	switch {
	case newcomer.RaftID != "" && newcomer.RaftID == member.RaftID:
		return fault.New(fault.IDConflict, "%s runs from a copy of the data directory of %s", newcomer.Member, member).
			Fix("stop the copy, remove its %s and %s, give it its own node_name and start it again", file("node-id"), file("raft"))
	case newcomer.ID == member.ID:
		return fault.New(fault.IDConflict, "%s has the same node ID, %s, as the live member %s", newcomer.Member, member.ID, member).
			Fix("stop the copy, remove its %s (and node_id from its config), give it its own node_name and start it again", file("node-id"))
	case newcomer.Name == member.Name:
		return fault.New(fault.NameConflict, "%s has the same name as the live member %s", newcomer.Member, member).
			Fix("give one of them another node_name; if it is a cloned image, also remove its %s", file("node-id"))
	}
	return nil
}
