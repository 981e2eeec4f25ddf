package replica

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/disk"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/notify"
	"example.com/muster/server/internal/consensus"
)

// verdict is damage that only the other servers can show, so that reading the data again would not find it.
type verdict string

func (v verdict) Error() string { return string(v) }

func verdictf(format string, args ...any) error { return verdict(fmt.Sprintf(format, args...)) }

// loneWait is how long a copy that needs no vote but its own gives the other servers, if it has any, to find it.
const loneWait = 5 * time.Second

// supervise acts on what the disk and the other servers say of this one.
func (r *Replica) supervise(l *life) {
	for notify.Sleep(l.ctx, disk.TickEvery, r.survey.round.C()) && l.node.Err() == nil {
		others := r.survey.answersTo(l.node)
		if err := r.judge(l, others); err != nil {
			l.node.Halt(err)
			return
		}
		if plan := l.held.Load(); plan != nil && others != nil && !r.peers.HasTwin() {
			if floor, ok := r.vouch(l, others); ok {
				r.release(l, floor)
			}
		}
		if l.node.Unfit() && r.opts.Trial.Has(consensus.GuardYield) {
			r.yieldIfItHelps(l, others)
		}
	}
}

// yieldIfItHelps lets a leader with a bad disk go on serving reads while no other could commit either.
func (r *Replica) yieldIfItHelps(l *life, others map[string]Status) {
	voters := l.node.Voters()
	fit := slices.DeleteFunc(slices.Clone(voters), func(id string) bool { return !others[id].Sound })
	backers := len(fit)
	// With rot alone it can still vote and store entries, and one follower may have the snapshot that another needs.
	if backers > 1 && l.node.Stuck() > 0 && l.watch.Report().Condition == disk.Sound && r.opts.Trial.Has(consensus.GuardRotVote) {
		backers++
	}
	if backers > len(voters)/2 {
		l.node.Yield(fit)
	}
}

// judge returns the reason why this server's data must not be used any longer, if there is one.
func (r *Replica) judge(l *life, others map[string]Status) error {
	n, end, voters := l.node, l.store.End(), r.Voters()
	for id, st := range others {
		if st.Held > end.Index && r.opts.Trial.Has(consensus.GuardCommitted) {
			return verdictf("it has gone back to entry %d, after acknowledging entry %d to %s", end.Index, st.Held, r.peers.Describe(id))
		}
	}
	if err := r.judgeState(l, others); err != nil {
		return err
	}
	leader, ok := r.healthyLeader(others)
	st, challenge := others[leader], n.Challenged()
	switch {
	case !ok:
	case challenge != nil && challenge.Leader == leader && l.store.Snapshots.Newest().Index > n.Committed().Index && !st.Disowns:
		return verdictf("it holds a restored snapshot that no majority took, so the restore did not happen")
	case st.Disowns, challenge != nil && challenge.Leader == leader:
		return verdictf("it has committed entries that the leader %s and its majority do not have", r.peers.Describe(leader))
	case slices.Equal(voters, []string{n.ID()}) && (st.Configured > l.store.Configured() || st.Configured == 0) && r.opts.Trial.Has(consensus.GuardFork):
		return verdictf("it is from a time when this server was the only voter, and %s now leads a majority", r.peers.Describe(leader))
	// Of two servers that find rot together, at least one must have asked after the other knew.
	case r.opts.Mend && r.mendsLeft() && st.askerUnfit:
		return n.Rot()
	}
	return nil
}

// healthyLeader returns a leader that a sound majority follows, this server aside. One server alone is never
// enough: it may be the damaged one.
func (r *Replica) healthyLeader(others map[string]Status) (leader string, ok bool) {
	leader, st := leaderAmong(others)
	if !r.opts.Trial.Has(consensus.GuardMajority) {
		return leader, true
	}
	voters := st.Voters
	if st.Capability == capability.V1 {
		voters = slices.Compact(slices.Sorted(slices.Values(slices.Concat(r.Voters(), slices.Collect(maps.Keys(others)), []string{r.ID()}))))
	}
	backers := 0
	for _, id := range voters {
		if o := others[id]; o.Sound && o.Leader == leader && !slices.Contains(st.Differs, id) {
			backers++
		}
	}
	return leader, st.Sound && backers > max(len(voters), 2)/2
}

// vouch returns how far the cluster has come, once the others' answers show that beyond doubt.
func (r *Replica) vouch(l *life, others map[string]Status) (floor consensus.Floor, ok bool) {
	voters, self := r.Voters(), l.node.ID()
	lone := slices.Equal(voters, []string{self})
	floor = floor.Raise(l.term, l.store.End())
	if l.store.Vouched() {
		return floor, true
	}
	// This server is silent in raft, so the leader's majority is one without it.
	if leader, st := leaderAmong(others); leader != "" && (len(st.Voters) != 1 || len(others) == 1) {
		return floor.Raise(st.Term, st.End), !lone
	}
	// Whatever was committed with its help, some other voter has too.
	for _, st := range others {
		if st.End.Compare(floor.End) > 0 {
			if lone {
				return floor, false
			}
			if len(st.Voters) > 0 {
				voters = st.Voters
			}
		}
		floor = floor.Raise(st.Term, st.End)
	}
	if lone {
		return floor, r.discovered.Load() && time.Since(l.began) > loneWait && len(r.unanswered(others)) == 0
	}
	return floor, len(voters) > 0 && !slices.ContainsFunc(voters, func(id string) bool {
		// One that is out of raft does not say what it holds.
		return others[id].End.Index == 0 && id != self
	})
}

// unanswered lists the cluster's other live servers that are not among the answers.
func (r *Replica) unanswered(others map[string]Status) (ids []string) {
	for _, m := range r.peers.All() {
		if _, answered := others[m.RaftID]; !answered && m.Status == gossip.Alive && m.Cluster != "" && m.RaftID != r.ID() {
			ids = append(ids, m.RaftID)
		}
	}
	return ids
}

// release lets a server that was in doubt into raft.
func (r *Replica) release(l *life, floor consensus.Floor) {
	// Raft is about to write over the evidence, so the doubt must be on disk.
	if err := l.probe.Load(); err == nil || *err != nil {
		return
	}
	if err := l.node.Vow(floor); err != nil {
		l.node.Halt(err)
		return
	}
	if len(r.Voters()) == 1 || l.store.Vouched() {
		r.log.Warn("joining raft with data that no other server has confirmed; its latest writes may be missing", "doubt", l.store.Doubt())
	} else {
		r.log.Info("the other servers have said how far the cluster has come; joining raft", "doubt", l.store.Doubt())
	}
	r.startRaft(l, *l.held.Load(), false)
	l.held.Store(nil)
}
