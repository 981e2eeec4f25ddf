package replica

import (
	"slices"
	"time"

	"example.com/muster/internal/notify"
	"example.com/muster/server/internal/consensus"
)

// auditWait is how long a snapshot waits for another server to vouch for the state that it holds.
const auditWait = time.Second

func among(ids, set []string) []string {
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return !slices.Contains(set, id) })
}

func isMajority(ids, voters []string) bool { return len(among(ids, voters)) > len(voters)/2 }

// judgeState returns a verdict if a majority, each by its own reckoning, has another state than this server.
func (r *Replica) judgeState(l *life, others map[string]Status) error {
	n, voters := l.node, r.Voters()
	agrees, differs := r.survey.comparisons(n)
	if len(voters) > 0 && len(among(voters, append(agrees, n.ID()))) == len(voters) {
		l.store.SetSource("")
	}
	for _, id := range differs {
		rivals := among(append(slices.Clone(others[id].Agrees), id), differs)
		// A copy of a state is no second witness to it.
		witnesses := slices.DeleteFunc(slices.Clone(rivals), func(id string) bool { return slices.Contains(rivals, others[id].Source) })
		if isMajority(witnesses, voters) {
			return verdictf("its state differs from that of %s, which agree", r.names(rivals))
		}
	}
	return nil
}

// audit reports whether this server's state may be copied to another. It first compares it with the rest, as far as they are there.
func (r *Replica) audit(l *life, to string) bool {
	n := l.node
	thirds := func() (count int) {
		for id, st := range r.survey.answersTo(n) {
			if id != to && st.Checksum.Index != 0 && !st.Absent {
				count++
			}
		}
		return count
	}
	if !r.opts.Trial.Has(consensus.GuardChecksum) {
		return true
	}
	index := n.Checksum().Index
	for began := time.Now(); len(r.survey.comparedAt(index, to)) < thirds() && time.Since(began) < auditWait; {
		r.survey.hurry.Ring()
		if !notify.Sleep(l.ctx, auditWait/20, nil) {
			return false
		}
	}
	agrees, differs := r.survey.comparisons(n)
	// A server that is behind agrees with any state that has gone bad since.
	agrees = among(agrees, r.survey.comparedAt(index, to))
	return len(differs) == 0 || isMajority(append(agrees, n.ID()), n.Voters())
}
