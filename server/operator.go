package server

import (
	"cmp"
	"context"
	"slices"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/state"
)

func (s *Server) registerStatus() {
	const why = "any gossip member can already see the servers, and load balancers ask with no token"
	dispatch.Local(s.calls, calls.StatusLeader, dispatch.Open[rpc.None](why), func(context.Context, *dispatch.Context, rpc.None) (string, error) {
		return s.address(s.replica.Leader()), nil
	})
	dispatch.Local(s.calls, calls.StatusPeers, dispatch.Open[rpc.None](why), func(context.Context, *dispatch.Context, rpc.None) ([]string, error) {
		peers := []string{}
		for _, id := range s.replica.Voters() {
			peers = append(peers, cmp.Or(s.address(id), id))
		}
		slices.Sort(peers)
		return peers, nil
	})
}

// address returns a server's last known RPC address, or "".
func (s *Server) address(id string) string {
	if l := s.peers.label(id); l.Addr.IsValid() {
		return l.Addr.String()
	}
	return ""
}

func (s *Server) registerOperator() {
	read, write := acl.Read(acl.Operator, ""), acl.Write(acl.Operator, "")
	dispatch.Local(s.calls, calls.RaftConfiguration, dispatch.Always[rpc.None](read), func(context.Context, *dispatch.Context, rpc.None) (model.RaftConfiguration, error) {
		return s.raftConfiguration(), nil
	})
	dispatch.Write(s.calls, calls.RaftRemovePeer, dispatch.Always[calls.PeerRequest](write), dispatch.Acting(s.removePeer))
	dispatch.Write(s.calls, calls.RaftTransferLeader, dispatch.Always[calls.PeerRequest](write), dispatch.Acting(s.transferLeader))
	dispatch.Live(s.calls, calls.AutopilotGet, dispatch.Always[rpc.None](read), func(context.Context, *dispatch.Context, rpc.None) (model.AutopilotConfig, error) {
		return s.replica.AutopilotSettings(), nil
	})
	dispatch.Write(s.calls, calls.AutopilotSet, dispatch.Always[calls.AutopilotRequest](write), func(ctx context.Context, c *dispatch.Context, q calls.AutopilotRequest) (bool, error) {
		if q.Config.LastContactThreshold <= 0 || q.Config.ServerStabilizationTime < 0 {
			return false, rpc.Errorf(rpc.Invalid, "LastContactThreshold must be above zero, and ServerStabilizationTime not below it")
		}
		return state.AutopilotSet.Run(ctx, c.Log, q)
	})
	dispatch.Live(s.calls, calls.AutopilotHealth, dispatch.Always[rpc.None](read), func(ctx context.Context, _ *dispatch.Context, _ rpc.None) (model.ClusterHealth, error) {
		return s.replica.Health(ctx, s.address)
	})
	s.registerReports()
}

func (s *Server) raftConfiguration() model.RaftConfiguration {
	lastIndex := map[string]uint64{s.replica.ID(): s.replica.End().Index}
	for _, r := range s.monitor.Reports() {
		lastIndex[r.Server.RaftID] = r.Pong.LastIndex
	}
	c := model.RaftConfiguration{Servers: []model.RaftServer{}, Index: s.state.View().Index(), Capability: s.replica.Level()}
	for _, r := range s.replica.Servers() {
		id := string(r.ID)
		m, _ := s.peers.Find(id)
		c.Servers = append(c.Servers, model.RaftServer{
			ID: id, Node: cmp.Or(s.peers.label(id).Name, "(unknown)"), Address: s.address(id), Leader: id == s.replica.Leader(),
			ProtocolVersion: "3", Voter: r.Suffrage == raft.Voter, LastIndex: lastIndex[id], Release: m.Build, Capability: m.Capability,
		})
	}
	slices.SortFunc(c.Servers, func(a, b model.RaftServer) int { return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.ID, b.ID)) })
	return c
}

// findPeer resolves whatever an operator calls a server to its raft ID.
func (s *Server) findPeer(peer string) (string, error) {
	var matches []string
	for _, r := range s.raftConfiguration().Servers {
		m, _ := s.peers.Find(r.ID)
		if peer != "" && slices.Contains([]string{r.ID, r.Node, r.Address, m.ID}, peer) {
			matches = append(matches, r.ID)
		}
	}
	switch len(matches) {
	case 0:
		return "", rpc.Errorf(rpc.Internal, "%q was not found in the Raft configuration; 'agent operator raft list-peers' shows who is in it", peer)
	case 1:
		return matches[0], nil
	}
	return "", rpc.Errorf(rpc.Invalid, "%q matches %d servers; give the ID from 'agent operator raft list-peers'", peer, len(matches))
}

func (s *Server) removePeer(ctx context.Context, _ *dispatch.Context, q calls.PeerRequest) (rpc.None, error) {
	id, err := s.findPeer(q.Peer)
	if err != nil {
		return rpc.None{}, err
	}
	if !s.replica.CanSpare(id) {
		return rpc.None{}, rpc.Errorf(rpc.Conflict, "removing %q would leave no majority of live voters; remove the dead ones first", q.Peer)
	}
	return rpc.None{}, s.replica.Remove(ctx, id)
}

func (s *Server) transferLeader(ctx context.Context, _ *dispatch.Context, q calls.PeerRequest) (rpc.None, error) {
	if q.Peer == "" {
		return rpc.None{}, s.replica.HandOver(ctx)
	}
	id, err := s.findPeer(q.Peer)
	if err != nil || id == s.replica.ID() {
		return rpc.None{}, err
	}
	return rpc.None{}, s.replica.HandOverTo(ctx, id)
}
