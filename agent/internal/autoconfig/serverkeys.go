package autoconfig

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/rpc"
)

// ServerKeys lets a server with a cluster secret join peers whose gossip key has been rotated since it last had it.
type ServerKeys struct {
	Finder Finder
	// WAN is nil without that pool.
	LAN, WAN  *gossip.GrantedKeys
	Pool      *gossip.Pool
	HasLeader func() bool
	Logger    hclog.Logger

	mu sync.Mutex
}

// Join is the pool's Join. If the keys differ, it takes the peer's where those have the better claim, and tries again.
func (k *ServerKeys) Join(ctx context.Context, addr netip.AddrPort, onlyCluster string) gossip.Contact {
	contact := k.Pool.Join(ctx, addr, onlyCluster)
	if contact.Fault == nil || contact.Fault.Code != fault.KeyMismatch || k.HasLeader() {
		return contact
	}
	finder, self := k.Finder, k.Pool.Self()
	if finder.RaftID = self.RaftID; self.Cluster != "" {
		finder.ClusterID = gossip.ClusterID(self.Cluster)
	}
	server, f := finder.Find(ctx, addr, onlyCluster)
	if f != nil {
		if f.Code == fault.ServerUntrusted {
			contact.Fault = fault.New(fault.KeyMismatch, "%s has another cluster secret, or none", addr).
				Fix("give every server the same cluster_secret_file or MUSTER_CLUSTER_SECRET; 'agent secret pin' must print the same on each")
		}
		return contact
	}
	defer server.Close()
	theirs, err := calls.ServerKeys.Call(ctx, server, rpc.None{})
	if err != nil || !theirs.Formed {
		return contact
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	// Two that have no leader cannot tell whose keys are newer, so each learns to read the other.
	replace := theirs.HasLeader || self.Cluster == ""
	if err := errors.Join(take(k.LAN, theirs.LAN, replace), take(k.WAN, theirs.WAN, replace)); err != nil {
		k.Logger.Warn("the gossip keys are not all in place", "error", err)
	}
	if contact = k.Pool.Join(ctx, addr, onlyCluster); contact.Fault == nil {
		k.Logger.Info("took the gossip keys from another server, since they had been rotated", "from", server.RPC.String())
	}
	return contact
}

func take(mine *gossip.GrantedKeys, theirs [][]byte, replace bool) error {
	switch {
	case mine == nil || len(theirs) == 0:
		return nil
	case replace:
		return mine.Replace(theirs)
	}
	return mine.Replace(slices.Concat(mine.Ring.GetKeys(), theirs))
}
