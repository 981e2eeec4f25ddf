package leader_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/model"
	"example.com/muster/server/leader"
	"example.com/muster/server/servertest"
	"example.com/muster/server/state"
)

// sessionRig is a server whose log, as the leader loops see it, counts entries and can fail.
type sessionRig struct {
	*servertest.Server
	t       *testing.T
	timers  *leader.SessionTimers
	appends atomic.Int64
	broken  atomic.Bool
}

func (r *sessionRig) Append(ctx context.Context, entry []byte) (state.Outcome, error) {
	if r.broken.Load() {
		return state.Outcome{}, errors.New("the disk is full")
	}
	r.appends.Add(1)
	return r.Server.Append(ctx, entry)
}

func withSessionRig(t *testing.T, test func(*testing.T, *sessionRig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &sessionRig{Server: servertest.New(nil), t: t}
		r.timers = leader.NewSessionTimers(r.Store, r, hclog.NewNullLogger())
		rigRun(r, state.CatalogRegister, model.RegisterRequest{Node: "n"})
		test(t, r)
	})
}

func rigRun[Q, R any](r *sessionRig, c state.Command[Q, R], q Q) {
	if _, err := c.Run(r.t.Context(), r.Server, q); err != nil {
		r.t.Fatal(err)
	}
}

func (r *sessionRig) create(id, ttl string) {
	rigRun(r, state.SessionCreate, model.Session{ID: id, Node: "n", TTL: ttl})
}

func (r *sessionRig) lead(run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	go func() { _ = run(ctx) }()
	synctest.Wait()
	return func() { cancel(); synctest.Wait() }
}

// after moves the fake clock on, and checks how many sessions are left.
func (r *sessionRig) after(d time.Duration, want int) {
	r.t.Helper()
	time.Sleep(d)
	synctest.Wait()
	if left, _ := state.Sessions(r.Store.View()); len(left) != want {
		r.t.Fatalf("%d sessions are left, want %d", len(left), want)
	}
}

func TestSessionEndsTwoTTLsAfterItsLastRenewal(t *testing.T) {
	withSessionRig(t, func(t *testing.T, r *sessionRig) {
		r.create("long", "1h")
		r.lead(r.timers.Run)
		r.create("endless", "0s")
		r.create("short", "10s")
		r.after(19*time.Second, 3)
		if !r.timers.Renew("short") || !r.timers.Renew("endless") {
			t.Fatal("a renewal was refused")
		}
		r.after(20*time.Second-1, 3)
		r.after(1, 2)
		if r.timers.Renew("short") {
			t.Error("an ended session was renewed")
		}
		r.after(100*time.Hour, 1)
	})
}

func TestNewLeaderGivesSessionsTheirWholeTTL(t *testing.T) {
	withSessionRig(t, func(_ *testing.T, r *sessionRig) {
		r.create("s", "10s")
		stop := r.lead(r.timers.Run)
		r.after(19*time.Second, 1)
		stop()
		r.after(time.Hour, 1)
		r.lead(r.timers.Run)
		r.after(19*time.Second, 1)
		r.after(time.Second, 0)
	})
}

func TestManySessionsEndInFewEntries(t *testing.T) {
	withSessionRig(t, func(t *testing.T, r *sessionRig) {
		r.lead(r.timers.Run)
		var early []string
		for i := range 5000 {
			if r.create(fmt.Sprint(i), "10s"); i%5 < 3 {
				early = append(early, fmt.Sprint(i))
			}
		}
		rigRun(r, state.SessionsEnd, early)
		r.after(19*time.Second, 2000)
		r.after(time.Second, 0)
		if n := r.appends.Load(); n != 4 {
			t.Errorf("ending 2000 sessions took %d entries, want 4", n)
		}
	})
}

func TestSessionExpiryIsFinalAndRetried(t *testing.T) {
	withSessionRig(t, func(t *testing.T, r *sessionRig) {
		r.create("s", "10s")
		r.broken.Store(true)
		r.lead(r.timers.Run)
		r.after(25*time.Second, 1)
		if r.timers.Renew("s") {
			t.Error("a session was renewed while it was being ended")
		}
		r.broken.Store(false)
		r.after(time.Second, 0)
	})
}

func TestRestoredSessionsExpire(t *testing.T) {
	withSessionRig(t, func(t *testing.T, r *sessionRig) {
		r.lead(r.timers.Run)
		r.create("old", "10s")
		var dump bytes.Buffer
		if err := r.Store.View().Dump(&dump); err != nil {
			t.Fatal(err)
		}
		r.create("new", "1h")
		r.after(time.Minute, 1)
		if err := r.Store.Restore(io.NopCloser(&dump)); err != nil {
			t.Fatal(err)
		}
		r.after(19*time.Second, 1)
		r.after(time.Second, 0)
	})
}

func TestTombstonesAreKeptForAWhileThenReaped(t *testing.T) {
	withSessionRig(t, func(t *testing.T, r *sessionRig) {
		r.lead(leader.NewTombstoneReaper(r.Store, r, hclog.NewNullLogger()).Run)
		rigRun(r, state.KVApply, model.KVOp{Verb: model.KVSet, Key: "k"})
		rigRun(r, state.KVApply, model.KVOp{Verb: model.KVDelete, Key: "k"})
		deleted := r.Store.View().Index()
		if r.after(9*time.Minute, 0); !state.HasTombstones(r.Store.View()) {
			t.Fatal("the tombstone went early")
		}
		r.after(time.Hour, 0)
		if _, index := state.KVGet(r.Store.View(), "k"); index != deleted || state.HasTombstones(r.Store.View()) {
			t.Errorf("the index is %d, want %d and no tombstones", index, deleted)
		}
		if n := r.appends.Load(); n != 2 {
			t.Errorf("%d entries were written, want 2 and then none while idle", n)
		}
	})
}
