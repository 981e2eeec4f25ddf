package consensus

import (
	"context"
	"time"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/notify"
	"example.com/muster/server/state"
)

const (
	// doubtAfter is the silence after which a follower asks its leader for a sign of life. Raft's heartbeats are up to
	// 400 ms apart, and are all that arrives while entries wait for a disk or a snapshot is on its way.
	doubtAfter = 150 * time.Millisecond
	// listenStep is the grain in which a silence is counted from then on.
	listenStep = 20 * time.Millisecond
	// pollPause follows a poll after which this server did not stand.
	pollPause = 50 * time.Millisecond
)

// adapts reports whether this server may give up on a silent leader before raft does.
// Release 0.1.0 would neither say that it still leads nor hold back its vote.
func (n *Node) adapts() bool {
	return n.opts.Adaptive && state.Level(n.opts.FSM.View().Untracked()) >= capability.V2
}

// listen counts the leader's silence. It waits for nothing but its timer, so that lateness can only mean a starved process.
func (n *Node) listen() {
	for wait := doubtAfter; ; {
		began, led := time.Now(), n.Raft().State() == raft.Leader
		if !notify.Sleep(n.running, wait, nil) {
			return
		}
		if awake := n.opts.Trial.Awake; awake != nil {
			awake()
		}
		if led {
			n.pulse.lead(began)
		} else {
			n.pulse.slept(began, began.Add(wait), time.Now())
		}
		r := n.pulse.read()
		if wait = doubtAfter; !n.stillFollows(r.suspicion()) || !n.adapts() {
			continue
		}
		if wait = max(listenStep, doubtAfter-r.silence); r.silence >= doubtAfter {
			n.leaderDoubted.Ring()
		}
		if r.overdue() {
			n.leaderOverdue.Ring()
		}
	}
}

func (s sign) suspicion() Suspicion { return Suspicion{Leader: s.leader, Term: s.term, Silent: true} }

// askLeader gives a leader that is in doubt the chance to answer on another connection than raft's.
func (n *Node) askLeader() {
	for n.rung(n.leaderDoubted) {
		r := n.pulse.read()
		if r.silence < doubtAfter || r.leader == "" {
			continue
		}
		ctx, cancel := context.WithTimeout(n.running, min(r.wait, n.timeout()))
		if o, _ := Poll.Call(ctx, n.opts.Peers.Caller(r.leader), r.suspicion()); o.Leading {
			n.pulse.hear(sign{r.leader, r.term, time.Now()})
		}
		cancel()
	}
}

// watchSilence polls the others for as long as the leader is overdue.
func (n *Node) watchSilence() {
	for n.rung(n.leaderOverdue) {
		r := n.pulse.read()
		// An election that this server has no reason to think lost may only be slow.
		if r.leader == "" && n.link.backing.outranked.Load() != r.term {
			continue
		}
		if r.overdue() && n.stillFollows(r.suspicion()) && !n.tryToSucceed(r.suspicion()) {
			notify.Sleep(n.running, pollPause, nil)
		}
	}
}

// rung waits for a bell, and reports whether the node still runs.
func (n *Node) rung(bell notify.Bell) bool {
	select {
	case <-bell:
	case <-n.running.Done():
	}
	return n.running.Err() == nil
}

// findsSilent waits until the leader is overdue here too. It gives up as soon as the leader is heard from.
func (n *Node) findsSilent(ctx context.Context, s Suspicion) bool {
	ctx, cancel := context.WithTimeout(ctx, pollWait)
	defer cancel()
	for first := n.pulse.read(); n.adapts() && first.suspicion() == s; {
		if r := n.pulse.read(); r.sign != first.sign || r.overdue() {
			return r.sign == first.sign
		}
		if !notify.Sleep(ctx, listenStep/2, nil) {
			break
		}
	}
	return false
}
