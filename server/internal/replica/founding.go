package replica

import (
	"context"
	"errors"
	"slices"
	"time"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/formation"
	"example.com/muster/server/internal/consensus"
)

var (
	pledgeCall = rpc.NewDirect[formation.Request, formation.Answer]("Formation.Pledge", capability.V1)
	// adoptCall takes the cluster's name in gossip, generation included.
	adoptCall = rpc.NewDirect[string, rpc.None]("Formation.Adopt", capability.V1)
)

var errOutage = errors.New("this server is out of raft until its data can be used; 'agent info' on it says why")

func (r *Replica) newFormation(l *life) (*formation.Runner, error) {
	o := r.opts
	config := formation.Config{ID: formation.ServerID(l.store.ID), Name: o.Name, Expect: o.Expect, PinnedClusterID: o.Pin}
	if o.Witness != nil {
		config.Witness = o.Witness.Terms()
	}
	return formation.NewRunner(formation.Options{
		Config: config, Store: l.store.Formation, Logger: r.log.Named("formation"),
		Claim: func(ctx context.Context, plan string) error { return o.Witness.Claim(ctx, plan) },
		Commit: func(plan formation.Plan, founder bool) error {
			if plan.Witness != "" {
				l.witnessed.Store(true)
				l.wg.Go(func() { r.announceOpening(l) })
			}
			self := identity{string(l.store.ID), l.clusterName(plan.ID)}
			r.self.Store(&self)
			r.peers.Announce(self.id, self.cluster)
			if l.store.Doubt() == "" {
				r.startRaft(l, plan, founder)
			} else {
				l.held.Store(&plan)
			}
			return nil
		},
		Sender: formation.SenderFunc(func(ctx context.Context, to formation.ServerID, req formation.Request) (formation.Answer, error) {
			return pledgeCall.Call(ctx, r.peers.Caller(string(to)), req)
		}),
	})
}

// Formation says how far the founding has come. During an outage it is over.
func (r *Replica) Formation() formation.Status {
	if l := r.life.Load(); l != nil {
		return l.formation.Status()
	}
	return formation.Status{Phase: formation.PhaseFormed, Expect: r.opts.Expect, ClusterID: gossip.ClusterID(r.Cluster())}
}

// ForceLeft tells the pledge protocol that a server which it may be waiting for is gone for good.
func (r *Replica) ForceLeft(name string) {
	if l := r.life.Load(); l != nil {
		l.formation.ForceLeftName(name)
	}
}

// firstElection spares a cluster that has just started the wait for raft's timers. The voters in
// sight take turns, so that they do not split the vote.
func (r *Replica) firstElection(l *life) {
	const turn = 150 * time.Millisecond
	for n := l.node; n.Leader() == "" && n.Raft().LastContact().IsZero(); {
		present, _ := r.RollCall()
		rank := slices.Index(present, n.ID())
		if !notify.Sleep(l.ctx, time.Duration(max(rank, 0)+1)*turn, nil) {
			return
		}
		if rank >= 0 && len(present) > len(n.Voters())/2 && n.Leader() == "" {
			n.Campaign()
		}
	}
}

// Discovered tells the replica that every source has been asked and every address tried.
// Until then it proposes no cluster, since it may not have met the one that exists.
func (r *Replica) Discovered() {
	r.discovered.Store(true)
	r.review.Ring()
}

// followGossip feeds every change to the pledge protocol.
func (r *Replica) followGossip(l *life) {
	for {
		servers := r.peers.Changed()
		var witness <-chan struct{}
		if r.opts.Witness != nil && r.Cluster() == "" {
			witness = r.opts.Witness.Changed()
		}
		r.updateFormation(l)
		r.news.Fire()
		select {
		case <-servers:
		case <-witness:
		case <-l.formation.Changed():
		case <-r.review:
		case <-l.ctx.Done():
			return
		}
	}
}

func (r *Replica) updateFormation(l *life) {
	view := formation.View{Discovered: r.discovered.Load()}
	for _, m := range r.peers.All() {
		if m.Status == gossip.Alive {
			view.Servers = append(view.Servers, formation.Server{
				ID: formation.ServerID(m.RaftID), Name: m.Name, Expect: m.Expect, ClusterID: gossip.ClusterID(m.Cluster), Pinned: m.Pinned,
			})
		}
	}
	// A peer may have told of a cluster whose servers are still on their way into the member list.
	view.Discovered = view.Discovered && r.peers.Cluster() == ""
	if r.opts.Witness != nil {
		permitted, _ := r.opts.Witness.Obstacle()
		view.Barred = !permitted
	}
	l.formation.SetView(view)
}

func (r *Replica) registerFormation(d *dispatch.Dispatcher) {
	dispatch.Peer(d, pledgeCall, func(_ context.Context, _ rpc.Origin, req formation.Request) (formation.Answer, error) {
		l := r.life.Load()
		if l == nil {
			return formation.Answer{}, errOutage
		}
		// The proposer's news may be a moment ahead of the loop that feeds the protocol.
		r.updateFormation(l)
		return l.formation.HandlePledge(req)
	})
	dispatch.Peer(d, adoptCall, func(_ context.Context, from rpc.Origin, cluster string) (rpc.None, error) {
		return rpc.None{}, r.beAdopted(from.RaftID, cluster)
	})
}

func (r *Replica) beAdopted(by, cluster string) error {
	l := r.life.Load()
	if l == nil || l.watch.Stalled() {
		return errOutage
	}
	if leader := l.node.Leader(); leader != "" && leader != by && r.opts.Trial.Has(consensus.GuardFork) {
		return errors.New("this server has another leader")
	}
	l.adopting.Lock()
	defer l.adopting.Unlock()
	id, mine := gossip.ClusterID(cluster), l.formation.Status().ClusterID
	if mine != "" && l.clusterName(mine) != cluster {
		return formation.ErrOtherCluster
	}
	// The generation goes to disk first: a crash in between must not leave a member of the wrong one.
	if l.clusterName(id) != cluster {
		if err := l.setGeneration(cluster); err != nil {
			return err
		}
	}
	return l.formation.Adopt(id)
}
