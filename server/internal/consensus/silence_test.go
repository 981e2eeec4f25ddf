package consensus

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"example.com/muster/internal/capability"
	"example.com/muster/server/state"
)

type upgraded struct{ *Node }

func (upgraded) Require(context.Context, capability.Level) error { return nil }

func TestSilenceCountsOnlyOnceEveryServerIsUpgraded(t *testing.T) {
	for _, raised := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			w, leader, followers := newWorld(t)
			if raised {
				if err := state.RaiseLevel(t.Context(), upgraded{leader}, capability.V2); err != nil {
					t.Fatal(err)
				}
			}
			time.Sleep(time.Second)
			s := Suspicion{Leader: leader.id, Term: leader.Term(), Silent: true}
			if followers[0].Consider(t.Context(), s).Gone || !leader.Consider(t.Context(), s).Leading {
				t.Error("a leader that speaks is found silent")
			}
			w.isolate(leader, true)
			time.Sleep(leastWait + doubtAfter)
			if gone := followers[0].Consider(t.Context(), s).Gone; gone != raised {
				t.Errorf("with the capability raised: %t, the leader is found gone: %t", raised, gone)
			}
		})
	}
}
