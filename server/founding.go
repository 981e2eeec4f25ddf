package server

import (
	"context"
	"fmt"
	"slices"
	"time"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/datadir"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/formation"
	"example.com/muster/server/internal/raftstore"
)

var (
	pledgeCall = rpc.NewDirect[formation.Request, formation.Answer]("Formation.Pledge", capability.V1)
	// adoptCall takes the cluster's name in gossip, generation included.
	adoptCall = rpc.NewDirect[string, rpc.None]("Formation.Adopt", capability.V1)
)

// prepareFormation loads what the server knows of its cluster.
func (s *Server) prepareFormation() (err error) {
	o := s.opts
	if s.generation, err = readGeneration(o.Dir); err != nil {
		return err
	}
	s.formation, err = formation.NewRunner(formation.Options{
		Config: formation.Config{ID: formation.ServerID(s.store.ID), Name: o.LAN.Self.Name, Expect: o.LAN.Self.Expect, PinnedClusterID: o.LAN.Pin},
		Store:  s.store.Formation, Commit: s.commit, Logger: s.log.Named("formation"),
		Sender: formation.SenderFunc(func(ctx context.Context, to formation.ServerID, req formation.Request) (formation.Answer, error) {
			return pledgeCall.Call(ctx, s.peers.Caller(string(to)), req)
		}),
	})
	return err
}

// commit starts raft, on founding, on adoption and at every later start.
func (s *Server) commit(plan formation.Plan, founder bool) error {
	s.lan.SetCluster(s.clusterName(plan.ID))
	if s.wan != nil {
		s.wan.SetCluster(plan.ID)
	}
	if err := s.node.Start(raftstore.Voters(plan)); err != nil {
		return fmt.Errorf("starting raft from %s: %w", s.opts.Dir.Join(datadir.RaftDir), err)
	}
	if founder || len(s.node.Voters()) == 1 {
		s.node.Campaign()
	}
	s.wg.Go(s.firstElection)
	return nil
}

// firstElection spares a cluster that has just started the wait for raft's timers. The voters in
// sight take turns, so that they do not split the vote.
func (s *Server) firstElection() {
	const turn = 150 * time.Millisecond
	for s.node.Leader() == "" && s.node.Raft().LastContact().IsZero() {
		present, _ := s.rollCall()
		rank := slices.Index(present, s.node.ID())
		if !notify.Sleep(s.ctx, time.Duration(max(rank, 0)+1)*turn, nil) {
			return
		}
		if rank >= 0 && len(present) > len(s.node.Voters())/2 && s.node.Leader() == "" {
			s.node.Campaign()
		}
	}
}

// Discovered tells the server that every source has been asked and every address tried.
// Until then it proposes no cluster, since it may not have met the one that exists.
func (s *Server) Discovered() {
	s.discovered.Store(true)
	s.review.Ring()
}

// updateFormation shows the pledge protocol what gossip sees.
func (s *Server) updateFormation() {
	view := formation.View{Discovered: s.discovered.Load()}
	for _, m := range s.peers.all() {
		if m.Status == gossip.Alive {
			view.Servers = append(view.Servers, formation.Server{
				ID: formation.ServerID(m.RaftID), Name: m.Name, Expect: m.Expect, ClusterID: gossip.ClusterID(m.Cluster), Pinned: m.Pinned,
			})
		}
	}
	// A peer has told of a cluster whose servers are still on their way into the member list.
	if s.lan.Cluster() != "" {
		view.Discovered = false
	}
	s.formation.SetView(view)
}

func (s *Server) registerFormation() {
	dispatch.Peer(s.calls, pledgeCall, func(_ context.Context, _ rpc.Origin, req formation.Request) (formation.Answer, error) {
		// The proposer's news may be a moment ahead of the loop that feeds the protocol.
		s.updateFormation()
		return s.formation.HandlePledge(req)
	})
	dispatch.Peer(s.calls, adoptCall, func(_ context.Context, _ rpc.Origin, cluster string) (rpc.None, error) {
		return rpc.None{}, s.beAdopted(cluster)
	})
}

func (s *Server) beAdopted(cluster string) error {
	s.adopting.Lock()
	defer s.adopting.Unlock()
	id, mine := gossip.ClusterID(cluster), s.formation.Status().ClusterID
	if mine != "" && s.clusterName(mine) != cluster {
		return formation.ErrOtherCluster
	}
	// The generation goes to disk first: a crash in between must not leave a member of the wrong one.
	if s.clusterName(id) != cluster {
		if err := s.setGeneration(cluster); err != nil {
			return err
		}
	}
	return s.formation.Adopt(id)
}
