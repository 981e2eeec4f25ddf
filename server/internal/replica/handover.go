package replica

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/internal/consensus"
)

const (
	electionWait  = 5 * time.Second
	handOverRetry = 50 * time.Millisecond
)

// HandOver gives leadership to the voter that is furthest along, and waits until that one leads.
func (r *Replica) HandOver(ctx context.Context) error {
	// A voter that has only just started answers calls a moment before it follows this leader.
	for began := time.Now(); ; {
		err := errors.New("no other healthy voter is in reach")
		for _, id := range r.successors(ctx, r.Voters()) {
			if err = r.handOverTo(ctx, id); !rpc.Is(err, rpc.Conflict) {
				return err
			}
		}
		if !rpc.Is(err, rpc.Conflict) || time.Since(began) > time.Second || !notify.Sleep(ctx, handOverRetry, nil) {
			return err
		}
	}
}

// HandOverTo is HandOver to one voter. Writes wait while a hand-over lasts, so none starts towards a server that has just gone silent.
func (r *Replica) HandOverTo(ctx context.Context, id string) error {
	if present, _ := r.RollCall(); !slices.Contains(present, id) || len(r.successors(ctx, []string{id})) == 0 {
		return rpc.Errorf(rpc.Conflict, "%q is not a live voter with a healthy disk", r.names([]string{id}))
	}
	return r.handOverTo(ctx, id)
}

func (r *Replica) handOverTo(ctx context.Context, id string) error {
	n := r.node()
	if n == nil {
		return rpc.ErrNoLeader
	}
	if err := n.HandOver(id); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, electionWait)
	defer cancel()
	// This server's vote may be needed, so it stays until the election is over.
	for changed := r.Changed(); n.Leader() == "" && notify.Sleep(ctx, electionWait, changed); {
		changed = r.Changed()
	}
	return nil
}

// successors lists the other servers among ids that answer and are fit, furthest along first.
func (r *Replica) successors(ctx context.Context, ids []string) []string {
	pongs := consensus.Gather(ctx, time.Second, ids, r.ID(), r.ping)
	maps.DeleteFunc(pongs, func(_ string, p calls.Pong) bool { return p.Unfit })
	return slices.SortedFunc(maps.Keys(pongs), func(a, b string) int { return cmp.Compare(pongs[b].LastIndex, pongs[a].LastIndex) })
}

// StepDown hands over if this server leads and is not the only voter.
func (r *Replica) StepDown(ctx context.Context) {
	if !r.Leading() || len(r.Voters()) < 2 {
		return
	}
	if err := r.HandOver(ctx); err != nil {
		r.log.Warn("could not hand over leadership", "error", err)
	}
}

// BeginLeaving stops this server from adopting others.
func (r *Replica) BeginLeaving() { r.leaving.Store(true) }

// Leaving reports whether BeginLeaving has been called.
func (r *Replica) Leaving() bool { return r.leaving.Load() }

// Remove takes a server out of raft.
func (r *Replica) Remove(ctx context.Context, id string) error {
	if n := r.node(); n != nil && n.Leading() {
		return r.takeOut(ctx, n, id)
	}
	return rpc.ErrNoLeader
}

// takeOut first asks the voters that would be left, since gossip is seconds late with a death. A removal counts from when it is
// stored, so one that cannot be committed leaves the cluster short of a vote until it can.
func (r *Replica) takeOut(ctx context.Context, n *consensus.Node, id string) error {
	if voters := n.Voters(); slices.Contains(voters, id) {
		rest := slices.DeleteFunc(voters, func(v string) bool { return v == id })
		if answers := consensus.Gather(ctx, time.Second, rest, "", r.ping); len(rest) > 0 && len(answers) <= len(rest)/2 {
			return rpc.Errorf(rpc.Conflict, "only %d of the %d voters that would be left answer, which is no majority; bring the others back, or remove them first", len(answers), len(rest))
		}
	}
	return n.Reconfigure(ctx, consensus.Remove, id)
}

// RollCall splits the voters, in order of ID, by whether they are in reach and taking part.
func (r *Replica) RollCall() (present, missing []string) {
	others := r.survey.statuses()
	for _, id := range slices.Sorted(slices.Values(r.Voters())) {
		m, found := r.peers.Find(id)
		here := found && m.Live() && !r.peers.Silent(id) && (!others[id].Absent || len(others[id].Troubles) == 0)
		if id == r.ID() {
			here = r.Raft() != nil
		}
		if here {
			present = append(present, id)
		} else {
			missing = append(missing, id)
		}
	}
	return present, missing
}

// CanSpare reports whether raft would still have a live majority without this server.
func (r *Replica) CanSpare(id string) bool {
	present, missing := r.RollCall()
	other := func(ids []string) int { return len(slices.DeleteFunc(ids, func(o string) bool { return o == id })) }
	return other(present) > other(missing)
}
