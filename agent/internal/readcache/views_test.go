package readcache

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"example.com/muster/internal/rpc"
)

type viewsTest struct {
	*testing.T
	*Views[string, string]
	server *fakeServer
}

func withViews(t *testing.T, test func(viewsTest)) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake("a")
		vs := NewViews[string](NewStore[string](f, roomy), ViewOptions[string]{
			Limits: roomy, Idle: time.Hour, Heartbeat: time.Minute,
			Missing: func(v string) bool { return strings.Contains(v, "missing") },
		})
		test(viewsTest{t, vs, f})
		if vs.Close(); f.blocked.Load() != 0 || vs.bytes != 0 || vs.listed != 0 || vs.store.used != vs.store.kept {
			t.Errorf("Close left %d calls, %d bytes and %d views", f.blocked.Load(), vs.bytes, vs.listed)
		}
	})
}

func (t viewsTest) use(name string) {
	t.Helper()
	if t.Get(name) == nil {
		if _, err := t.Fetch(t.Context(), name, t.server.source(name)); err != nil {
			t.Fatal(err)
		}
	}
}

func (t viewsTest) settle(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (t viewsTest) wait(name string, index uint64) chan outcome {
	out := make(chan outcome, 1)
	go func() {
		if snap, err := t.Wait(t.Context(), name, t.server.source(name), index, 2*time.Hour); err != nil {
			out <- outcome{err: err}
		} else {
			out <- outcome{snap.Value, snap.Meta.Index, nil}
		}
	}()
	t.settle(time.Second)
	return out
}

func TestViewFollowsAndOutlastsAnOutage(t *testing.T) {
	withViews(t, func(t viewsTest) {
		t.use("")
		t.server.put("b")
		t.settle(10 * time.Minute)
		if s := t.Get(""); s.Value != "b" || s.Age() != 0 || s.Staleness() > time.Minute || t.server.renders.Load() != 2 {
			t.Fatalf("while following: %+v", s)
		}
		t.server.fail(errDown)
		before := t.server.calls.Load()
		t.settle(time.Minute)
		if s := t.Get(""); s.Value != "b" || s.Age() != time.Minute {
			t.Fatalf("in the outage: %q of age %v", s.Value, s.Age())
		}
		if calls := t.server.calls.Load() - before; calls > 31 {
			t.Errorf("%d calls in a minute of outage", calls)
		}
		t.server.fail(nil)
		if t.settle(lastBackoff); t.Get("").Age() != 0 {
			t.Error("the view has not recovered")
		}
	})
}

func TestViewForgetsWhatIsDenied(t *testing.T) {
	withViews(t, func(t viewsTest) {
		t.use("x")
		out := t.wait("y", 1)
		t.server.fail(errDenied)
		if got := <-out; !errors.Is(got.err, errDenied) {
			t.Errorf("the waiter got %+v", got)
		}
		if t.settle(0); t.Len() != 0 {
			t.Error("a view survived")
		}
	})
}

func TestViewLivesWhileUsed(t *testing.T) {
	withViews(t, func(t viewsTest) {
		t.use("idle")
		t.use("busy")
		out := t.wait("watched", 1)
		for range 3 {
			t.settle(30 * time.Minute)
			t.use("busy")
		}
		if t.Get("idle") != nil || t.Len() != 2 || t.server.renders.Load() != 3 {
			t.Errorf("%d views after %d renderings", t.Len(), t.server.renders.Load())
		}
		expect(t.T, <-out, outcome{"awatched", 1, nil})
		if t.settle(2 * time.Hour); t.Len() != 0 || t.server.blocked.Load() != 0 {
			t.Error("an unused view is still followed")
		}
	})
}

func TestFloodSparesViewsInUse(t *testing.T) {
	withViews(t, func(t viewsTest) {
		t.use("hot")
		t.use("hot")
		out := t.wait("watched", 1)
		for i := range 1000 {
			t.use(fmt.Sprint("new", i))
			t.use(fmt.Sprint("missing", i))
			t.use(fmt.Sprint("missing", i))
		}
		t.settle(time.Second)
		if most := roomy.Entries + 1; t.Len() > most || int(t.server.blocked.Load()) > most || t.Get("hot") == nil {
			t.Errorf("%d views, %d calls blocked, hot is %v", t.Len(), t.server.blocked.Load(), t.Get("hot"))
		}
		t.server.put("b")
		expect(t.T, <-out, outcome{"bwatched", 2, nil})
	})
}

func TestGrowingViewsAreEvicted(t *testing.T) {
	withViews(t, func(t viewsTest) {
		for i := range 20 {
			t.use(fmt.Sprint(i))
		}
		t.server.put(strings.Repeat(" ", 200<<10))
		if t.settle(time.Second); t.Len() == 0 || t.Len() > 5 {
			t.Errorf("%d views of 200 KiB in 1 MiB", t.Len())
		}
	})
}

func TestWaitOnAViewThatLags(t *testing.T) {
	withViews(t, func(t viewsTest) {
		out := t.wait("", 3)
		for _, text := range []string{"b", "c", "d"} {
			t.server.put(text)
			t.settle(time.Second)
		}
		expect(t.T, <-out, outcome{"d", 4, nil})
		out = t.wait("", 4)
		t.server.update(func() { t.server.text, t.server.index = "restored", 2 })
		expect(t.T, <-out, outcome{"restored", 2, nil})
	})
}

func TestAViewThatAServerWillNotConfirmIsDropped(t *testing.T) {
	withViews(t, func(t viewsTest) {
		t.use("")
		t.server.fail(rpc.Errorf(rpc.RateLimited, "too many calls"))
		if t.settle(time.Second); t.Get("") != nil {
			t.Error("the view still answers")
		}
	})
}
