package autoconfig

import (
	"context"
	"errors"
	"net/netip"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/rpc"
)

// ServerKeys lets a server with a cluster secret join peers whose gossip key it lacks, as after a rotation that it missed.
type ServerKeys struct {
	Finder Finder
	// LAN is nil for the WAN pool's dials, and WAN is nil without that pool.
	LAN, WAN *gossip.GrantedKeys
	Pool     *gossip.Pool
	// Settled reports that this server gossips with a working cluster, whose keys are then the right ones.
	Settled func() bool
	// Primary is set for the WAN dials of the primary datacenter, whose keys the others follow.
	Primary bool
	Logger  hclog.Logger
}

// Join is the pool's Join. If the keys differ and the peer's have the better claim, it takes those and tries again.
func (k *ServerKeys) Join(ctx context.Context, addr netip.AddrPort, onlyCluster string) gossip.Contact {
	contact := k.Pool.Join(ctx, addr, onlyCluster)
	if contact.Fault == nil || contact.Fault.Code != fault.KeyMismatch || k.Settled() {
		return contact
	}
	finder, self := k.Finder, k.Pool.Self()
	finder.RaftID, finder.ClusterID = self.RaftID, gossip.ClusterID(self.Cluster)
	server, f := finder.Find(ctx, addr, onlyCluster)
	if f != nil {
		if f.Code == fault.ServerUntrusted {
			contact.Fault = fault.New(fault.KeyMismatch, "%s has another cluster secret, or none", addr).
				Fix("give every server the same cluster_secret_file or MUSTER_CLUSTER_SECRET; 'agent secret pin' must print the same on each")
		}
		return contact
	}
	defer server.Close()
	// A server that has no cluster has no claim against one that has.
	if self.Cluster != "" && server.ClusterID == "" {
		return contact
	}
	theirs, err := calls.ServerKeys.Call(ctx, server, rpc.None{})
	if err != nil {
		return contact
	}
	own, peer := k.WAN, theirs.WAN
	if k.LAN != nil {
		own, peer = k.LAN, theirs.LAN
	}
	footing := k.footing(peer, self.Cluster == "")
	if err := errors.Join(k.LAN.Consider(theirs.LAN, footing), k.WAN.Consider(theirs.WAN, footing)); err != nil {
		k.Logger.Warn("the gossip keys are not all in place", "error", err)
	}
	if contact = k.Pool.Join(ctx, addr, onlyCluster); contact.Fault == nil {
		k.Logger.Info("took the gossip keys that another server uses", "from", server.RPC.String())
	} else if contact.Fault.Code == fault.KeyMismatch && !own.Dated().Changed.Equal(peer.Changed) {
		contact.Fault.Hint = "wait: the server whose keys are older takes the other's, when its own retry_join reaches it"
	}
	return contact
}

// footing keeps the primary datacenter from taking the keys of one that is taking its own, which could leave two settled pools.
func (k *ServerKeys) footing(peer calls.DatedKeys, fresh bool) gossip.Footing {
	switch follows := peer.Settled || (peer.Primary && !k.Primary); {
	case follows && fresh:
		return gossip.Newcomer
	case follows:
		return gossip.Outsider
	case k.Primary && !peer.Primary:
		return gossip.Senior
	case fresh:
		return gossip.Founder
	}
	return gossip.Equal
}
