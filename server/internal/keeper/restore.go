package keeper

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"example.com/muster/internal/backup"
	"example.com/muster/internal/consuldata"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/model"
	"example.com/muster/server/state"
)

const (
	// mostSkipped bounds the damaged archives that are named.
	mostSkipped = 8
	startEmpty  = "to start empty, set backup.restore_when_empty = false on every server and restart them"
)

// FirstState gives the leader of a cluster that has no state yet the one that it must begin with. That is nil if the
// target has no past. The error is a *fault.Fault, unless it is only for a moment.
func (k *Keeper) FirstState(ctx context.Context) (*state.Store, error) {
	c, err := k.secure(ctx)
	if err != nil {
		return nil, err
	}
	archives, err := k.list(ctx)
	if err != nil {
		return nil, k.unusable("read", err)
	}
	first, q := state.New(), state.Succession{Claim: state.BackupClaim{Target: k.opts.Target, Cluster: c.Cluster}}
	if k.opts.RestoreWhenEmpty {
		if q.From, err = k.loadNewest(ctx, first, archives, c.Last); err != nil {
			return nil, err
		}
	}
	// This write comes last, so that it also shows the claim to have outlasted the download.
	c, err = k.amend(ctx, func(c *claim) {
		c.cover(archives)
		c.raiseFloor(first.View().Index())
		if c.CheckedAt = (time.Time{}); q.From == nil {
			c.Last, c.First = nil, c.Serial+1
		}
	})
	if errors.Is(err, errNotOurs) {
		return nil, err
	} else if err != nil {
		return nil, k.unusable("written", err)
	}
	switch q.Floor = c.Floor; {
	case c.Floor == 1:
		return nil, nil
	case q.From == nil:
		k.log.Warn("STARTING EMPTY on a backup target that was used before; its archives are left alone",
			"target", k.opts.Target, "archives", len(archives), "restore_when_empty", k.opts.RestoreWhenEmpty)
	default:
		k.log.Warn("RESTORING the cluster from its backup", "target", k.opts.Target, "archive", q.From.Archive, "index", q.From.Index, "skipped", len(q.From.Skipped))
	}
	first.Succeed(q)
	return first, nil
}

// raiseFloor chooses the cluster's first index. A later attempt keeps it, so that failures use none up.
func (c *claim) raiseFloor(loaded uint64) {
	switch reached := max(c.Index, loaded); {
	case reached == 0:
		c.Floor = 1
	case reached > c.Floor || loaded == c.Floor:
		c.Floor = reached + leap
	}
	c.Index = c.Floor
}

// secure returns the claim, which the founders took before they pledged. If they were then held up for long, others
// may have taken it. Having served nothing, they may wait for it as fresh servers do.
func (k *Keeper) secure(ctx context.Context) (claim, error) {
	k.turn.Lock()
	defer k.turn.Unlock()
	s, err := k.look(ctx)
	cluster := k.node.Cluster()
	switch {
	case err != nil:
		return claim{}, k.unusable("read", err)
	case s.Cluster == cluster:
		return s.claim, nil
	case s.unused():
		return claim{}, fault.New(fault.BackupUnreadable, "the backup target %s lacks the claim that this cluster's founders wrote there", k.opts.Target).
			Fix("a directory must be one volume that every server mounts; if it was emptied on purpose, remove these servers' data directories, which hold nothing")
	}
	if why := k.occupied(s); why != nil {
		return claim{}, why.Fix("%s; these servers hold no data, and join it only after their data directories have been removed", why.Hint)
	}
	if err := k.takeOver(ctx, s, cluster, ""); err != nil {
		return claim{}, k.unusable("written", err)
	}
	s.Cluster = cluster
	return s.claim, nil
}

// loadNewest goes past an archive only if it is certainly damaged. It returns nil if none was ever saved.
func (k *Keeper) loadNewest(ctx context.Context, into *state.Store, archives []backup.Archive, last *saved) (*model.BackupRestore, error) {
	var skipped []string
	skip := func(name string, why error) {
		if len(skipped) < mostSkipped {
			skipped = append(skipped, fmt.Sprintf("%.200s: %.200s", name, why))
		}
	}
	if last != nil && !slices.ContainsFunc(archives, func(a backup.Archive) bool { return a.Serial >= last.Serial }) {
		skip(last.Name, errors.New("it is missing"))
	}
	for _, a := range archives {
		consuls := false
		meta, err := k.fetch(ctx, a, k.opts.Keys, func(r io.Reader) error {
			in := bufio.NewReader(r)
			consuls = consuldata.IsSnapshot(in)
			return into.Restore(io.NopCloser(in))
		})
		if err == nil && into.View().Index() >= maxIndex-leap {
			err = damage{errors.New("its index is too high")}
		}
		switch _, damaged := errors.AsType[damage](err); {
		case err == nil:
			return &model.BackupRestore{Archive: a.Name, Index: meta.Index, At: time.Now().UTC().Truncate(time.Second), Skipped: skipped}, nil
		case consuls:
			return nil, fault.New(fault.RestoreFailed, "%.200s in %s is not restored, since it is Consul's", a.Name, k.opts.Target).
				Fix("move Consul's snapshots out of the target, and the servers go on by themselves; to import one, run 'agent snapshot restore' then")
		case damaged:
			skip(a.Name, err)
		case errors.Is(err, backup.ErrKey):
			return nil, fault.New(fault.RestoreFailed, "%s in %s cannot be restored: %v", a.Name, k.opts.Target, err).
				Fix("give every server its key in backup.encryption_key_file or %s, and restart them", backup.KeyVariable)
		case errors.Is(err, errUnusable):
			return nil, fault.New(fault.RestoreFailed, "%s in %s cannot be restored: %v", a.Name, k.opts.Target, err).
				Fix("use the release that saved it, or move it out of the target to restore the one before")
		default:
			return nil, k.unusable("read", err)
		}
	}
	if len(skipped) > 0 {
		return nil, fault.New(fault.RestoreFailed, "%s has no sound archive (%s)", k.opts.Target, strings.Join(skipped, "; ")).
			Fix("put a sound one there, and the servers go on by themselves; %s", startEmpty)
	}
	return nil, nil
}
