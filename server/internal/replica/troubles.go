package replica

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"syscall"
	"time"

	"example.com/muster/internal/datadir"
	"example.com/muster/internal/disk"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/internal/consensus"
	"example.com/muster/server/internal/raftstore"
)

const (
	// spareRoom is the least room that a volume should have, unless that is over a tenth of it.
	spareRoom = 256 << 20
	// leaderlessAfter outlasts any ordinary election.
	leaderlessAfter = 7 * time.Second
	// mendedFor is how long a server says that it has mended itself, unless the old folder is removed.
	mendedFor = 24 * time.Hour
)

// Troubles lists what is wrong with this server and, as far as it can tell, with the cluster.
func (r *Replica) Troubles() []fault.Fault {
	return slices.Concat(r.ownTroubles(), r.clusterTroubles(), r.upgradeTroubles(), r.backupTroubles())
}

// ownTroubles are about this server's disk and data. They name it, since every agent shows them.
func (r *Replica) ownTroubles() (troubles []fault.Fault) {
	add := func(f *fault.Fault) {
		if f != nil {
			troubles = append(troubles, *f)
		}
	}
	add(r.diskTrouble(r.watch.Load().Report()))
	if l := r.life.Load(); l == nil {
		if f := r.outageTrouble(r.outage.Load()); f != nil && (len(troubles) == 0 || troubles[0].Code != f.Code) {
			add(f)
		}
	} else {
		if len(troubles) == 0 {
			add(r.roomTrouble(l))
		}
		add(r.dataTrouble(l))
	}
	if m := r.health.renewal.Load(); m != nil && time.Since(m.At) < mendedFor {
		add(fault.New(fault.Mended, "%s replaced its raft data from the other servers at %s, because %s", r.opts.Name, m.At.UTC().Format(time.RFC3339), m.Why).
			Fix("find out why; the old data is in %s, and removing that folder ends this warning", r.opts.Dir.Join(m.Aside)))
	}
	return troubles
}

func (r *Replica) diskTrouble(report disk.Report) *fault.Fault {
	name, path := r.opts.Name, r.opts.Dir.Path()
	// A temporary file's name would make each report look new.
	cause := report.Err
	if e, ok := errors.AsType[*fs.PathError](cause); ok {
		cause = fmt.Errorf("%s: %w", e.Op, e.Err)
	}
	switch report.Condition {
	case disk.Full:
		return fault.New(fault.DiskFull, "the disk of %s is full at %s, so it stores no new entries", name, path).
			Fix("free space on that volume or grow it, deleting nothing under raft/; the server catches up by itself")
	case disk.Stalled:
		return fault.New(fault.DiskStalled, "the disk of %s has stalled at %s (%v)", name, path, cause).
			Fix("check that volume's health and its I/O limits; the server catches up by itself when the disk answers, or else replace it")
	case disk.Failing:
		what, fix := "the disk of %s is failing at %s (%v)", "see the kernel's log, and repair or replace the volume"
		if errors.Is(cause, syscall.EMFILE) || errors.Is(cause, syscall.ENFILE) {
			what, fix = "%s cannot open files in %s (%v)", "raise the agent's limit of open files"
		} else if errors.Is(cause, fs.ErrPermission) {
			what, fix = "%s may not write to %s (%v)", "give the agent's user all of that directory"
		}
		return fault.New(fault.DiskFailing, what, name, path, cause).Fix("%s; the server checks its data and goes on by itself once writes work", fix)
	}
	return nil
}

func (r *Replica) roomTrouble(l *life) *fault.Fault {
	if err := l.probe.Load(); err != nil && *err != nil && !disk.IsFull(*err) {
		return r.diskTrouble(disk.Report{Condition: disk.Failing, Err: *err})
	}
	space := l.space.Load()
	if space == nil {
		return nil
	}
	_, snapshot := l.store.Size()
	if want := max(min(spareRoom, space.Total/10), 2*snapshot); space.Free < want {
		return fault.New(fault.DiskNearlyFull, "the disk of %s is nearly full at %s: under %d MB are free", r.opts.Name, l.dir.Path(), want>>20+1).
			Fix("free space on that volume or grow it, deleting nothing under raft/")
	}
	return nil
}

func describeDamage(cause error) string {
	if d, ok := errors.AsType[*raftstore.DamageError](cause); ok {
		return fmt.Sprintf("%s is damaged: %v", d.File, d.Cause)
	}
	return cause.Error()
}

func (r *Replica) damage(why string) *fault.Fault {
	return fault.New(fault.DataDamaged, "the raft data of %s in %s cannot be trusted: %s", r.opts.Name, r.opts.Dir.Join(datadir.RaftDir), why)
}

// mendingHint says when the server will mend itself, or why it will not.
func (r *Replica) mendingHint() string {
	const byHand = "if the other servers have a leader, stop this one, move that folder away and start it"
	switch err := r.health.mendError.Load(); {
	case !r.opts.Mend:
		return "raft_auto_mend is off: " + byHand
	case !r.mendsLeft():
		return fmt.Sprintf("it has mended itself %d times within an hour, so look for a bad disk or bad memory; then, %s", mostMends, byHand)
	case err != nil:
		return fmt.Sprintf("it cannot move the folder aside (%v): mend that or, %s", *err, byHand)
	}
	return "it changes nothing until the other servers have a leader and a healthy majority, and then mends itself: bring them back"
}

const lastResort = "; if they are gone for good, run 'agent recover' on the best server that is left, or restore a backup"

func (r *Replica) outageTrouble(o *outage) *fault.Fault {
	switch {
	case o.brief():
		return nil
	case o.tooOld():
		return fault.New(fault.ReleaseTooOld, "%s has left raft: %v", r.opts.Name, o.cause).Fix("upgrade it")
	case o.damaged():
		return r.damage(describeDamage(o.cause)).Fix("%s", r.mendingHint()+lastResort)
	case disk.IsFull(o.cause):
		return r.diskTrouble(disk.Report{Condition: disk.Full, Err: o.cause})
	}
	f := r.diskTrouble(disk.Report{Condition: disk.Failing, Err: o.cause})
	if errors.Is(o.cause, raftstore.ErrCannotMove) {
		f.Hint = o.cause.Error()
	}
	return f
}

func (r *Replica) dataTrouble(l *life) *fault.Fault {
	n := l.node
	_, differs := r.survey.comparisons(n)
	switch challenge := n.Challenged(); {
	case l.held.Load() != nil && time.Since(l.began) > time.Second:
		return fault.New(fault.DataUnconfirmed, "%s takes no part in raft, since it may have forgotten what it acknowledged: of its folder %s, %s",
			r.opts.Name, l.dir.Join(datadir.RaftDir), l.store.Doubt()).
			Fix("it goes on once the others have a leader, or every voter is up; if the folder is certainly the server's latest, create the empty file %s%s",
				l.dir.Join(raftstore.VouchFile), lastResort)
	case n.Rot() != nil:
		return r.damage(describeDamage(n.Rot())).Fix("%s; meanwhile it serves from memory, so do not restart it: "+
			"'agent snapshot save' keeps a backup, and restoring that writes every server's data afresh", r.mendingHint())
	case challenge != nil:
		return r.damage(fmt.Sprintf("its entry %d differs from that of the leader %s", challenge.Index, r.peers.Describe(challenge.Leader))).Fix("%s", r.mendingHint()+lastResort)
	case len(differs) > 0:
		return fault.New(fault.ReplicasDiffer, "the state of %s differs from that of %s at equal indexes", r.opts.Name, r.names(differs)).
			Fix("a server that a majority outvotes mends itself; with no such majority, save a snapshot from each with -stale, and restore the right one")
	}
	return nil
}

func (r *Replica) clusterTroubles() (troubles []fault.Fault) {
	n := r.node()
	if n == nil || n.Raft() == nil {
		return nil
	}
	if n.Stuck() > 0 {
		troubles = append(troubles, *fault.New(fault.WritesStalled, "the leader %s has been unable to commit a write for over %v", r.opts.Name, consensus.StuckAfter).
			Fix("look at the disks of the servers, and at the network between their RPC ports"))
	}
	if n.Leader() == "" && r.health.leaderless() > leaderlessAfter && slices.Contains(n.Voters(), n.ID()) {
		troubles = append(troubles, *fault.New(fault.WritesStalled, "%s has had no leader that commits for over %v", r.opts.Name, leaderlessAfter).
			Fix("let every server reach every other on the RPC port, both ways, and look at their disks and their load"))
	}
	if n.Leading() && r.opts.Dir.Path() != "" {
		if voters, fit := n.Voters(), r.fitVoters(); len(fit) <= len(voters)/2+1 {
			troubles = append(troubles, *fault.New(fault.NoFailureTolerance, "%d of %d voters are healthy, so one more failure stops writes", len(fit), len(voters)).
				Fix("bring back or replace the others; a cluster needs three servers to survive the loss of one"))
		}
	}
	return troubles
}

// fitVoters lists the voters that are in reach, and that nothing is known to be wrong with.
func (r *Replica) fitVoters() []string {
	present, _ := r.RollCall()
	others := r.survey.statuses()
	return slices.DeleteFunc(present, func(id string) bool {
		st, answered := others[id]
		return (answered && !st.Sound) || (id == r.ID() && !r.sound(r.life.Load()))
	})
}

func (r *Replica) names(ids []string) string {
	names := make([]string, len(ids))
	for i, id := range ids {
		names[i] = cmp.Or(r.peers.Name(id), id)
	}
	slices.Sort(names)
	return strings.Join(names, ", ")
}

// problems lists what keeps any server from storing entries.
func (r *Replica) problems() []fault.Fault {
	all, others := r.ownTroubles(), r.survey.statuses()
	for _, id := range slices.Sorted(maps.Keys(others)) {
		all = append(all, others[id].Troubles...)
	}
	return slices.DeleteFunc(all, func(f fault.Fault) bool { return f.Code.IsWarning() || f.Code == fault.DiskNearlyFull })
}

// Explain adds the likely cause to the error of a write that did not commit. It names codes and no paths, since any caller may see it.
func (r *Replica) Explain(err error) error {
	if !errors.Is(err, consensus.ErrStuck) && !rpc.Is(err, rpc.Interrupted) {
		return err
	}
	var causes []string
	for _, f := range r.problems() {
		causes = append(causes, string(f.Code))
	}
	if len(causes) == 0 {
		return err
	}
	return rpc.Errorf(rpc.CodeOf(err), "%v (the servers report %s; 'agent info' says where)", err, strings.Join(slices.Compact(causes), ", "))
}
