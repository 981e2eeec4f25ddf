package consensus

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/rpc"
)

// A leader whose host refuses connections is dead, not slow, so its followers need not wait out a
// timer. They first poll one another, which does the work of pre-vote: nobody raises the term
// unless a majority has each seen the refusal itself. The one with the longest log then stands.

// Poll asks a voter whether it too finds the leader gone.
var Poll = rpc.NewDirect[Suspicion, Opinion]("Raft.LeaderGone", capability.V1)

// Suspicion names the leader in question.
type Suspicion struct {
	Leader string
	Term   uint64
}

// Opinion is one voter's answer.
type Opinion struct {
	Voter string
	Gone  bool
	Position
}

// Position is the end of a server's log.
type Position struct{ LastTerm, LastIndex uint64 }

// Consider answers Poll. It first lets the leader's read lease run out.
func (n *Node) Consider(ctx context.Context, s Suspicion) Opinion {
	r, wait := n.Raft(), n.span(leaseWait)
	gone := r != nil && n.running.Err() == nil && !time.Now().Before(n.quietUntil) && s.Leader != n.id && r.CurrentTerm() == s.Term && n.opts.Peers.Refuses(ctx, s.Leader) &&
		notify.Sleep(ctx, wait-time.Since(r.LastContact()), nil) && time.Since(r.LastContact()) >= wait
	end := n.opts.Store.End()
	return Opinion{Voter: n.id, Gone: gone, Position: Position{end.Term, end.Index}}
}

func (n *Node) watchLeader() {
	const (
		retryPause = 20 * time.Millisecond
		// A dying process closes its connections a moment before its port.
		tries = 10
	)
	for {
		select {
		case <-n.ctx.Done():
			return
		case <-n.leaderLost:
		}
		s := Suspicion{Leader: n.Leader(), Term: n.Raft().CurrentTerm()}
		for try := 1; try <= tries && n.stillFollows(s) && !n.tryToSucceed(s); try++ {
			notify.Sleep(n.ctx, time.Duration(try)*retryPause, nil)
		}
	}
}

func (n *Node) stillFollows(s Suspicion) bool {
	r := n.Raft()
	return n.ctx.Err() == nil && s.Leader != "" && n.Leader() == s.Leader && r.CurrentTerm() == s.Term && r.State() == raft.Follower
}

// tryToSucceed reports whether this server has stood for election.
func (n *Node) tryToSucceed(s Suspicion) bool {
	ctx, cancel := context.WithTimeout(n.ctx, 2*leaseWait)
	defer cancel()
	voters := n.Voters()
	if !slices.Contains(voters, n.id) || !n.opts.Peers.Refuses(ctx, s.Leader) {
		return false
	}
	opinions := make(chan Opinion, len(voters))
	for _, id := range voters {
		go func() {
			var o Opinion
			if id == n.id {
				o = n.Consider(ctx, s)
			} else if id != s.Leader {
				o, _ = Poll.Call(ctx, n.opts.Peers.Caller(id), s)
			}
			opinions <- o
		}()
	}
	var agreed []Opinion
	for range voters {
		if o := <-opinions; o.Gone {
			agreed = append(agreed, o)
		}
	}
	if successor(agreed, len(voters)) != n.id || !n.stillFollows(s) {
		return false
	}
	n.opts.Logger.Info("a majority finds the leader's process gone; standing for election now", "leader", s.Leader)
	return n.link.nominate(n.id, s.Term) == nil
}

// successor names the voter that all the others in a majority would vote for, or "" without a majority.
func successor(agreed []Opinion, voters int) string {
	if len(agreed) <= voters/2 {
		return ""
	}
	return slices.MaxFunc(agreed, func(a, b Opinion) int {
		return cmp.Or(cmp.Compare(a.LastTerm, b.LastTerm), cmp.Compare(a.LastIndex, b.LastIndex), cmp.Compare(b.Voter, a.Voter))
	}).Voter
}
