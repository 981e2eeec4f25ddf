package throttle

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"example.com/muster/internal/rpc"
)

func TestEachSourceHasItsOwnRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		th := New("calls", Limits{Rate: 2, Burst: 5, AtOnce: 1, Timeout: time.Second})
		admits := func(source string, want int) {
			t.Helper()
			ran := 0
			for range 20 {
				if err := th.Do(t.Context(), netip.MustParseAddr(source), func(context.Context) error { ran++; return nil }); err != nil && !rpc.Is(err, rpc.RateLimited) {
					t.Fatal(err)
				}
			}
			if ran != want {
				t.Errorf("%d calls from %s ran, want %d", ran, source, want)
			}
		}
		admits("192.0.2.1", 5)
		admits("::ffff:192.0.2.1", 0)
		admits("192.0.2.2", 5)
		admits("2001:db8::1", 5)
		admits("2001:db8::2", 0)
		admits("2001:db8:0:1::1", 5)
		<-time.After(time.Second)
		admits("192.0.2.1", 2)
	})
}

func TestWorkThatHangsIsBoundedAndDoesNotShutOthersOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		th := New("calls", Limits{Rate: 1, Burst: 100, AtOnce: 3, Timeout: time.Second})
		var running, refused atomic.Int64
		var wg sync.WaitGroup
		for range 100 {
			wg.Go(func() {
				err := th.Do(t.Context(), netip.MustParseAddr("192.0.2.1"), func(ctx context.Context) error {
					running.Add(1)
					<-ctx.Done()
					return ctx.Err()
				})
				if rpc.Is(err, rpc.RateLimited) {
					refused.Add(1)
				} else if !errors.Is(err, context.DeadlineExceeded) {
					t.Error(err)
				}
			})
		}
		<-time.After(time.Second / 2)
		if running.Load() != 3 || refused.Load() != 100-3-3*queued {
			t.Errorf("%d run and %d were refused", running.Load(), refused.Load())
		}
		if err := th.Do(t.Context(), netip.MustParseAddr("192.0.2.2"), func(context.Context) error { return nil }); err != nil {
			t.Errorf("another source got %v", err)
		}
		wg.Wait()
	})
}
