package readcache

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"example.com/muster/internal/rpc"
)

var roomy = Limits{Entries: 64, Bytes: 1 << 20}

func read(ctx context.Context, c *Cache[string], f *fakeServer, name string, o rpc.Options) outcome {
	req := &rpc.Request{Options: o, Body: []byte(name)}
	r, meta, err := c.Read(ctx, KeyOf(req, ""), req, Format[string]{Whole: f.render})
	if err != nil {
		return outcome{err: err}
	}
	return outcome{r.Value, meta.Index, nil}
}

// watch starts n blocking reads and returns once they are blocked.
func watch(ctx context.Context, c *Cache[string], f *fakeServer, n int, index uint64, wait time.Duration) chan outcome {
	out := make(chan outcome, n)
	for range n {
		go func() { out <- read(ctx, c, f, "", rpc.Options{MinIndex: index, MaxWait: wait}) }()
	}
	synctest.Wait()
	return out
}

func expect(t *testing.T, got, want outcome) {
	t.Helper()
	if got.value != want.value || got.index != want.index || !errors.Is(got.err, want.err) {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

func TestEveryReadAsksButOnlyChangesTravel(t *testing.T) {
	f := newFake(big("a"))
	c := NewCache(NewStore[string](f, roomy))
	for range 5 {
		expect(t, read(t.Context(), c, f, "", rpc.Options{}), outcome{"a", 1, nil})
	}
	f.put(big("a"))
	expect(t, read(t.Context(), c, f, "", rpc.Options{}), outcome{"a", 2, nil})
	f.put(big("b"))
	expect(t, read(t.Context(), c, f, "", rpc.Options{}), outcome{"b", 3, nil})
	if f.calls.Load() != 7 || f.bodies.Load() != 2 || f.renders.Load() != 2 {
		t.Errorf("%d calls, %d bodies, %d renderings; want 7, 2, 2", f.calls.Load(), f.bodies.Load(), f.renders.Load())
	}
}

func TestCacheStaysWithinItsLimits(t *testing.T) {
	for _, tc := range []struct{ size, want int }{{10, 0}, {1000, 64}, {100 << 10, 10}, {2 << 20, 0}} {
		f := newFake(strings.Repeat(" ", tc.size))
		c := NewCache(NewStore[string](f, roomy))
		for i := range min(100, 4<<20/tc.size) {
			expect(t, read(t.Context(), c, f, strconv.Itoa(i), rpc.Options{}), outcome{strconv.Itoa(i), 1, nil})
		}
		if s := c.store; len(s.held) != tc.want || s.order.Len() != tc.want || s.used != s.kept || s.kept > roomy.Bytes || s.kept < tc.want*tc.size {
			t.Errorf("results of %d bytes: kept %d in %d bytes, want %d", tc.size, len(s.held), s.kept, tc.want)
		}
	}
}

func TestWatchersShareOneCallAndOneRendering(t *testing.T) {
	for _, pad := range []func(string) string{big, strings.Clone} {
		synctest.Test(t, func(t *testing.T) {
			f := newFake(pad("a"))
			c := NewCache(NewStore[string](f, roomy))
			out := watch(t.Context(), c, f, 1000, 1, time.Hour)
			f.put(pad("a"))
			time.Sleep(3 * sharedMaxWait)
			synctest.Wait()
			if f.blocked.Load() != 1 || len(out) != 0 {
				t.Fatalf("%d calls blocked and %d watchers woke", f.blocked.Load(), len(out))
			}
			f.put(pad("b"))
			for range 1000 {
				expect(t, <-out, outcome{"b", 3, nil})
			}
			if f.renders.Load() != 1 || len(c.waits) != 0 {
				t.Errorf("%d renderings, %d waits left", f.renders.Load(), len(c.waits))
			}
		})
	}
}

func TestAWatcherThatComesBackMakesOneCallAndMissesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake(big("a"))
		c := NewCache(NewStore[string](f, roomy))
		expect(t, read(t.Context(), c, f, "", rpc.Options{}), outcome{"a", 1, nil})
		out := watch(t.Context(), c, f, 1, 1, time.Hour)
		f.put(big("b"))
		if expect(t, <-out, outcome{"b", 2, nil}); f.calls.Load() != 2 {
			t.Errorf("%d calls for a read and a change", f.calls.Load())
		}
		// What happens while it is away ends its next read at once, even if only the index has moved.
		for i, text := range []string{"b", "c"} {
			f.put(big(text))
			if out = watch(t.Context(), c, f, 1, uint64(2+i), time.Hour); len(out) != 1 {
				t.Fatalf("it blocks after %q", text)
			}
			expect(t, <-out, outcome{text, uint64(3 + i), nil})
		}
	})
}

func TestWatchersLeaveOneByOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake("a")
		c := NewCache(NewStore[string](f, roomy))
		ctx, cancel := context.WithCancel(t.Context())
		began := time.Now()
		short := watch(t.Context(), c, f, 1, 1, 16*time.Second)
		long := watch(ctx, c, f, 1, 1, time.Hour)
		expect(t, <-short, outcome{"a", 1, nil})
		if took := time.Since(began); took < 16*time.Second || took > 17*time.Second {
			t.Errorf("the short wait took %v", took)
		}
		if synctest.Wait(); f.blocked.Load() != 1 {
			t.Fatal("the shared call ended with its first watcher")
		}
		cancel()
		expect(t, <-long, outcome{err: context.Canceled})
		if synctest.Wait(); f.blocked.Load() != 0 || len(c.waits) != 0 {
			t.Fatal("the shared call outlived its last watcher")
		}
	})
}

func TestEveryWatcherWakes(t *testing.T) {
	for name, tc := range map[string]struct {
		change func(*fakeServer)
		want   outcome
	}{
		"revoked":    {func(f *fakeServer) { f.err = errDenied }, outcome{err: errDenied}},
		"outage":     {func(f *fakeServer) { f.err = errDown }, outcome{err: errDown}},
		"restore":    {func(f *fakeServer) { f.index = 1 }, outcome{"b", 1, nil}},
		"new rights": {func(f *fakeServer) { f.text = "c" }, outcome{"c", 2, nil}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFake("a")
				f.put("b")
				out := watch(t.Context(), NewCache(NewStore[string](f, roomy)), f, 10, 2, time.Hour)
				f.update(func() { tc.change(f) })
				if synctest.Wait(); len(out) != 10 {
					t.Fatalf("%d of 10 woke", len(out))
				}
				for range 10 {
					expect(t, <-out, tc.want)
				}
			})
		})
	}
}

func TestLateWatcherIgnoresAnAnswerOlderThanItsOwnRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake("a")
		f.gate = make(chan struct{})
		c := NewCache(NewStore[string](f, roomy))
		early := watch(t.Context(), c, f, 1, 1, time.Hour)
		f.put("b")
		synctest.Wait()
		f.put("a")
		late := watch(t.Context(), c, f, 1, 3, time.Hour)
		close(f.gate)
		expect(t, <-early, outcome{"b", 2, nil})
		synctest.Wait()
		f.put("c")
		expect(t, <-late, outcome{"c", 4, nil})
	})
}

func TestPanicInRenderIsAnError(t *testing.T) {
	req := &rpc.Request{}
	broken := Format[string]{Whole: func([]byte) (string, int, error) { panic("oops") }}
	_, _, err := NewCache(NewStore[string](newFake("a"), roomy)).Read(t.Context(), KeyOf(req, ""), req, broken)
	if err == nil || !strings.Contains(err.Error(), "oops") {
		t.Fatalf("got %v", err)
	}
}

// A change of the token's rights changes the result under the same index.
func TestAWatcherSeesAllThenNothingThenAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake(big("all"))
		c := NewCache(NewStore[string](f, roomy))
		expect(t, read(t.Context(), c, f, "", rpc.Options{}), outcome{"all", 1, nil})
		for _, text := range []string{"nothing", big("all")} {
			out := watch(t.Context(), c, f, 1, 1, time.Hour)
			if len(out) != 0 {
				t.Fatalf("the watcher did not block: %+v", <-out)
			}
			f.update(func() { f.text = text })
			if synctest.Wait(); len(out) == 0 {
				t.Fatalf("the watcher missed %q", strings.TrimSpace(text))
			}
			expect(t, <-out, outcome{strings.TrimSpace(text), 1, nil})
		}
	})
}
