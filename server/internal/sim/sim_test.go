//go:build unix

package sim

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/capability"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/internal/consensus"
	"example.com/muster/server/state"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	schedules = flag.Uint64("schedules", 60, "how many seeds to run")
	logDir    = flag.String("logs", "", "a `folder` for the servers' logs of the schedules that fail")
)

// schedule is one run.
type schedule struct {
	seed     uint64
	servers  int
	episodes []episode
	// founder grows the cluster from one server, and then brings that one back as it was.
	founder bool
	without consensus.Guard
	// prepare may bend the world before it starts. mayLose is for faults beyond the model, after which replicas must agree or say that they do not.
	prepare func(*world)
	mayLose bool
}

func randomSchedule(seed uint64) schedule {
	d := newDice(seed, 0)
	s := schedule{seed: seed, servers: pick(d, 3, 3, 3, 5), founder: d.oneIn(25)}
	if !s.founder {
		s.episodes = append(s.episodes, pick(d,
			(*world).mishaps, (*world).mishaps, (*world).damagedMinority, (*world).damagedMinority, (*world).damagedMinority, (*world).membership, (*world).restoreInTurmoil,
			pick(d, (*world).restoreCutOff, (*world).fullFollower, (*world).oldCopy, (*world).oldVolume, (*world).badLeader, (*world).copyFromBeforeTheUpgrade),
			pick(d, (*world).fullFollowers, (*world).deposed, (*world).blackout, (*world).clockStep, (*world).memoryFault, (*world).damagedAlone, (*world).restoreWithNoRoom),
		))
	}
	if d.oneIn(8) {
		s.episodes = append(s.episodes, (*world).damagedMinority)
	}
	if d.oneIn(4) {
		s.episodes = append(s.episodes, (*world).flickers)
	}
	if d.oneIn(4) {
		s.episodes = append(s.episodes, pick(d, (*world).bareMajority, (*world).bareMajority, pick(d, (*world).lostHandOver, (*world).missedPromotion, (*world).deathInMidSnapshot)))
	}
	return s
}

// run returns what went wrong, with the story of the faults.
func (s schedule) run(t *testing.T) (*world, error) {
	var w *world
	var logs *bytes.Buffer
	var out io.Writer
	if *logDir != "" {
		logs = new(bytes.Buffer)
		out = logs
	}
	synctest.Test(t, func(*testing.T) {
		w = newWorld(s.seed, s.servers, s.without, out)
		if s.prepare != nil {
			s.prepare(w)
		}
		s.play(w)
		for _, h := range w.hosts {
			w.kill(h)
		}
		w.wg.Wait()
		// Whatever is still waiting after this has leaked, and the bubble says so.
		time.Sleep(2 * time.Minute)
	})
	if !w.failed() && !s.mayLose {
		if err := w.history.linearizable(); err != nil {
			w.failures = append(w.failures, err.Error())
		}
	}
	if !w.failed() {
		return w, nil
	}
	if logs != nil {
		for _, op := range w.history.ops {
			fmt.Fprintf(logs, "%.3f %.3f %+v\n", op.call.Sub(w.began).Seconds(), op.answer.Sub(w.began).Seconds(), op)
		}
		_ = os.WriteFile(fmt.Sprintf("%s/seed-%d.log", *logDir, s.seed), logs.Bytes(), 0o600)
	}
	return w, fmt.Errorf("seed %d, %d servers, %+v: %s\n%s", s.seed, s.servers, w.tuning, w.failures[0], strings.Join(w.story, "\n"))
}

func (s schedule) play(w *world) {
	ctx, cancel := context.WithCancel(context.Background())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer cancel()
	image, formed := s.form(ctx, w)
	if !formed {
		return
	}
	began := time.Now()
	for _, h := range w.hosts {
		clients.Go(w.client(ctx, h).work)
	}
	clients.Go(func() { w.watchHealth(ctx) })
	if s.founder {
		time.Sleep(time.Second)
		w.oldFounder(image)
		w.settle()
	}
	for _, episode := range s.episodes {
		if w.failed() {
			return
		}
		episode(w, ctx)
		w.tell("the faults are over")
		if s.mayLose {
			if time.Sleep(20 * time.Second); w.whole() != nil {
				return
			}
		}
		w.settle()
	}
	cancel()
	clients.Wait()
	if w.await(30*time.Second, w.agree) {
		w.audit(began, s.mayLose)
	}
}

// form founds the cluster, now and then in turmoil. For a lone founder it returns an image of its first days.
func (s schedule) form(ctx context.Context, w *world) (image *inode, ok bool) {
	register := func() error {
		_, err := calls.CatalogRegister.Call(ctx, w.client(ctx, w.hosts[0]), rpc.Options{}, clientNode)
		return err
	}
	if s.founder {
		for _, h := range w.hosts {
			h.expect = 0
		}
		w.hosts[0].expect = 1
		w.start(w.hosts[0])
		w.await(time.Minute, register)
		image = w.hosts[0].volume.image()
		// Once it is wiped, it must not found another.
		w.hosts[0].expect = 0
	}
	for _, h := range w.hosts {
		w.start(h)
	}
	if !s.founder && s.prepare == nil && w.plan.oneIn(10) {
		w.wait(0, 50*time.Millisecond)
		w.turmoil()
	}
	return image, w.await(90*time.Second, w.whole) && w.await(time.Minute, register)
}

// agree returns nil once every server holds the same bytes, and none of them is junk.
func (w *world) agree() error {
	var first []byte
	for _, h := range w.hosts {
		var dump bytes.Buffer
		view := h.process.Load().state.View()
		if junk, _ := state.KVGet(view, junkKey); view.Dump(&dump) != nil || junk != nil {
			return fmt.Errorf("the state of %s holds junk", h.name)
		}
		if first == nil {
			first = dump.Bytes()
		} else if !bytes.Equal(first, dump.Bytes()) {
			return fmt.Errorf("the state of %s differs from that of s0", h.name)
		}
	}
	return nil
}

// audit reads the final state into the history, and checks all but linearizability.
func (w *world) audit(began time.Time, mayLose bool) {
	view, restored := w.hosts[0].process.Load().state.View(), 0
	for _, key := range registers {
		op := w.history.begin(opGet, key)
		if e, _ := state.KVGet(view, key); e != nil {
			_, _ = fmt.Sscan(string(e.Value), &op.value)
		}
		if w.history.end(op, nil); key == restoredKey {
			restored = op.value
		}
	}
	if level := state.Level(view); level != capability.Current {
		w.fail("the cluster is at level %d", level)
	}
	err := w.history.checkHealth(began, time.Now())
	if !mayLose {
		err = errors.Join(err, w.history.lost(restored, func(key string) bool {
			e, _ := state.KVGet(view, key)
			return e != nil
		}))
	}
	if err != nil {
		w.fail("%v", err)
	}
	w.await(10*time.Second, func() error {
		for _, h := range w.hosts {
			// The budget before a snapshot and behind it, each as large as the state if that is more, and a segment at either end.
			budget := max(int(w.limits.Log), h.volume.size("/data/raft/snapshots"))
			if size := h.volume.size("/data/raft/wal"); size > 2*budget+8*limits.Segment {
				return fmt.Errorf("the log of %s takes %d bytes", h.name, size)
			}
		}
		return nil
	})
}

// Some episodes are too rare among the first seeds to be left to them.
func TestRareEpisodes(t *testing.T) {
	for name, e := range map[string]episode{
		"a copy from before the upgrade": (*world).copyFromBeforeTheUpgrade, "a restore with no room": (*world).restoreWithNoRoom,
		"an emptied file": (*world).emptiedFile, "rot in transit": (*world).rotInTransit,
	} {
		for seed := range *schedules / 15 {
			if _, err := (schedule{seed: seed, servers: 3 + 2*int(seed%2), episodes: []episode{e}}).run(t); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}

// Each needs raft's timers to fall one way, and so several runs.
func TestRareSchedules(t *testing.T) {
	for name, seed := range map[string]uint64{"a deposed leader's last messages, and a slow clock": 1056, "a log emptied just after a snapshot": 1835} {
		for range 20 {
			if _, err := randomSchedule(seed).run(t); err != nil {
				t.Fatalf("%s: %v", name, err)
			}
		}
	}
}

func TestAMendedServersOldIDGoesEvenWithoutCleanUp(t *testing.T) {
	s := schedule{seed: 1, servers: 3, episodes: []episode{(*world).damagedAlone, (*world).damagedAlone}, prepare: func(w *world) { w.keepsDead = true }}
	if _, err := s.run(t); err != nil {
		t.Error(err)
	}
}

// Both still have good state in memory, and neither has a healthy majority to copy from.
func TestTwoServersThatFindRotTogetherDoNotBothLeave(t *testing.T) {
	for seed := range uint64(3) {
		var writes bool
		rot := func(w *world, _ context.Context) {
			_, b, c := w.cast()
			for _, h := range []*host{b, c} {
				h.volume.harm("/data/raft", "server.json", false, func(data []byte) []byte { return data[:9] })
			}
			time.Sleep(75 * time.Second)
			writes = w.history.wroteBetween(time.Now().Add(-2*time.Second), time.Now())
			w.fail("this needs an operator, so the run ends here")
		}
		if _, _ = (schedule{seed: seed, servers: 3, episodes: []episode{rot}, prepare: calm}).run(t); !writes {
			t.Errorf("seed %d: the cluster takes no writes", seed)
		}
	}
}

// The others are a majority only with the leader, whose vote and log are still good.
func TestALeaderWithARottenSnapshotGivesWayToOneThatCanSendIt(t *testing.T) {
	for seed := range uint64(6) {
		if _, err := (schedule{seed: seed, servers: 5, episodes: []episode{(*world).rottenLeader}, prepare: snapshotOften}).run(t); err != nil {
			t.Error(err)
		}
	}
}

func TestSchedules(t *testing.T) {
	var acknowledged, inDoubt, failures int
	for seed := *firstSeed; seed < *firstSeed+*schedules && failures < 10; seed++ {
		if *logDir != "" {
			// A panic names no seed.
			_ = os.WriteFile(fmt.Sprintf("%s/running-%d", *logDir, *firstSeed), fmt.Appendln(nil, seed), 0o600)
		}
		w, err := randomSchedule(seed).run(t)
		if err != nil {
			failures++
			t.Error(err)
		}
		for _, op := range w.history.ops {
			if op.inDoubt {
				inDoubt++
			} else {
				acknowledged++
			}
		}
	}
	if t.Logf("%d schedules: %d calls answered, %d left in doubt", *schedules, acknowledged, inDoubt); acknowledged < int(*schedules)*10 {
		t.Error("the clients got too little done for the checks to mean anything")
	}
}
