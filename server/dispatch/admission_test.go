package dispatch_test

import (
	"context"
	"fmt"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/dispatch"
)

var scan = rpc.NewRead[string, rpc.None]("Test.Scan", capability.V1)

// busyWorld has a large read, each of which takes one value from finish. One named "endless" never ends.
type busyWorld struct {
	*world
	finish           chan struct{}
	running, visited atomic.Int64
}

func newBusyWorld() *busyWorld {
	w := &busyWorld{world: newWorld(), finish: make(chan struct{})}
	dispatch.Read(w.Dispatcher, scan, dispatch.Filtered[string](), func(c *dispatch.Context, name string) (rpc.None, uint64, error) {
		c.Visit(100_000)
		w.running.Add(1)
		defer w.running.Add(-1)
		for <-w.finish; name == "endless"; w.visited.Add(1) {
			c.Visit(1)
		}
		return rpc.None{}, 1, nil
	})
	return w
}

func from(agent byte, c rpc.Caller) rpc.Caller {
	return rpc.CallerFunc(func(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
		req.From.Addr = netip.AddrFrom4([4]byte{127, 0, 0, agent})
		return c.Call(ctx, req)
	})
}

func (w *busyWorld) start(ctx context.Context, agent byte, name string, results chan error) chan error {
	go func() {
		_, _, err := scan.Call(ctx, from(agent, w), rpc.Options{Token: "secret-" + name}, name)
		results <- err
	}()
	return results
}

func TestAFloodOfLargeReadsIsBoundedAndDelaysOnlyItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const flood = 3000
		w, results := newBusyWorld(), make(chan error, flood)
		for i := range flood {
			w.start(t.Context(), 1, fmt.Sprint(i), results)
		}
		synctest.Wait()
		running := int(w.running.Load())
		if running < 1 || running > max(runtime.GOMAXPROCS(0)/2, 1) || flood-running-len(results) != 1024 {
			t.Fatalf("%d run and %d were refused", running, len(results))
		}
		if _, _, err := getValue.Call(t.Context(), from(1, w), rpc.Options{}, rpc.None{}); err != nil {
			t.Errorf("a small read: %v", err)
		}
		if _, err := setNames.Call(t.Context(), from(1, w), rpc.Options{}, nil); err != nil {
			t.Errorf("a write: %v", err)
		}
		other := w.start(t.Context(), 2, "other", make(chan error, 1))
		for range 2 * (running + 1) {
			synctest.Wait()
			w.finish <- struct{}{}
		}
		if synctest.Wait(); len(other) != 1 || <-other != nil {
			t.Error("another agent's large read waited for the flood")
		}
		time.Sleep(10 * time.Second)
		synctest.Wait()
		close(w.finish)
		refused := int64(0)
		for range flood {
			if err := <-results; rpc.Is(err, rpc.RateLimited) && !rpc.Retryable(&rpc.Request{}, err) {
				refused++
			} else if err != nil {
				t.Fatal(err)
			}
		}
		top := w.Usage(func(string) (string, string) { return "hidden", "" })
		agent, call := model.Ranked(top.Agents, 1)[0], model.Ranked(top.Calls, 1)[0]
		if refused < flood-30 || w.Refused() != refused || agent.Name != "127.0.0.1" || agent.Refused != refused || call.Name != scan.Name() {
			t.Errorf("%d were refused, and the heaviest are %+v and %+v", refused, agent, call)
		}
		if strings.Contains(fmt.Sprint(top), "secret") {
			t.Error("the report has a secret")
		}
	})
}

func TestWorkStopsWhenItsCallerLeavesAndAnotherTakesOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newBusyWorld()
		ctx, leave := context.WithCancel(t.Context())
		first := w.start(ctx, 1, "endless", make(chan error, 1))
		synctest.Wait()
		second := w.start(t.Context(), 2, "endless", make(chan error, 1))
		synctest.Wait()
		leave()
		w.finish <- struct{}{}
		if err := <-first; err == nil || w.visited.Load() > 1000 {
			t.Errorf("%v after %d more rows", err, w.visited.Load())
		}
		w.finish <- struct{}{}
		if err := <-second; !rpc.Is(err, rpc.TooLarge) || !strings.Contains(err.Error(), "limit") {
			t.Errorf("the caller who stayed got %v", err)
		}
	})
}

func TestRequestLimitsCoverOtherAgentsCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, over := newWorld(), 0
		w.Observe(dispatch.Observer{Done: func(*rpc.Request, time.Duration, error) {}, OverRate: func(string, string) { over++ }})
		// passed counts the writes, stale reads and default reads that pass, of 100 each.
		passed := func(c rpc.Caller, rates dispatch.Rates) []int {
			w.SetRates(rates)
			counts := make([]int, 3)
			for range 100 {
				_, write := setNames.Call(t.Context(), c, rpc.Options{}, nil)
				_, _, stale := getValue.Call(t.Context(), c, rpc.Options{Consistency: rpc.Stale}, rpc.None{})
				_, _, read := getValue.Call(t.Context(), c, rpc.Options{}, rpc.None{})
				for i, err := range []error{write, stale, read} {
					if err == nil {
						counts[i]++
					} else if want := []rpc.Code{rpc.LeaderLimited, rpc.RateLimited, rpc.LeaderLimited}[i]; !rpc.Is(err, want) {
						t.Fatalf("call %d: %v", i, err)
					}
				}
			}
			return counts
		}
		for _, tc := range []struct {
			caller rpc.Caller
			rates  dispatch.Rates
			want   []int
			over   int
		}{
			{from(1, w), dispatch.Rates{Mode: "enforcing", ReadRate: 40, WriteRate: 10}, []int{10, 20, 20}, 250},
			{from(2, w), dispatch.Rates{Mode: "enforcing", ReadRate: 40, WriteRate: 10}, []int{0, 0, 0}, 300},
			{w, dispatch.Rates{Mode: "enforcing", ReadRate: 40, WriteRate: 10}, []int{100, 100, 100}, 0},
			{from(1, w), dispatch.Rates{Mode: "permissive", WriteRate: 10}, []int{100, 100, 100}, 90},
			{from(1, w), dispatch.Rates{Mode: "disabled", WriteRate: 10}, []int{100, 100, 100}, 0},
		} {
			over = 0
			if got := passed(tc.caller, tc.rates); !slices.Equal(got, tc.want) || over != tc.over {
				t.Errorf("%+v: %v passed and %d were reported, want %v and %d", tc.rates, got, over, tc.want, tc.over)
			}
		}
	})
}
