package load

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// Patience bounds any wait. It is no target.
const Patience = 2 * time.Minute

// Result is what a Run saw.
type Result struct {
	// Latencies are sorted, and of correct replies only.
	Latencies []time.Duration
	Elapsed   time.Duration
	Errors    int
	// Err is one of the errors.
	Err error
}

// Rate is correct replies per second.
func (r Result) Rate() float64 { return float64(len(r.Latencies)) / r.Elapsed.Seconds() }

// Run keeps conns connections busy for d, each sending a random request as soon as its last is answered.
func (t Target) Run(ctx context.Context, requests []Request, conns int, d time.Duration) Result {
	var (
		total Result
		mu    sync.Mutex
		wg    sync.WaitGroup
	)
	began := time.Now()
	for range conns {
		wg.Go(func() {
			var r Result
			end := began.Add(d)
			for time.Now().Before(end) && ctx.Err() == nil {
				if err := t.work(ctx, requests, end, &r); err != nil {
					r.Errors, r.Err = r.Errors+1, cmp.Or(r.Err, err)
					pause(ctx, 10*time.Millisecond)
				}
			}
			mu.Lock()
			defer mu.Unlock()
			total.Latencies = append(total.Latencies, r.Latencies...)
			total.Errors, total.Err = total.Errors+r.Errors, cmp.Or(total.Err, r.Err)
		})
	}
	wg.Wait()
	total.Elapsed = time.Since(began)
	slices.Sort(total.Latencies)
	return total
}

// work uses one connection until the end or an error.
func (t Target) work(ctx context.Context, requests []Request, end time.Time, r *Result) error {
	c, err := t.Dial(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	for sent := time.Now(); sent.Before(end); {
		if _, err := c.Do(requests[rand.N(len(requests))], sent.Add(10*time.Second)); err != nil {
			return err
		}
		now := time.Now()
		r.Latencies, sent = append(r.Latencies, now.Sub(sent)), now
	}
	return nil
}

// Each sends requests 0 to count-1 once each over conns connections, and stops at the first error.
func (t Target) Each(ctx context.Context, count, conns int, request func(i int) Request) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var wg sync.WaitGroup
	for first := range min(conns, count) {
		wg.Go(func() {
			c, err := t.Dial(ctx)
			if err != nil {
				cancel(err)
				return
			}
			defer c.Close()
			for i := first; i < count; i += conns {
				if _, err := c.Do(request(i), time.Now().Add(Patience)); err != nil {
					cancel(err)
					return
				}
			}
		})
	}
	wg.Wait()
	return context.Cause(ctx)
}

// First returns the time from began until r first succeeds, to within 2 ms or 2 %.
// Attempts overlap, so that one which a product holds on to does not hide the moment when it recovers.
func (t Target) First(ctx context.Context, r Request, began time.Time) (time.Duration, error) {
	var (
		wg   sync.WaitGroup
		mu   sync.Mutex
		took time.Duration
		last error
	)
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	for ; ctx.Err() == nil; pause(ctx, max(2*time.Millisecond, time.Since(began)/50)) {
		wg.Go(func() {
			_, err := t.Once(ctx, r, 5*time.Second)
			mu.Lock()
			defer mu.Unlock()
			if err == nil && took == 0 {
				took = time.Since(began)
				cancel()
			} else if ctx.Err() == nil {
				last = err
			}
		})
	}
	if wg.Wait(); took == 0 {
		return 0, fmt.Errorf("no request succeeded: %w", cmp.Or(last, ctx.Err()))
	}
	return took, nil
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
