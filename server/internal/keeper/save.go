package keeper

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"example.com/muster/internal/backup"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/model"
	"example.com/muster/internal/notify"
	"example.com/muster/server/internal/db"
	"example.com/muster/server/state"
)

// verifyEvery is how often an idle cluster reads its newest archive back.
const verifyEvery = 24 * time.Hour

// term is what a leader remembers between backups.
type term struct {
	*Keeper
	// verified is the archive that this leader last read back.
	verified   string
	verifiedAt time.Time
}

// Lead saves the backups while this server leads, until ctx ends.
func (k *Keeper) Lead(ctx context.Context) error {
	defer k.learn(func(n *knowledge) { n.unsaved = nil })
	t, retry := &term{Keeper: k}, time.Duration(0)
	// A new leader keeps to the schedule, by when it saw the last backup noted in the claim.
	for due := k.knowledge().checked.Add(k.opts.Interval); ; {
		k.record(ctx)
		urgent := retry == 0 && k.ownershipUnsaved()
		if began := time.Now(); (urgent || !began.Before(due)) && k.knowledge().lostTo == "" {
			err := t.backUp(ctx)
			if ctx.Err() != nil {
				return nil
			}
			k.learn(func(n *knowledge) { n.unsaved = k.failure(err) })
			if err == nil {
				due, retry = began.Add(k.opts.Interval), 0
			} else {
				retry = min(max(2*retry, k.beat()/4), k.opts.Interval)
				due = time.Now().Add(retry)
			}
		}
		if !notify.Sleep(ctx, min(max(time.Until(due), k.beat()/10), k.beat()), nil) {
			return nil
		}
	}
}

// ownershipUnsaved reports whether a migration has begun, cut over or ended since the newest archive. A cluster
// restored from that would disagree with Consul about who owns a key.
func (k *Keeper) ownershipUnsaved() bool {
	own := k.knowledge().own
	return own != nil && own.Last != nil && own.Last.Ownership != state.Ownership(k.opts.State.View().Untracked())
}

func (k *Keeper) failure(err error) *fault.Fault {
	if err == nil || errors.Is(err, errNotOurs) {
		return nil
	}
	return fault.New(fault.BackupFailing, "the last backup to %s failed: %v", k.opts.Target, err).
		Fix("mend that; the leader keeps trying, and the cluster goes on serving")
}

// record keeps in the state whether the cluster has held the claim and lost it, for the servers of a later day.
func (k *Keeper) record(ctx context.Context) {
	n := k.knowledge()
	want := state.BackupClaim{Target: k.opts.Target, Cluster: k.node.Cluster(), LostTo: n.lostTo}
	have := state.BackupClaimOn(k.opts.State.View().Untracked(), want.Target)
	if have.LostTo != "" && gossip.ClusterID(have.Cluster) == gossip.ClusterID(want.Cluster) {
		return
	}
	if (n.own != nil || n.lostTo != "") && have != want {
		// This is tried again, as it must be while an upgrade is unfinished.
		_, _ = state.BackupClaimSet.Run(ctx, k.node, want)
	}
}

func (t *term) backUp(ctx context.Context) error {
	archives, err := t.list(ctx)
	if err != nil {
		return err
	}
	// The serial is taken before leadership is confirmed, so a higher one never goes to an older state.
	c, err := t.amend(ctx, func(c *claim) {
		c.cover(archives)
		c.Serial++
	})
	if err != nil {
		return err
	}
	t.record(ctx)
	if err := t.node.Confirm(ctx, true); err != nil {
		return err
	}
	ctx, cancel := t.whileHeld(ctx)
	defer cancel()
	at, serial, last := time.Now().UTC(), c.Serial, c.Last
	if !t.isCurrent(ctx, last, archives) {
		v := t.opts.State.View()
		a, err := t.save(ctx, v, serial, at)
		if err != nil {
			return err
		}
		archives = slices.Insert(archives, 0, a)
		last = &saved{
			BackupArchive: model.BackupArchive{Name: a.Name, Index: a.Index, Size: a.Size, SavedAt: at.Truncate(time.Second)},
			Serial:        serial, Fingerprint: state.Fingerprint(v), Ownership: state.Ownership(v.Untracked()),
		}
	}
	c, err = t.amend(ctx, func(c *claim) {
		if c.Last == nil || c.Last.Serial <= last.Serial {
			c.Last, c.CheckedAt = last, at
		}
	})
	if err != nil {
		return err
	}
	return t.prune(ctx, archives, c.First, last.Serial)
}

var errLapsed = errors.New("the claim could not be renewed in time")

// whileHeld returns a context that ends well before anybody may take the claim over.
func (k *Keeper) whileHeld(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		for ctx.Err() == nil {
			changed := k.changed.C()
			if left := k.heldFor(); left > 0 {
				notify.Sleep(ctx, left, changed)
			} else {
				cancel(errLapsed)
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}

func (k *Keeper) heldFor() time.Duration {
	if n := k.knowledge(); n.lostTo == "" && n.rival == "" {
		return time.Until(n.renewed.Add(k.opts.Timeout * 3 / 4))
	}
	return 0
}

// isCurrent reports whether the newest archive holds the present state, and could be restored.
func (t *term) isCurrent(ctx context.Context, last *saved, archives []backup.Archive) bool {
	if last == nil || len(archives) == 0 {
		return false
	}
	a := archives[0]
	if a.Name != last.Name || a.Size != last.Size || a.Encrypted() != t.opts.Keys.Encrypts() || last.Fingerprint != state.Fingerprint(t.opts.State.View()) {
		return false
	}
	return (t.verified == a.Name && time.Since(t.verifiedAt) < verifyEvery) || t.readBack(ctx, a) == nil
}

func (t *term) readBack(ctx context.Context, a backup.Archive) error {
	err := t.verify(ctx, a)
	if err == nil {
		t.verified, t.verifiedAt = a.Name, time.Now()
	}
	return err
}

func (t *term) save(ctx context.Context, v *db.View, serial uint64, at time.Time) (a backup.Archive, err error) {
	spool, err := backup.NewSpool(t.opts.TempDir)
	if err != nil {
		return a, err
	}
	defer spool.Close()
	if err := t.pack(ctx, v, serial, spool); err != nil {
		return a, err
	}
	body := spool.Reader()
	a, _ = backup.Describe(backup.Object{Name: backup.Name(serial, at, v.Index(), spool.CRC(), t.opts.Keys.Encrypts()), Size: body.Size()})
	if err := t.change(ctx, a.Size, func(ctx context.Context) error { return t.opts.Store.Put(ctx, a.Name, body) }); err != nil {
		return a, err
	}
	if err := t.readBack(ctx, a); err != nil {
		// Left there, it would count among those that are kept.
		_ = t.remove(ctx, a)
		return a, fmt.Errorf("the archive could not be read back: %w", err)
	}
	t.log.Debug("saved a backup", "archive", a.Name, "bytes", a.Size)
	return a, nil
}

// change is the only way to an archive's being written or deleted. It looks at the clock itself, since after a pause
// it may run before the context has ended.
func (t *term) change(ctx context.Context, size int64, do func(context.Context) error) error {
	if t.heldFor() <= 0 {
		return errLapsed
	}
	ctx, cancel := transferContext(ctx, size)
	defer cancel()
	return do(ctx)
}

func (t *term) remove(ctx context.Context, a backup.Archive) error {
	return t.change(ctx, 0, func(ctx context.Context) error { return t.opts.Store.Delete(ctx, a.Name) })
}

// prune deletes the oldest of this cluster's archives, counting from the one that has just been verified.
func (t *term) prune(ctx context.Context, archives []backup.Archive, first, verified uint64) error {
	own := slices.DeleteFunc(archives, func(a backup.Archive) bool { return a.Serial < max(first, 1) || a.Serial > verified })
	if t.opts.Retain == 0 || len(own) <= t.opts.Retain {
		return nil
	}
	for _, a := range slices.Backward(own[t.opts.Retain:]) {
		if err := t.remove(ctx, a); err != nil {
			return fmt.Errorf("it was saved, but an old archive could not be deleted: %w", err)
		}
	}
	return nil
}
