//go:build unix

package sim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"example.com/muster/internal/backup/backuptest"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/model"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/internal/keeper"
)

const (
	claimTimeout = 40 * time.Second
	savedKey     = "saved"
)

var errTargetDown = errors.New("the target is down")

// lineage is several worlds that never meet, and share a backup target.
type lineage struct {
	seed   uint64
	plan   *dice
	target *backuptest.Target
	down   atomic.Bool
	logs   io.Writer
	sites  []*site
	ctx    context.Context
	wg     sync.WaitGroup
}

// site is a world with its way to the target.
type site struct {
	*world
	cutOff atomic.Bool
	// writes counts what it has changed in the target, and answers the calls of watchers that it has answered.
	writes, answers atomic.Int64
}

func (l *lineage) newSite(servers int) *site {
	s := &site{world: newWorld(l.seed*8+uint64(len(l.sites)), servers, 0, l.logs)}
	calm(s.world)
	s.log = s.log.Named(fmt.Sprint("site", len(l.sites)))
	s.backups = func(p *process) *keeper.Keeper {
		path := func(ctx context.Context, op backuptest.Op, run func() error) error {
			notify.Sleep(ctx, s.dice.between(time.Millisecond, 60*time.Millisecond), nil)
			if p.awake(); p.dead() || l.down.Load() || s.cutOff.Load() {
				return errTargetDown
			}
			err := run()
			if op.Writes() && err == nil {
				s.writes.Add(1)
			}
			return err
		}
		return keeper.New(keeper.Options{
			Settings: keeper.Settings{Store: l.target.Via(path), Target: "target", Interval: 4 * time.Second, Retain: 3, RestoreWhenEmpty: true, Timeout: claimTimeout},
			State:    p.state, Name: p.host.name, Datacenter: "dc1", Logger: s.log.Named(p.host.name),
		})
	}
	l.sites = append(l.sites, s)
	for _, h := range s.hosts {
		s.start(h)
	}
	return s
}

func (s *site) founded() bool {
	return slices.ContainsFunc(s.hosts, func(h *host) bool { return h.running() != nil && h.process.Load().replica.Cluster() != "" })
}

func (s *site) reports(code fault.Code) bool {
	return slices.ContainsFunc(s.hosts, func(h *host) bool {
		p := h.running()
		return p != nil && slices.ContainsFunc(p.replica.Troubles(), func(f fault.Fault) bool { return f.Code == code })
	})
}

func (s *site) destroy() {
	for _, h := range s.hosts {
		s.kill(h)
	}
}

// must repeats a client's step until it works.
func (s *site) must(ctx context.Context, step func(*client) error) {
	s.await(90*time.Second, func() error { return step(s.client(ctx, pick(s.dice, s.hosts...))) })
}

func (s *site) set(ctx context.Context, key, value string) {
	s.must(ctx, func(c *client) error {
		_, err := calls.KVApply.Call(ctx, c, rpc.Options{}, model.KVOp{Verb: model.KVSet, Key: key, Value: []byte(value)})
		return err
	})
}

// lock takes a lock for a new session, and returns the entry with its fencing tokens.
func (s *site) lock(ctx context.Context, key string) (entry model.KVEntry) {
	var session string
	s.must(ctx, func(c *client) (err error) {
		if _, err = calls.CatalogRegister.Call(ctx, c, rpc.Options{}, clientNode); err == nil {
			session, err = c.createSession(0)
		}
		return err
	})
	s.must(ctx, func(c *client) error {
		if held, err := c.acquire(key, session); !held {
			return fmt.Errorf("%s was not locked (%w)", key, err)
		}
		e, _, err := calls.KVGet.Call(ctx, c, rpc.Options{Consistency: rpc.Consistent}, key)
		if err == nil {
			entry = *e
		}
		return err
	})
	return entry
}

func (s *site) relock(ctx context.Context, held model.KVEntry) model.KVEntry {
	s.must(ctx, func(c *client) error {
		_, err := calls.SessionDestroy.Call(ctx, c, rpc.Options{}, held.Session)
		return err
	})
	return s.lock(ctx, held.Key)
}

// watch asks every server again and again. Any answer must come from the restored state: a write tells by being refused.
func (l *lineage) watch(s *site, want string) {
	for _, h := range s.hosts {
		c := s.client(l.ctx, h)
		l.wg.Go(func() {
			for notify.Sleep(l.ctx, s.dice.between(0, 300*time.Millisecond), nil) {
				if s.dice.oneIn(3) {
					if made, _ := calls.KVApply.Call(l.ctx, c, rpc.Options{}, model.KVOp{Verb: model.KVCAS, Key: savedKey}); made {
						s.fail("%s took a write before the restore", h.name)
					}
				} else if e, _, err := calls.KVGet.Call(l.ctx, c, rpc.Options{Consistency: pick(s.dice, rpc.Default, rpc.Stale)}, savedKey); err == nil {
					if s.answers.Add(1); e == nil || string(e.Value) != want {
						s.fail("%s answered %+v in place of %q", h.name, e, want)
					}
				}
			}
		})
	}
}

func (l *lineage) play() {
	ctx, first := l.ctx, l.newSite(3)
	held := first.lock(ctx, "held")
	for _, value := range []string{"older", "newest"} {
		first.set(ctx, savedKey, value)
		time.Sleep(10 * time.Second)
	}
	// A damaged archive is skipped only if it is still the newest when the cluster dies.
	want, fresh := "newest", []*site{l.newSite(pick(l.plan, 1, 3, 3)), l.newSite(pick(l.plan, 1, 3))}
	damaged := l.plan.oneIn(4)
	if damaged {
		want = "older"
	}
	for _, s := range fresh {
		l.watch(s, want)
	}

	// The fresh servers wait for as long as the cluster lives, even with no leader, and through an outage of the target.
	switch l.plan.n(3) {
	case 0:
		l.down.Store(true)
		time.Sleep(claimTimeout + 10*time.Second)
		first.must(ctx, func(c *client) error { _, _, err := calls.KVGet.Call(ctx, c, rpc.Options{}, savedKey); return err })
		if !first.reports(fault.BackupFailing) || !fresh[0].reports(fault.BackupUnreadable) {
			first.fail("the outage of the target is not reported")
		}
		l.down.Store(false)
		time.Sleep(claimTimeout / 2)
	case 1:
		back := first.losePower(first.others(pick(l.plan, first.hosts...))...)
		time.Sleep(claimTimeout + 10*time.Second)
		back()
	default:
		time.Sleep(claimTimeout + 10*time.Second)
	}
	for _, s := range fresh {
		if s.founded() || !s.reports(fault.BackupClaimed) {
			s.fail("beside a live cluster, founded: %t", s.founded())
		}
	}

	// It goes on past its last backup, and dies.
	first.cutOff.Store(true)
	cut := time.Now()
	given := []model.KVEntry{first.relock(ctx, first.relock(ctx, held)), first.relock(ctx, first.lock(ctx, "unsaved"))}
	first.destroy()
	if damaged {
		l.target.Edit(slices.Max(l.target.Names()), first.flip)
	}
	first.await(time.Minute-time.Since(cut), func() error {
		if !fresh[0].founded() && !fresh[1].founded() {
			return errors.New("no fresh servers have gone on")
		}
		return nil
	})
	heir, rival := fresh[0], fresh[1]
	if rival.founded() {
		heir, rival = rival, heir
	}
	if len(heir.hosts) > 1 && !l.plan.oneIn(4) {
		// Somewhere between the pledges and the commit of the restore.
		time.Sleep(l.plan.between(0, pick(l.plan, 200*time.Millisecond, 500*time.Millisecond)))
		back := heir.losePower(pick(l.plan, heir.hosts, heir.hosts[:2], []*host{heir.target()})...)
		time.Sleep(l.plan.between(0, 5*time.Second))
		if back(); l.plan.oneIn(2) {
			heir.turmoil()
		}
	}
	for _, old := range given {
		if now := heir.lock(ctx, old.Key); now.LockIndex <= old.LockIndex || now.ModifyIndex <= old.ModifyIndex {
			heir.fail("the lost cluster gave %+v, and its heir %+v", old, now)
		}
	}
	if heir.settle(); heir.await(30*time.Second, heir.agree) && (heir.answers.Load() == 0 || heir.reports(fault.BackupSkipped) != damaged) {
		heir.fail("%d answers; a damaged archive: %t", heir.answers.Load(), damaged)
	}

	// The lost cluster comes back with its disks. It serves, and leaves the target alone even when that is free.
	writes := first.writes.Load()
	first.cutOff.Store(false)
	for _, h := range first.hosts {
		first.start(h)
	}
	first.set(ctx, savedKey, "from the dead")
	time.Sleep(claimTimeout / 2)
	if rival.founded() || rival.answers.Load() > 0 {
		rival.fail("a twin was founded")
	}
	heir.destroy()
	rival.destroy()
	l.target.DropClaim()
	for _, name := range l.target.Names() {
		l.target.Edit(name, func([]byte) []byte { return nil })
	}
	first.losePower(first.hosts...)()
	first.set(ctx, savedKey, "again")
	if time.Sleep(claimTimeout / 2); first.writes.Load() != writes || !first.reports(fault.BackupClaimLost) {
		first.fail("after losing its claim it wrote %d times", first.writes.Load()-writes)
	}
}

func TestAClusterComesBackFromItsBackups(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+max(*schedules/12, 1); seed++ {
		l := &lineage{seed: seed, plan: newDice(seed, 3), target: backuptest.NewTarget()}
		var logs bytes.Buffer
		if *logDir != "" {
			l.logs = &lockedWriter{to: &logs}
		}
		synctest.Test(t, func(*testing.T) {
			ctx, cancel := context.WithCancel(context.Background())
			l.ctx = ctx
			l.play()
			cancel()
			l.wg.Wait()
			for _, s := range l.sites {
				s.destroy()
				s.wg.Wait()
			}
			time.Sleep(2 * time.Minute)
		})
		for i, s := range l.sites {
			if s.failed() {
				t.Errorf("seed %d, site %d: %s\n%s", seed, i, s.failures[0], strings.Join(s.story, "\n"))
				if *logDir != "" {
					_ = os.WriteFile(fmt.Sprintf("%s/backup-%d.log", *logDir, seed), logs.Bytes(), 0o600)
				}
			}
		}
	}
}

// lockedWriter lets the worlds' loggers share a buffer.
type lockedWriter struct {
	mu sync.Mutex
	to io.Writer
}

func (w *lockedWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.to.Write(p)
}
