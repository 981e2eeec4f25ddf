package replica

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/notify"
	"example.com/muster/server/formation"
	"example.com/muster/server/state"
)

// Witness is the backup target, which has a say in founding the cluster and supplies its first state.
type Witness interface {
	// Terms is what the founders must agree on.
	Terms() string
	// Obstacle reports whether a fresh server may try to claim the target, and what is in its way.
	Obstacle() (permitted bool, why *fault.Fault)
	// Claim takes the target for a plan.
	Claim(ctx context.Context, plan string) error
	// FirstState returns what the cluster must begin with, or nil if there is no past to go on from.
	FirstState(ctx context.Context) (*state.Store, error)
	// Warnings are about a cluster that serves.
	Warnings() []fault.Fault
	// Changed is closed when Obstacle may have changed.
	Changed() <-chan struct{}
}

const firstOpeningRetry, lastOpeningRetry = 250 * time.Millisecond, 15 * time.Second

// shut reports whether the cluster was founded with a witness, and this server has not seen its first state committed.
// Until then it answers as if there were no leader. Both facts outlast a crash: the founders' plan names the
// witness, and the leader proposes nothing and adopts nobody before that state.
func (r *Replica) shut(l *life) bool {
	return l != nil && (l.opening.Load() || r.stateless(l))
}

func (r *Replica) stateless(l *life) bool {
	return l.witnessed.Load() && r.opts.State.View().Index() == 0
}

// Opening reports whether the cluster has a leader that has yet to give it its first state.
func (r *Replica) Opening() bool {
	l := r.life.Load()
	return r.unopened(l) && l.node.Leader() != ""
}

// Unopened reports whether this server waits for the cluster's first state, with or without a leader.
func (r *Replica) Unopened() bool { return r.unopened(r.life.Load()) }

// unopened is shut, but not for a restarted server that has yet to load its state: its directory's format shows that it had one.
func (r *Replica) unopened(l *life) bool {
	return r.shut(l) && (l.opening.Load() || !l.upgraded.Load())
}

// announceOpening wakes the calls that wait for a leader.
func (r *Replica) announceOpening(l *life) {
	if r.opts.State.AwaitIndex(l.ctx, 1) {
		l.witnessed.Store(false)
		r.changed.Fire()
		r.news.Fire()
	}
}

// openCluster commits the first state, unless an earlier leader has. It reports false if the term ends first.
func (r *Replica) openCluster(ctx context.Context, l *life) bool {
	if !r.stateless(l) {
		return true
	}
	// An attempt that seemed to fail may commit during the next, which must then find no write to undo.
	l.opening.Store(true)
	defer func() {
		l.opening.Store(false)
		l.unopened.Store(nil)
		r.changed.Fire()
		r.news.Fire()
	}()
	for pause := firstOpeningRetry; r.stateless(l); pause = min(2*pause, lastOpeningRetry) {
		err := r.commitFirstState(ctx, l)
		if why, lasting := errors.AsType[*fault.Fault](err); lasting && ctx.Err() == nil {
			l.unopened.Store(why)
		}
		if err != nil && !notify.Sleep(ctx, pause, nil) {
			return false
		}
	}
	return true
}

func (r *Replica) commitFirstState(ctx context.Context, l *life) error {
	if r.opts.Witness == nil {
		return fault.New(fault.RestoreFailed, "the cluster was founded with a backup target, and its leader %s has none now", r.opts.Name).
			Fix("put the backup block back or, to start without one, remove these servers' data directories, which hold nothing")
	}
	first, err := r.opts.Witness.FirstState(ctx)
	if err != nil {
		return err
	} else if first == nil {
		// Only servers of this level can pledge to a plan that names a witness.
		return state.RaiseLevel(ctx, l.node, capability.V2)
	}
	v := first.View()
	if level := state.Level(v); level > capability.V2 && len(r.behind(level)) > 0 {
		return fault.New(fault.RestoreFailed, "the backup needs Muster %s on every server, and %s", level.Release(), strings.Join(r.behind(level), ", ")).Fix(finishUpgrade)
	}
	err = v.Stream(ctx, func(size int64, dump io.Reader) error {
		return l.node.Restore(ctx, &raft.SnapshotMeta{Version: raft.SnapshotVersionMax, Index: v.Index(), Size: size}, dump)
	})
	if err != nil && ctx.Err() == nil {
		return fault.New(fault.RestoreFailed, "the servers could not store the backup: %v", r.Explain(err)).
			Fix("look at their disks, and at the network between their RPC ports; they keep trying")
	} else if err != nil {
		return fmt.Errorf("restoring the backup: %w", err)
	}
	return nil
}

func (r *Replica) backupTroubles() []fault.Fault {
	l, witness := r.life.Load(), r.opts.Witness
	if l == nil {
		return nil
	}
	why := l.unopened.Load()
	switch phase := l.formation.Status().Phase; {
	case witness == nil:
	case phase == formation.PhaseAwaitingWitness, phase == formation.PhaseProposing:
		_, why = witness.Obstacle()
	case r.opts.State.View().Index() > 0:
		return witness.Warnings()
	}
	if why == nil {
		return nil
	}
	return []fault.Fault{*why}
}
