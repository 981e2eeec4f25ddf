package server

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/hashicorp/raft"
	autopilot "github.com/hashicorp/raft-autopilot"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/internal/consensus"
	"example.com/muster/server/state"
)

func (s *Server) registerStatus() {
	const why = "any gossip member can already see the servers, and load balancers ask with no token"
	dispatch.Direct(s.calls, calls.Ping, dispatch.Open[rpc.None](why).WithoutCertificate(), func(context.Context, rpc.Origin, rpc.None) (calls.Pong, error) {
		return s.pong(), nil
	})
	dispatch.Local(s.calls, calls.StatusLeader, dispatch.Open[rpc.None](why), func(context.Context, *dispatch.Context, rpc.None) (string, error) {
		return s.address(s.node.Leader()), nil
	})
	dispatch.Local(s.calls, calls.StatusPeers, dispatch.Open[rpc.None](why), func(context.Context, *dispatch.Context, rpc.None) ([]string, error) {
		peers := []string{}
		for _, id := range s.node.Voters() {
			peers = append(peers, cmp.Or(s.address(id), id))
		}
		slices.Sort(peers)
		return peers, nil
	})
	dispatch.Peer(s.calls, consensus.Poll, func(ctx context.Context, _ rpc.Origin, q consensus.Suspicion) (consensus.Opinion, error) {
		return s.node.Consider(ctx, q), nil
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
		return s.autopilotConfig(), nil
	})
	dispatch.Write(s.calls, calls.AutopilotSet, dispatch.Always[calls.AutopilotRequest](write), func(ctx context.Context, c *dispatch.Context, q calls.AutopilotRequest) (bool, error) {
		if q.Config.LastContactThreshold <= 0 || q.Config.ServerStabilizationTime < 0 {
			return false, rpc.Errorf(rpc.Invalid, "LastContactThreshold must be above zero, and ServerStabilizationTime not below it")
		}
		return state.AutopilotSet.Run(ctx, c.Log, q)
	})
	dispatch.Live(s.calls, calls.AutopilotHealth, dispatch.Always[rpc.None](read), func(context.Context, *dispatch.Context, rpc.None) (model.ClusterHealth, error) {
		return s.clusterHealth()
	})
}

func (s *Server) raftConfiguration() model.RaftConfiguration {
	lastIndex := map[string]uint64{s.node.ID(): s.node.Position().LastIndex}
	for _, r := range s.monitor.Reports() {
		lastIndex[r.Server.RaftID] = r.Pong.LastIndex
	}
	c := model.RaftConfiguration{Servers: []model.RaftServer{}, Index: s.state.View().Index()}
	for _, r := range s.node.Servers() {
		id := string(r.ID)
		c.Servers = append(c.Servers, model.RaftServer{
			ID: id, Node: cmp.Or(s.peers.label(id).Name, "(unknown)"), Address: s.address(id), Leader: id == s.node.Leader(),
			ProtocolVersion: "3", Voter: r.Suffrage == raft.Voter, LastIndex: lastIndex[id],
		})
	}
	slices.SortFunc(c.Servers, func(a, b model.RaftServer) int { return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.ID, b.ID)) })
	return c
}

// findPeer resolves whatever an operator calls a server to its raft ID.
func (s *Server) findPeer(peer string) (string, error) {
	var matches []string
	for _, r := range s.raftConfiguration().Servers {
		m, _ := s.peers.find(r.ID)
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

func (s *Server) removePeer(_ context.Context, _ *dispatch.Context, q calls.PeerRequest) (rpc.None, error) {
	id, err := s.findPeer(q.Peer)
	if err != nil {
		return rpc.None{}, err
	}
	if !s.canSpare(id) {
		return rpc.None{}, rpc.Errorf(rpc.Conflict, "removing %q would leave no majority of live voters; remove the dead ones first", q.Peer)
	}
	return rpc.None{}, s.removeFromRaft(id)
}

func (s *Server) transferLeader(ctx context.Context, _ *dispatch.Context, q calls.PeerRequest) (rpc.None, error) {
	if q.Peer == "" {
		return rpc.None{}, s.handOver(ctx)
	}
	id, err := s.findPeer(q.Peer)
	if err != nil || id == s.node.ID() {
		return rpc.None{}, err
	}
	if present, _ := s.rollCall(); !slices.Contains(present, id) {
		return rpc.None{}, rpc.Errorf(rpc.Conflict, "%q is not a live voter", q.Peer)
	}
	// Writes wait while a hand-over lasts, so none starts towards a server that has just gone silent.
	pingCtx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if _, err := s.ping(pingCtx, id); err != nil {
		return rpc.None{}, rpc.Errorf(rpc.Conflict, "%q is not a live voter: %v", q.Peer, err)
	}
	return rpc.None{}, s.handOverTo(ctx, id)
}

func (s *Server) clusterHealth() (model.ClusterHealth, error) {
	engine := s.autopilot.Load()
	if engine == nil {
		return model.ClusterHealth{}, rpc.ErrNoLeader
	}
	st := engine.GetState()
	health := model.ClusterHealth{Healthy: st.Healthy, FailureTolerance: st.FailureTolerance, Servers: []model.ServerHealth{}}
	for id, server := range st.Servers {
		health.Servers = append(health.Servers, model.ServerHealth{
			ID: string(id), Name: server.Server.Name, Address: s.address(string(id)), SerfStatus: string(server.Server.NodeStatus),
			Version: server.Server.Version, Leader: server.State == autopilot.RaftLeader, Voter: server.HasVotingRights(),
			LastContact: model.Duration(server.Stats.LastContact), LastTerm: server.Stats.LastTerm, LastIndex: server.Stats.LastIndex,
			Healthy: server.Health.Healthy, StableSince: server.Health.StableSince.Round(time.Second).UTC(),
		})
	}
	slices.SortFunc(health.Servers, func(a, b model.ServerHealth) int { return cmp.Compare(a.Name, b.Name) })
	return health, nil
}
