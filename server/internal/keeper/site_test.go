package keeper

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/backup"
	"example.com/muster/internal/backup/backuptest"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/model"
	"example.com/muster/server/servertest"
	"example.com/muster/server/state"
)

const (
	interval = time.Minute
	timeout  = 40 * time.Second
)

var errDown = errors.New("the target is down")

// site is a cluster of one server, with no raft.
type site struct {
	*servertest.Server
	t       *testing.T
	target  *backuptest.Target
	keeper  *Keeper
	cluster atomic.Pointer[string]
	path    atomic.Pointer[backuptest.Path]
	stop    func()
}

func newSite(t *testing.T, target *backuptest.Target, cluster string, changes ...func(*Options)) *site {
	s := &site{Server: servertest.New(nil), t: t, target: target}
	s.cluster.Store(&cluster)
	s.through(backuptest.Direct)
	s.start(changes...)
	t.Cleanup(func() { s.stop() })
	return s
}

// start is a start of the server, which keeps its state and forgets the rest.
func (s *site) start(changes ...func(*Options)) {
	if s.stop != nil {
		s.stop()
	}
	store := s.target.Via(func(ctx context.Context, op backuptest.Op, run func() error) error {
		return (*s.path.Load())(ctx, op, run)
	})
	o := Options{
		Settings: Settings{Store: store, Target: "target", Interval: interval, Retain: 3, RestoreWhenEmpty: true, Timeout: timeout},
		State:    s.Store, Name: "server", Datacenter: "dc1", Logger: hclog.NewNullLogger(),
	}
	for _, change := range changes {
		change(&o)
	}
	k := New(o)
	k.Attach(s)
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() { k.Run(ctx) })
	wg.Go(func() {
		if s.Store.AwaitIndex(ctx, 1) {
			_ = k.Lead(ctx)
		}
	})
	s.keeper, s.stop = k, func() {
		cancel()
		wg.Wait()
	}
	synctest.Wait()
}

func (s *site) ID() string                        { return fmt.Sprintf("%p", s) }
func (s *site) Cluster() string                   { return *s.cluster.Load() }
func (*site) Term() uint64                        { return 2 }
func (s *site) Leading() bool                     { return s.Store.View().Index() > 0 }
func (*site) Confirm(context.Context, bool) error { return nil }

func (s *site) through(p backuptest.Path) { s.path.Store(&p) }

func refusing(ops ...backuptest.Op) backuptest.Path {
	return func(_ context.Context, op backuptest.Op, run func() error) error {
		if len(ops) == 0 || slices.Contains(ops, op) {
			return errDown
		}
		return run()
	}
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// save writes each value in turn, and lets a backup happen after each.
func (s *site) save(values ...string) *site {
	for _, value := range values {
		if _, err := state.KVApply.Run(s.t.Context(), s, model.KVOp{Verb: model.KVSet, Key: "key", Value: []byte(value)}); err != nil {
			s.t.Fatal(err)
		}
		pass(interval - time.Millisecond)
	}
	return s
}

// succeed founds a cluster as fresh servers do, as far as its first state.
func succeed(t *testing.T, target *backuptest.Target, cluster string, changes ...func(*Options)) *site {
	t.Helper()
	s := newSite(t, target, "", changes...)
	pass(timeout + timeout/10)
	if err := s.keeper.Claim(t.Context(), cluster); err != nil {
		t.Fatal(err)
	}
	s.cluster.Store(&cluster)
	return s
}

func (s *site) wantRestored(value string, skipped ...string) *state.Store {
	s.t.Helper()
	first, err := s.keeper.FirstState(s.t.Context())
	if err != nil || first == nil {
		s.t.Fatalf("the first state is %v, %v", first, err)
	}
	e, _ := state.KVGet(first.View(), "key")
	from := state.RestoredFrom(first.View())
	if e == nil || string(e.Value) != value || !slices.EqualFunc(from.Skipped, skipped, strings.Contains) {
		s.t.Fatalf("restored %+v from %+v; want %q, skipping %q", e, from, value, skipped)
	}
	return first
}

func (s *site) wantNoFirstState(code fault.Code, detail string) {
	s.t.Helper()
	first, err := s.keeper.FirstState(s.t.Context())
	if f, _ := errors.AsType[*fault.Fault](err); first != nil || f == nil || f.Code != code || !strings.Contains(f.Detail, detail) {
		s.t.Fatalf("got %v and %v; want %s with %q", first, err, code, detail)
	}
}

func (s *site) wantState(want model.BackupState) model.BackupStatus {
	s.t.Helper()
	status := s.keeper.Status(nil)
	if status.State != want {
		s.t.Fatalf("the state is %s (%+v); want %s", status.State, status.Failure, want)
	}
	return status
}

func wantArchives(t *testing.T, target *backuptest.Target, count int) []string {
	t.Helper()
	names := target.Names()
	if len(names) != count {
		t.Fatalf("the target holds %q; want %d", names, count)
	}
	return names
}

func flip(data []byte) []byte {
	data[len(data)/2] ^= 1
	return data
}

func remove([]byte) []byte { return nil }

func withKeys(t *testing.T, texts ...string) func(*Options) {
	keys, err := backup.ParseKeys(strings.Join(texts, ""))
	if err != nil {
		t.Fatal(err)
	}
	return func(o *Options) { o.Keys = keys }
}

func inBubble(t *testing.T, test func(*testing.T, *backuptest.Target)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { test(t, backuptest.NewTarget()) })
}
