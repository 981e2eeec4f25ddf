package consensus

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"
)

func (w *world) silence(n *Node) {
	w.mu.Lock()
	w.mute = n.id
	w.mu.Unlock()
	w.isolate(n, false)
}

// The loser of a hand-over's election follows the winner while it is still a candidate.
func TestACandidateForgetsALeaderThatHasGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, first, followers := newWorld(t)
		loser, winner, term := followers[0], followers[1], first.Term()
		w.silence(loser)
		for _, n := range followers {
			if err := first.link.nominate(n.id, term); err != nil {
				t.Fatal(err)
			}
		}
		if time.Sleep(leaseWait); loser.Raft().State() != raft.Candidate || loser.Leader() != winner.id {
			t.Fatalf("the loser is a %v that follows %q", loser.Raft().State(), loser.Leader())
		}
		w.isolate(winner, true)
		if time.Sleep(2 * loser.timeout()); loser.Leader() == winner.id {
			t.Error("it still names the leader that has gone")
		}
		if time.Sleep(10 * time.Second); !first.Leading() {
			t.Error("two of three voters elect nobody")
		}
	})
}

func TestAHandOverWakesACandidateThatWasOnlyCanvassing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, leader, followers := newWorld(t)
		next := followers[0]
		w.isolate(next, true)
		if time.Sleep(5 * time.Second); next.Raft().State() != raft.Candidate {
			t.Fatalf("it is a %v", next.Raft().State())
		}
		// Its old leader is cut off in turn, so that only the nomination reaches it.
		w.isolate(leader, true)
		w.isolate(next, false)
		if err := followers[1].link.nominate(next.id, next.Term()); err != nil {
			t.Fatal(err)
		}
		if time.Sleep(redialPause); !next.Leading() {
			t.Errorf("it is a %v", next.Raft().State())
		}
	})
}
