package consensus

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/hashicorp/raft"
)

// The lease is compared with the definition: a majority of the voters answered, in this term,
// something that was sent late enough.
func TestTheLeaseNeedsAMajorityOfVotersInThisTerm(t *testing.T) {
	ids := []string{"self", "b", "c", "d", "e", "learner"}
	start := time.Now().Add(-time.Hour)
	for seed := range uint64(500) {
		rng := rand.New(rand.NewPCG(seed, 0))
		voters := ids[:1+rng.IntN(5)]
		l, term := lease{acks: map[raft.ServerID]ack{}}, uint64(1)
		latest := map[string]time.Time{}
		for step := range 60 {
			// Answers arrive late, out of order, and from earlier terms.
			at := start.Add(time.Duration(step-rng.IntN(10)) * time.Second)
			switch from := ids[1+rng.IntN(5)]; rng.IntN(12) {
			case 0:
				term++
				clear(latest)
			case 1:
				l.record(raft.ServerID(from), ack{term - 1, start.Add(-time.Minute)})
			case 2, 3, 4, 5, 6:
				at = at.Add(time.Duration(term) * 20 * time.Second)
				if l.record(raft.ServerID(from), ack{term, at}); at.After(latest[from]) {
					latest[from] = at
				}
			default:
				at = at.Add(time.Duration(term) * 20 * time.Second)
				backers := 1
				for _, id := range voters[1:] {
					if !latest[id].Before(at) {
						backers++
					}
				}
				if got := l.covers(term, at, "self", func() []string { return voters }); got != (backers > len(voters)/2) {
					t.Fatalf("seed %d, step %d: with %d backers of %d voters, covers = %t", seed, step, backers, len(voters), got)
				}
			}
		}
	}
}

func TestAHandOverEndsTheLeaseForItsTermOnly(t *testing.T) {
	var l lease
	now := time.Now()
	l.waived.Store(3)
	for _, c := range []struct {
		term   uint64
		strict bool
		want   time.Duration
	}{{3, false, 0}, {4, false, leaseTime}, {4, true, 0}} {
		if got := now.Sub(l.oldest(c.term, c.strict, now, leaseTime)); got != c.want {
			t.Errorf("%+v: backing may be %v old", c, got)
		}
	}
}
