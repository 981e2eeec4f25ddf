package fair

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// queue fills a gate of one seat, and lets the flows wait for it in order.
type queue struct {
	*Gate
	admitted, refused chan Flow
}

func newQueue(t *testing.T, length int, flows ...Flow) queue {
	q := queue{NewGate(Limits{Capacity: 1, Queue: length, Patience: time.Minute}), make(chan Flow, len(flows)), make(chan Flow, len(flows))}
	if err := q.Enter(t.Context(), Flow{}, 1); err != nil {
		t.Fatal(err)
	}
	for _, f := range flows {
		go func() {
			if err := q.Enter(t.Context(), f, 1); err == nil {
				q.admitted <- f
			} else if errors.Is(err, ErrBusy) {
				q.refused <- f
			}
		}()
		synctest.Wait()
	}
	return q
}

// turnOf counts the turns until want has had one.
func (q queue) turnOf(want Flow) (turns int) {
	for turns = 1; ; turns++ {
		if q.Leave(1); <-q.admitted == want {
			return turns
		}
	}
}

func crowd(n int, flow func(i string) Flow) (all []Flow) {
	for i := range n {
		all = append(all, flow(strconv.Itoa(i)))
	}
	return all
}

func TestACrowdDelaysANeighbourByOneTurn(t *testing.T) {
	for name, modest := range map[string]Flow{"another agent": {"b", "list", "0"}, "another kind of call": {"a", "get", "0"}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				q := newQueue(t, 1000, append(crowd(100, func(i string) Flow { return Flow{"a", "list", i} }), modest)...)
				if got := q.turnOf(modest); got != 2 {
					t.Errorf("it had turn %d", got)
				}
			})
		})
	}
}

func TestAFullQueueShedsFromTheLongestFlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		greedy, modest := Flow{"a", "list", "greedy"}, Flow{"a", "list", "modest"}
		q := newQueue(t, 10, append(slices.Repeat([]Flow{greedy}, 30), modest, modest)...)
		if len(q.refused) != 22 {
			t.Fatalf("%d were refused", len(q.refused))
		}
		for range 22 {
			if f := <-q.refused; f != greedy {
				t.Errorf("%v was refused", f)
			}
		}
		time.Sleep(time.Minute)
		synctest.Wait()
		if _, waiting := q.Load(); len(q.refused) != 10 || waiting != 0 {
			t.Errorf("after their patience, %d were refused and %d wait", len(q.refused), waiting)
		}
	})
}

func TestTheBoundsHoldAndNothingIsLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limits, rng := Limits{Capacity: 10, Queue: 60, Patience: 30 * time.Millisecond}, rand.New(rand.NewPCG(1, 2))
		g := NewGate(limits)
		var inside, admitted atomic.Int64
		var wg sync.WaitGroup
		for range 3000 {
			flow, cost := Flow{strconv.Itoa(rng.IntN(3)), strconv.Itoa(rng.IntN(2)), strconv.Itoa(rng.IntN(200))}, 1+rng.IntN(12)
			work, patience := time.Duration(rng.IntN(5))*time.Millisecond, time.Duration(rng.IntN(60))*time.Millisecond
			wg.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				if g.Enter(ctx, flow, cost) != nil {
					return
				}
				defer g.Leave(cost)
				counted := int64(min(cost, limits.Capacity))
				defer inside.Add(-counted)
				if _, waiting := g.Load(); inside.Add(counted) > int64(limits.Capacity) || waiting > limits.Queue {
					t.Errorf("%d inside and %d waiting", inside.Load(), waiting)
				}
				admitted.Add(1)
				time.Sleep(work)
			})
			time.Sleep(time.Duration(rng.IntN(2)) * time.Millisecond)
		}
		wg.Wait()
		if in, waiting := g.Load(); in != 0 || waiting != 0 || len(g.root.children) != 0 || admitted.Load() < 500 {
			t.Errorf("%d inside, %d waiting and %d flows are left; %d were admitted", in, waiting, len(g.root.children), admitted.Load())
		}
	})
}
