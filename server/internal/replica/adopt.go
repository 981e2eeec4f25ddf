package replica

import (
	"context"
	"errors"
	"time"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/gossip"
	"example.com/muster/server/internal/consensus"
)

const adoptWait = 5 * time.Second

// adopt adds a server as a non-voter, once it has durably agreed to belong to this cluster.
func (r *Replica) adopt(ctx context.Context, l *life, m gossip.Member) error {
	ctx, cancel := context.WithTimeout(ctx, adoptWait)
	defer cancel()
	st, err := r.ask(ctx, m.RaftID, Question{})
	if err != nil {
		return err
	}
	if m.Capability = st.Capability; tooOld(m, r.Level()) != nil {
		return tooOld(m, r.Level())
	}
	if r.opts.Trial.Has(consensus.GuardFork) && knowsMore(l, st) {
		return errors.New("it has a history that this leader lacks, and would lose it")
	}
	if _, err := adoptCall.Call(ctx, r.peers.Caller(m.RaftID), r.Cluster()); err != nil {
		return err
	}
	r.admitting.Lock()
	defer r.admitting.Unlock()
	if f := tooOld(m, max(r.Level(), l.proposed)); f != nil {
		return f
	}
	return l.node.Reconfigure(ctx, (*raft.Raft).AddNonvoter, m.RaftID)
}

// knowsMore reports whether a server outside raft has committed what this leader has not. Then one of the two was
// started from old data, and that may be the leader: a founder's first data needs no vote but its own.
func knowsMore(l *life, st Status) bool {
	end := l.store.End()
	switch {
	case st.Leader != "" && st.Leader != l.node.ID():
		return true
	case st.Capability == capability.V1:
		return st.End.Compare(end) > 0
	}
	return lacks(l.node, end, st.Committed) || (st.Configured <= st.Committed.Index && st.Configured > l.store.Configured())
}
