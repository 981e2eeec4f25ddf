package leader

import (
	"context"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/errgroup"

	"example.com/muster/internal/model"
	"example.com/muster/server/state"
)

// MemberStatus is gossip's verdict on an agent.
type MemberStatus uint8

// The statuses. An agent that is still leaving counts as alive.
const (
	MemberAlive MemberStatus = iota
	MemberFailed
	MemberLeft
)

// Member is an agent of this datacenter, as gossip knows it.
type Member struct {
	Name string
	// ID is its node ID.
	ID string
	// Address is an IP address with no port.
	Address string
	Status  MemberStatus
	Server  bool
	// Unproved keeps a live member that calls itself a server from changing the catalog.
	Unproved bool
	// RPCPort and ServiceMeta describe a server's instance of the consul service.
	RPCPort     int
	ServiceMeta map[string]string
}

const (
	// fullPassEvery bounds how long a change made through the API can contradict gossip.
	fullPassEvery = time.Minute
	// reconcileGrace is how long the catalog may know of an agent that gossip does not: the leader may
	// have just started, or the agent may have reached it by RPC first.
	reconcileGrace = 30 * time.Second
	reconcileRetry = time.Second
	// reconcileWriters is enough to fill a raft batch.
	reconcileWriters = 256
)

// Reconciler makes the catalog's nodes, their serfHealth checks and the consul service follow gossip.
type Reconciler struct {
	Store      *state.Store
	Log        state.Log
	Datacenter string
	// Members lists the LAN pool, failed and departed members included.
	Members func() []Member
	// Wake receives after the list has changed. Give it a buffer of one, and send without blocking.
	Wake   <-chan struct{}
	Logger hclog.Logger
}

// Run reconciles until ctx ends.
func (r *Reconciler) Run(ctx context.Context) error {
	p := &reconcilePlanner{datacenter: r.Datacenter, logger: r.Logger}
	for ctx.Err() == nil {
		restored := r.Store.WatchRestore()
		plan := p.plan(r.Store.View().Untracked(), r.Members(), time.Now())
		if err := r.apply(ctx, plan); err != nil && ctx.Err() == nil {
			r.Logger.Warn("could not bring the catalog in line with gossip; will try again", "error", err)
			plan.next = min(plan.next, reconcileRetry)
		}
		select {
		case <-r.Wake:
		case <-restored.C():
		case <-time.After(plan.next):
		case <-ctx.Done():
		}
		restored.Stop()
	}
	return nil
}

func (r *Reconciler) apply(ctx context.Context, plan reconcilePlan) error {
	var writers errgroup.Group
	writers.SetLimit(reconcileWriters)
	for _, m := range plan.set {
		writers.Go(func() error {
			_, err := state.MemberSet.Run(ctx, r.Log, m)
			if err == nil && m.Alive {
				r.Logger.Info("member is alive in the catalog", "member", m.Name)
			} else if err == nil {
				r.Logger.Info("member has failed; its services count as critical", "member", m.Name)
			}
			return err
		})
	}
	for _, n := range plan.remove {
		writers.Go(func() error {
			_, err := state.MemberRemove.Run(ctx, r.Log, state.NodeVersion{Node: n.Node, ModifyIndex: n.ModifyIndex})
			if err == nil {
				r.Logger.Info("member is gone; removed it from the catalog", "member", n.Node)
			}
			return err
		})
	}
	return writers.Wait()
}

// reconcilePlan is the work of one pass, and how long the next can wait.
type reconcilePlan struct {
	set    []state.Membership
	remove []*model.Node
	next   time.Duration
}

func memberKey(name string) string { return strings.ToLower(name) }
