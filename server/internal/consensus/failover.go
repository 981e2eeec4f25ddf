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

// Followers need not wait out raft's timer for a leader whose host refuses connections, or that has been silent for far
// longer than usual (silence.go). They first poll one another, which does the work of pre-vote: nobody raises the term
// unless a majority has each seen the same itself. The one with the longest log then stands. The leader may be alive
// all the same, and vote.go keeps its lease safe.

const (
	pollWait = 2 * leaseWait
	// stragglerWait is how long a poll goes on once it has a majority. Two that count different voters may both stand.
	stragglerWait = 150 * time.Millisecond
)

// Poll asks a voter whether it too finds the leader gone.
var Poll = rpc.NewDirect[Suspicion, Opinion]("Raft.LeaderGone", capability.V1)

// Suspicion names the leader in question. A Silent one names none if the term has not found one.
type Suspicion struct {
	Leader string
	Term   uint64
	// Silent asks whether it is overdue, and not whether it refuses connections.
	Silent bool `since:"2" codec:",omitempty"`
}

// Opinion is one voter's answer.
type Opinion struct {
	Voter string
	Gone  bool
	Position
	// Leading is the answer of a leader that is itself asked about its silence.
	Leading bool `since:"2" codec:",omitempty"`
}

// Position is the end of a server's log.
type Position struct{ LastTerm, LastIndex uint64 }

// Consider answers Poll. It first lets the leader's read lease run out, so that the vote need not wait for that.
func (n *Node) Consider(ctx context.Context, s Suspicion) Opinion {
	o := Opinion{Voter: n.id}
	switch r := n.Raft(); {
	case r == nil || n.running.Err() != nil || time.Now().Before(n.quietUntil) || r.CurrentTerm() != s.Term:
	case s.Leader == n.id:
		// This must not wait for the log.
		o.Leading = s.Silent && n.leads(s.Term)
		return o
	case s.Silent:
		// A candidate that has failed cannot stand again before its timer, so it claims no log.
		if o.Gone = n.findsSilent(ctx, s) && r.State() != raft.Leader; s.Leader == "" && r.State() == raft.Candidate {
			return o
		}
	default:
		o.Gone = n.opts.Peers.Refuses(ctx, s.Leader) && notify.Sleep(ctx, n.leaseLeft(), nil) && n.leaseLeft() == 0
	}
	end := n.opts.Store.End()
	o.Position = Position{end.Term, end.Index}
	return o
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
	return n.ctx.Err() == nil && (s.Leader != "" || s.Silent) && n.Leader() == s.Leader && r.CurrentTerm() == s.Term && r.State() == raft.Follower
}

// tryToSucceed reports whether this server has stood for election.
func (n *Node) tryToSucceed(s Suspicion) bool {
	began := time.Now()
	ctx, cancel := context.WithTimeout(n.ctx, pollWait)
	defer cancel()
	voters := n.Voters()
	if !slices.Contains(voters, n.id) || (!s.Silent && !n.opts.Peers.Refuses(ctx, s.Leader)) {
		return false
	}
	// Opinions are of no use to a server that was suspended while it gathered them.
	if successor(n.poll(ctx, s, voters), len(voters)) != n.id || !n.stillFollows(s) || time.Since(began) > pollWait+stragglerWait {
		return false
	}
	r := n.pulse.read()
	if (s.Silent && !r.overdue()) || n.link.nominate(n.id, s.Term) != nil {
		return false
	}
	if s.Silent {
		n.opts.Logger.Warn("a majority finds the leader silent; standing for election now", "leader", s.Leader, "silence", r.silence.Round(time.Millisecond))
	} else {
		n.opts.Logger.Info("a majority finds the leader's process gone; standing for election now", "leader", s.Leader)
	}
	return true
}

// poll returns the opinions of the voters that find the leader gone.
func (n *Node) poll(ctx context.Context, s Suspicion, voters []string) (agreed []Opinion) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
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
	for range voters {
		if o := <-opinions; o.Gone {
			if agreed = append(agreed, o); len(agreed) == len(voters)/2+1 {
				defer time.AfterFunc(stragglerWait, cancel).Stop()
			}
		}
	}
	return agreed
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
