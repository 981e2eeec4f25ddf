package consensus

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/hashicorp/raft"
)

// This rests on a field of raft's futures, so it must hold again after any change of raft's version.
func TestEveryKindOfFutureCanBeAbandoned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, leader, _ := newWorld(t)
		w.isolate(leader, true)
		r := leader.Raft()
		for name, future := range map[string]raft.Future{
			"apply": r.Apply([]byte{1}, 0), "barrier": r.Barrier(0), "verify": r.VerifyLeader(), "change": r.AddNonvoter("x", "x", 0, 0),
		} {
			ended := make(chan error, 1)
			go func() { ended <- leader.futures.await(future) }()
			synctest.Wait()
			leader.futures.abandon(false)
			if err := <-ended; !errors.Is(err, raft.ErrRaftShutdown) {
				t.Errorf("%s: %v", name, err)
			}
		}
	})
}
