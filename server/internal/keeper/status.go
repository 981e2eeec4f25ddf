package keeper

import (
	"cmp"
	"strings"
	"time"

	"example.com/muster/internal/fault"
	"example.com/muster/internal/model"
	"example.com/muster/server/state"
)

// skippedFor is how long a cluster warns that it was not restored from the newest archive.
const skippedFor = 24 * time.Hour

// Warnings lists what is wrong with the backups of a cluster that serves.
func (k *Keeper) Warnings() (warnings []fault.Fault) {
	if f := k.trouble(k.knowledge()); f != nil {
		warnings = append(warnings, *f)
	}
	if from := state.RestoredFrom(k.opts.State.View().Untracked()); from != nil && len(from.Skipped) > 0 && time.Since(from.At) < skippedFor {
		warnings = append(warnings, *fault.New(fault.BackupSkipped, "the cluster was restored from %s, since newer archives could not be used (%s)", from.Archive, strings.Join(from.Skipped, "; ")).
			Fix("what only they held is lost; find out what damaged them; this warning ends after a day"))
	}
	return warnings
}

func (k *Keeper) trouble(n knowledge) *fault.Fault {
	switch target := k.opts.Target; {
	case n.lostTo != "":
		return fault.New(fault.BackupClaimLost, "this cluster has lost its claim on %s to cluster %.64s, and never saves or deletes there again", target, n.lostTo).
			Fix("two clusters may be serving: stop the one that you do not want; to keep this one, give it another backup.target")
	case n.rival != "":
		return fault.New(fault.BackupClaimLost, "%s belongs to cluster %.64s, so this cluster saves nothing there", target, n.rival).
			Fix("give this cluster another backup.target or, if that one is gone for good, delete the claim in the target")
	case n.unsaved != nil:
		return n.unsaved
	case !n.failingSince.IsZero() && time.Since(n.failingSince) > k.beat():
		return fault.New(fault.BackupFailing, "%s cannot keep up the claim on %s: %v", k.opts.Name, target, cmp.Or(n.unreadable, n.unwritable)).
			Fix("mend that; the cluster goes on serving, but if none of its servers reaches the target, fresh ones out of its sight may take it for dead")
	}
	return nil
}

// Status describes the backups as this server knows them. elsewhere are the other servers' troubles, among which is the leader's failure.
func (k *Keeper) Status(elsewhere []fault.Fault) model.BackupStatus {
	o, n := k.opts, k.knowledge()
	s := model.BackupStatus{
		Enabled: true, Target: o.Target, State: model.BackupPending, IntervalSeconds: o.Interval.Seconds(), Retain: o.Retain,
		Encrypted: o.Keys.Encrypts(), RestoreWhenEmpty: o.RestoreWhenEmpty, Restored: state.RestoredFrom(o.State.View().Untracked()),
	}
	since := k.started
	if c := n.own; c != nil && c.Last != nil && !c.CheckedAt.IsZero() {
		// Another server's clock is used only until this one has seen a backup happen.
		s.State, s.Last, since = model.BackupOK, &c.Last.BackupArchive, cmp.Or(n.checked, c.CheckedAt)
	}
	s.AgeSeconds = int64(max(time.Since(since), 0).Seconds())
	f := k.trouble(n)
	for _, other := range elsewhere {
		if f == nil && (other.Code == fault.BackupFailing || other.Code == fault.BackupClaimLost) {
			f = &other
		}
	}
	if f != nil {
		if s.State, s.Failure = model.BackupFailing, (&model.Problem{Reason: string(f.Code), Detail: f.Detail, Hint: f.Hint}); f.Code == fault.BackupClaimLost {
			s.State = model.BackupClaimLost
		}
	}
	return s
}
