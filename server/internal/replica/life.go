package replica

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/datadir"
	"example.com/muster/internal/disk"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/notify"
	"example.com/muster/server/formation"
	"example.com/muster/server/internal/consensus"
	"example.com/muster/server/internal/raftstore"
)

// life is one opening of the raft data.
type life struct {
	dir       *datadir.Dir
	watch     *disk.Watch
	store     *raftstore.Store
	formation *formation.Runner
	node      *consensus.Node
	began     time.Time
	renewal   raftstore.Renewal
	// opened and term are as on disk, and stand in until raft starts.
	term   uint64
	opened raftstore.Configuration
	// held is the plan that raft will start from, while there is doubt about the data.
	held atomic.Pointer[formation.Plan]
	// witnessed says that the plan names a witness, until the cluster has a state. opening is set while this leader
	// is giving it one, and unopened is why it cannot.
	witnessed, opening atomic.Bool
	unopened           atomic.Pointer[fault.Fault]
	// space is the volume's, and probe the error of the last checkpoint.
	space atomic.Pointer[disk.Space]
	probe atomic.Pointer[error]

	// upgraded says that the directory has the format that keeps release 0.1.0 out.
	upgraded atomic.Bool
	// reached is the highest level that the state has had. The restore of an older snapshot does not lower it.
	reached atomic.Uint32
	// proposed is the highest level that this server has proposed. Replica.admitting guards it.
	proposed capability.Level

	// adopting admits one adoption at a time.
	adopting   notify.Mutex
	generation atomic.Pointer[string]

	ctx  context.Context
	stop context.CancelFunc
	wg   sync.WaitGroup
}

// watchedDir starts a new watch, and returns the data directory as seen through it.
func (r *Replica) watchedDir() (*datadir.Dir, *disk.Watch) {
	dir := r.opts.Dir
	watch := disk.NewWatch(dir.FS())
	if r.watch.Store(watch); dir.Path() != "" {
		dir = datadir.On(watch, dir.Path())
	}
	return dir, watch
}

func (r *Replica) open() (err error) {
	o := r.opts
	l := &life{began: time.Now()}
	l.dir, l.watch = r.watchedDir()
	o.Limits.TrustEmptied, o.Limits.SendUnchecked = !o.Trial.Has(consensus.GuardEmptied), !o.Trial.Has(consensus.GuardTransit)
	if l.store, err = raftstore.Open(l.dir, o.Limits, r.log.Named("raft")); err != nil {
		return err
	}
	generation, err := readGeneration(l.dir)
	if l.generation.Store(&generation); err == nil {
		l.opened, err = l.store.Configuration()
	}
	if err == nil {
		l.formation, err = r.newFormation(l)
	}
	if err != nil {
		return errors.Join(err, l.store.Close())
	}
	l.term = l.store.Term()
	l.upgraded.Store(l.dir.Format() >= datadir.Version)
	self := identity{string(l.store.ID), l.clusterName(l.formation.Status().ClusterID)}
	if last := r.outage.Load(); last != nil && errors.Is(last.cause, consensus.ErrBeforeUpgrade) {
		l.store.Distrust(consensus.ErrBeforeUpgrade.Error())
	}
	// A server with no cluster has promised nothing to raft.
	if self.cluster == "" || !o.Trial.Has(consensus.GuardCopy) {
		l.store.Trust()
	}
	l.node = consensus.New(consensus.Options{
		Store: l.store, Disk: l.watch, FSM: o.State, Peers: r.peers, Tuning: o.Tuning, Changed: &r.changed, Trial: o.Trial, Logger: r.log.Named("raft"),
		Lead:  func(ctx context.Context) { r.lead(ctx, l) },
		Audit: func(to string) bool { return r.audit(l, to) },
		Mends: func(id string) bool {
			m, _ := r.peers.Find(id)
			return m.Capability >= capability.V2
		},
	})
	l.ctx, l.stop = context.WithCancel(r.ctx)
	var kept bool
	l.renewal, kept = raftstore.LastRenewal(l.dir)
	if r.health.renewal.Store(nil); kept {
		r.health.renewal.Store(&l.renewal)
	}
	r.self.Store(&self)
	r.life.Store(l)
	return nil
}

func (r *Replica) lead(ctx context.Context, l *life) {
	if !r.openCluster(ctx, l) {
		return
	}
	var wg sync.WaitGroup
	wg.Go(func() { r.runAutopilot(ctx, l) })
	wg.Go(func() { r.raiseLevel(ctx, l) })
	r.opts.Lead(ctx)
	wg.Wait()
}

// close may be called on nil. It waits for as long as the disk stalls.
func (l *life) close() error {
	if l == nil {
		return nil
	}
	l.stop()
	// The leader's successor is named before anything waits for the disk.
	l.node.Leave()
	l.wg.Wait()
	return errors.Join(l.node.Close(), l.store.Close())
}

// run keeps a life going, and after each finds the way to the next.
func (r *Replica) run() {
	for r.ctx.Err() == nil {
		if l := r.life.Load(); l != nil {
			cause := r.live(l)
			if r.ctx.Err() != nil {
				return
			}
			r.goDown(cause, r.Servers())
			_ = l.close()
			r.opts.State.Clear()
		}
		r.recover()
	}
}

// live returns the cause of the life's end.
func (r *Replica) live(l *life) error {
	l.wg.Go(func() {
		if err := l.formation.Run(l.ctx); err != nil {
			r.opts.Fail(err)
		}
	})
	for _, loop := range []func(*life){r.followGossip, r.checkpoint, r.scrub, r.supervise} {
		l.wg.Go(func() { loop(l) })
	}
	for {
		select {
		case <-l.node.Halted():
			return l.node.Err()
		case <-l.ctx.Done():
			return nil
		case <-time.After(disk.TickEvery):
		}
		if report := l.watch.Report(); report.Condition == disk.Failing {
			l.node.Halt(report.Err)
		}
	}
}

const (
	// The record of progress is rewritten this often while entries commit, and otherwise often enough to test the disk.
	busyCheckpoint = time.Second
	idleCheckpoint = 4 * time.Second
)

func (r *Replica) checkpoint(l *life) {
	var last time.Time
	var saved raftstore.Position
	for l.dir.Path() != "" {
		// A restarted server shows a restored snapshot only if it knows it to be committed, so that is recorded at once.
		restored := r.opts.State.WatchRestore()
		committed, doubt := l.node.Committed(), l.store.Doubt() != ""
		if cleared := doubt && l.node.Raft() != nil && !l.node.Vowed(); cleared {
			l.store.Trust()
			r.log.Info("this server has caught up, and its data is trusted again")
		}
		if l.store.Unrecorded() && !doubt && l.node.Raft() != nil && !l.node.Wary() {
			l.store.Trust()
			last = time.Time{}
		}
		if doubt || committed != saved || time.Since(last) >= idleCheckpoint || l.watch.Report().Condition != disk.Sound {
			err := l.store.Checkpoint(committed)
			l.probe.Store(&err)
			space, spaceErr := l.watch.Space(l.dir.Path())
			if spaceErr == nil && space.Total > 0 {
				l.space.Store(&space)
			} else {
				space.Free = math.MaxInt64
			}
			if last = time.Now(); err == nil {
				saved = committed
				l.watch.Roomy(space.Free)
			}
		}
		r.markFormat(l)
		if renewal := r.health.renewal.Load(); renewal != nil {
			if _, err := l.watch.Stat(l.dir.Join(renewal.Aside)); err != nil {
				r.health.renewal.Store(nil)
			}
		}
		running := notify.Sleep(l.ctx, busyCheckpoint, restored.C())
		if restored.Stop(); !running {
			return
		}
	}
}

// markFormat keeps an older release from starting here, only to fail at the first entry that it does not know.
func (r *Replica) markFormat(l *life) {
	if l.dir.Path() != "" && !l.upgraded.Load() && r.Level() >= capability.V2 {
		l.upgraded.Store(l.dir.RaiseVersion(datadir.Version) == nil)
	}
}

const (
	scrubEvery = time.Minute
	// scrubRate is the average bytes a second that scrubbing may read.
	scrubRate = 1 << 20
)

// scrub finds rot while the other servers can still replace it, and notices when it has been written over.
func (r *Replica) scrub(l *life) {
	const check = 5 * time.Second
	for last := time.Now(); notify.Sleep(l.ctx, check, nil); {
		log, snapshot := l.store.Size()
		pause := time.Duration((log+snapshot)/scrubRate) * time.Second
		if l.node.Rot() == nil {
			pause = max(pause, scrubEvery)
		}
		if time.Since(last) < pause {
			continue
		}
		err := l.store.Scrub(l.ctx)
		if _, rotted := errors.AsType[*raftstore.DamageError](err); l.ctx.Err() == nil && (rotted || err == nil) {
			l.node.SetRot(err)
		}
		last = time.Now()
	}
}

// startRaft runs on founding, on adoption and at every later start.
func (r *Replica) startRaft(l *life, plan formation.Plan, founder bool) {
	if err := l.node.Start(raftstore.Voters(plan)); err != nil {
		l.node.Halt(fmt.Errorf("starting raft from %s: %w", l.dir.Join(datadir.RaftDir), err))
		return
	}
	if founder || len(l.node.Voters()) == 1 {
		l.node.Campaign()
	}
	l.wg.Go(func() { r.firstElection(l) })
}
