package replica

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	autopilot "github.com/hashicorp/raft-autopilot"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/disk"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/model"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/internal/consensus"
	"example.com/muster/server/internal/raftstore"
)

const (
	// proofLife is how long a commit shows that writes work.
	proofLife = 2 * time.Second
	proofWait = 2 * time.Second
)

// health is what the replica remembers between the questions about it.
type health struct {
	renewal   atomic.Pointer[raftstore.Renewal]
	mendError atomic.Pointer[error]
	// quietTicks counts the ticks with no leader that commits.
	quietTicks atomic.Int64

	mu    sync.Mutex
	mends []time.Time
	// provedAt is when the last barrier that committed was begun. proving is closed when the one under way ends.
	provedAt time.Time
	proving  chan struct{}
}

func (h *health) leaderless() time.Duration {
	return time.Duration(h.quietTicks.Load()) * disk.TickEvery
}

func (r *Replica) hasWorkingLeader(n *consensus.Node) bool {
	leader := n.Leader()
	return leader != "" && n.Stuck() == 0 && !r.survey.statuses()[leader].Stuck
}

// hasConfirmedLeader does not take raft's word, which names a paused or deposed leader until its timer ends.
func (r *Replica) hasConfirmedLeader(n *consensus.Node) bool {
	leader := n.Leader()
	return r.hasWorkingLeader(n) && (leader == n.ID() || r.survey.statuses()[leader].Leading)
}

// report tells the log, and whoever watches News, when the troubles change.
func (r *Replica) report() {
	var last []fault.Fault
	for tick := 0; notify.Sleep(r.ctx, disk.TickEvery, nil); tick++ {
		if n := r.node(); n == nil || n.Raft() == nil || r.hasConfirmedLeader(n) {
			r.health.quietTicks.Store(0)
		} else {
			r.health.quietTicks.Add(1)
		}
		if tick%2 == 0 {
			continue
		}
		now := r.Troubles()
		if slices.Equal(now, last) {
			continue
		}
		for _, f := range now {
			if !slices.ContainsFunc(last, func(old fault.Fault) bool { return old.Code == f.Code }) && f.Code != fault.NoFailureTolerance {
				r.log.Warn(f.Detail, "reason", f.Code, "hint", f.Hint)
			}
		}
		last = now
		r.news.Fire()
	}
}

// canCommit tries a write, unless one has just been tried. Whatever the cause, a cluster that takes none is not healthy.
func (r *Replica) canCommit(ctx context.Context, n *consensus.Node) bool {
	h := &r.health
	proved := func() bool { return time.Since(h.provedAt) < proofLife+proofWait }
	h.mu.Lock()
	if time.Since(h.provedAt) < proofLife {
		h.mu.Unlock()
		return true
	}
	if h.proving == nil {
		h.proving = make(chan struct{})
		go func(began time.Time) {
			err := n.Barrier(r.ctx)
			h.mu.Lock()
			defer h.mu.Unlock()
			if err == nil {
				h.provedAt = began
			}
			close(h.proving)
			h.proving = nil
		}(time.Now())
	}
	done := h.proving
	h.mu.Unlock()
	notify.Sleep(ctx, proofWait, done)
	h.mu.Lock()
	defer h.mu.Unlock()
	return proved()
}

// Health is the leader's view of the cluster. address gives a server's RPC address.
func (r *Replica) Health(ctx context.Context, address func(id string) string) (model.ClusterHealth, error) {
	engine, n := r.autopilot.Load(), r.node()
	if engine == nil || n == nil {
		return model.ClusterHealth{}, rpc.ErrNoLeader
	}
	writable := !r.opts.Trial.Has(consensus.GuardHealth) || (n.Stuck() == 0 && r.canCommit(ctx, n))
	st, problems := engine.GetState(), append(r.problems(), r.clusterTroubles()...)
	health := model.ClusterHealth{Healthy: st.Healthy && writable, FailureTolerance: st.FailureTolerance, Servers: []model.ServerHealth{}}
	for _, f := range problems {
		if !f.Code.IsWarning() && r.opts.Trial.Has(consensus.GuardHealth) {
			health.Healthy, health.Problems = false, append(health.Problems, model.Problem{Reason: string(f.Code), Detail: f.Detail, Hint: f.Hint})
		}
	}
	if !writable {
		health.FailureTolerance = 0
	}
	for id, server := range st.Servers {
		health.Servers = append(health.Servers, model.ServerHealth{
			ID: string(id), Name: server.Server.Name, Address: address(string(id)), SerfStatus: string(server.Server.NodeStatus),
			Version: server.Server.Version, Leader: server.State == autopilot.RaftLeader, Voter: server.HasVotingRights(),
			LastContact: model.Duration(server.Stats.LastContact), LastTerm: server.Stats.LastTerm, LastIndex: server.Stats.LastIndex,
			Healthy: server.Health.Healthy, StableSince: server.Health.StableSince.Round(time.Second).UTC(),
		})
	}
	slices.SortFunc(health.Servers, func(a, b model.ServerHealth) int { return cmp.Compare(a.Name, b.Name) })
	return health, nil
}

// pong is what any agent may know of this server.
func (r *Replica) pong() calls.Pong {
	end, l := r.End(), r.life.Load()
	p := calls.Pong{LastIndex: end.Index, LastTerm: end.Term, Unfit: l == nil || l.held.Load() != nil || l.node.Unfit(), Troubles: r.Troubles()}
	if p.LastContact, _ = r.Contact(); l != nil {
		committed := l.node.Committed()
		p.Leader, p.CommittedTerm, p.CommittedIndex, p.Upgraded = l.node.Leader(), committed.Term, committed.Index, l.upgraded.Load()
	}
	if r.shut(l) {
		p.Leader = ""
	}
	if p.Leader == "" && r.opts.Faults != nil {
		p.Faults = r.opts.Faults()
	}
	return p
}

func (r *Replica) ping(ctx context.Context, id string) (calls.Pong, error) {
	if id == r.ID() {
		return r.pong(), nil
	}
	return calls.Ping.Call(ctx, r.peers.Caller(id), rpc.None{})
}
