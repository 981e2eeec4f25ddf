//go:build unix

package sim

import (
	"context"
	"errors"
	"time"

	"example.com/muster/internal/capability"
)

// An episode starts from a whole cluster, and ends with no fault in force. At most a minority is damaged in it.
type episode func(w *world, ctx context.Context)

// cast names the leader and two of its followers. The others are killed where an episode needs a bare majority.
func (w *world) cast() (leader, b, c *host) {
	if leader = w.leader(); leader == nil {
		leader = w.hosts[0]
	}
	b = pick(w.plan, w.others(leader)...)
	return leader, b, pick(w.plan, w.others(leader, b)...)
}

// minority returns as many hosts as the cluster can do without: first, and then any but those to spare.
func (w *world) minority(first *host, spare ...*host) []*host {
	return append([]*host{first}, w.others(append(spare, first)...)...)[:len(w.hosts)/2]
}

func all(hosts []*host, fault func(*host) func()) (end func()) {
	var ends []func()
	for _, h := range hosts {
		ends = append(ends, fault(h))
	}
	return func() {
		for _, end := range ends {
			end()
		}
	}
}

func (w *world) wait(least, most time.Duration) { time.Sleep(w.plan.between(least, most)) }

func (w *world) mishaps(context.Context) { w.turmoil() }

func (w *world) damagedMinority(context.Context) {
	var faults []func() func()
	for _, h := range w.minority(w.target()) {
		image := h.volume.image()
		faults = append(faults, func() func() { return w.damage(h, image) })
	}
	w.wait(0, 2*time.Second)
	w.turmoil(faults...)
}

func (w *world) membership(context.Context) { w.turmoil(w.removePeer) }

func (w *world) restoreInTurmoil(ctx context.Context) {
	w.turmoil(func() func() { return w.restore(ctx) })
}

// restoreCutOff loses the leader's majority before its restore, or while that runs.
func (w *world) restoreCutOff(ctx context.Context) {
	leader, _, _ := w.cast()
	restored := w.restore(ctx)
	w.wait(0, 3*w.latency+8*time.Millisecond)
	heal := w.isolate(leader)
	w.wait(3*time.Second, 6*time.Second)
	if w.plan.oneIn(2) {
		w.crash(leader)()
		w.wait(time.Second, 2*time.Second)
	}
	heal()
	restored()
}

// fullFollower makes the only follower refuse entries for long, and then relies on what it had acknowledged.
func (w *world) fullFollower(context.Context) {
	leader, b, c := w.cast()
	revive := all(w.minority(c, leader, b), w.crash)
	w.wait(time.Second, 2*time.Second)
	free := w.badDisk(b, diskFull)
	w.wait(2*time.Second, 16*time.Second)
	free()
	w.wait(0, 3*time.Second)
	restart := w.crash(leader)
	w.crash(b)()
	revive()
	w.wait(2*time.Second, 5*time.Second)
	restart()
}

// fullFollowers leaves the leader nobody to commit with, though all answer its heartbeats.
func (w *world) fullFollowers(context.Context) {
	leader, _, _ := w.cast()
	free := all(w.others(leader), func(h *host) func() { return w.badDisk(h, pick(w.plan, diskFull, diskStalled)) })
	time.Sleep(pick(w.plan, 18*time.Second, 18*time.Second, longestCall+5*time.Second))
	free()
}

// badLeader expects writes to resume within 5 s.
func (w *world) badLeader(context.Context) {
	leader, _, _ := w.cast()
	mend, began := w.badDisk(leader, pick(w.plan, diskStalled, failingSyncs, diskFull)), time.Now()
	time.Sleep(7 * time.Second)
	if now := w.leader(); !w.wildClocks && (now == nil || now == leader || !w.history.wroteBetween(began.Add(time.Second/2), time.Now())) {
		w.fail("writes did not resume under another leader")
	}
	mend()
}

// goBack rolls a follower back to before writes that, besides, only the leader has. It returns with it and the laggards down.
func (w *world) goBack(whole bool) (leader *host, start func()) {
	leader, b, c := w.cast()
	image, revive := b.volume.image(), all(w.minority(c, leader, b), w.crash)
	w.wait(time.Second, 3*time.Second)
	restart := w.crash(b)
	w.tell("%s goes back (whole volume: %t)", b.name, whole)
	if data := image.names["data"]; w.beforeUpgrade {
		delete(data.names, "format-version")
		delete(data.names["raft"].names, "progress")
	}
	b.volume.rollBack(image, whole)
	return leader, func() {
		restart()
		revive()
	}
}

// oldCopy lets a copy and the laggards meet while the leader is away.
func (w *world) oldCopy(context.Context) {
	leader, start := w.goBack(false)
	back := pick(w.plan, w.pause, w.crash)(leader)
	start()
	w.wait(3*time.Second, 7*time.Second)
	back()
}

// copyFromBeforeTheUpgrade is an oldCopy that release 0.1.0 wrote, and so has no record that would give it away.
func (w *world) copyFromBeforeTheUpgrade(ctx context.Context) {
	time.Sleep(2 * time.Second)
	w.beforeUpgrade = true
	w.oldCopy(ctx)
	w.beforeUpgrade = false
}

// restoreWithNoRoom leaves the leader with a snapshot that no follower can store.
func (w *world) restoreWithNoRoom(ctx context.Context) {
	leader, _, _ := w.cast()
	free := all(w.others(leader), func(h *host) func() { return w.badDisk(h, noNewFolders) })
	w.restore(ctx)()
	time.Sleep(pick(w.plan, 2*time.Second, longestCall))
	free()
}

// oldVolume cannot be seen on the server itself, so the leader stays in reach, though it may forget who had what.
func (w *world) oldVolume(context.Context) {
	leader, start := w.goBack(true)
	if w.plan.oneIn(2) {
		w.crash(leader)()
	}
	w.wait(200*time.Millisecond, 3*time.Second)
	start()
	w.wait(time.Second, 2*time.Second)
}

// amnesia is beyond the fault model: a rolled-back volume outvotes the only server that remembers. That server must
// not go on in silence with a state that differs.
func (w *world) amnesia(context.Context) {
	w.history.rewound.Store(true)
	leader, start := w.goBack(true)
	back := w.pause(leader)
	start()
	w.wait(8*time.Second, 10*time.Second)
	back()
}

// deposed keeps clients talking to a leader that has been replaced, and whose clock may be too slow for it to notice.
func (w *world) deposed(ctx context.Context) {
	if leader, slow := w.leader(), w.hosts[0].running(); w.wildClocks && leader != nil && slow != nil && leader != slow.host {
		_ = leader.process.Load().replica.HandOverTo(ctx, slow.replica.ID())
		time.Sleep(time.Second)
	}
	leader, _, _ := w.cast()
	heal, done := w.isolate(leader), time.Now().Add(w.plan.between(3*time.Second, 6*time.Second))
	// Its own client is held up by a write, so these are others.
	for c := w.client(ctx, leader); time.Now().Before(done); time.Sleep(200 * time.Millisecond) {
		w.wg.Go(func() { pick(w.dice, c.useLock, func() { c.get("a") })() })
	}
	heal()
}

func (w *world) blackout(context.Context) {
	w.wait(0, time.Second)
	restart := w.losePower(w.hosts...)
	w.wait(0, time.Second)
	restart()
}

func (w *world) clockStep(ctx context.Context) {
	leader, b, _ := w.cast()
	// Below that level a delay follows the wall clock, and a founder that was late keeps a new cluster there for a moment.
	w.await(5*time.Second, func() error {
		if leader.process.Load().replica.Level() < capability.V2 {
			return errors.New("the cluster has not reached capability 2")
		}
		return nil
	})
	w.client(ctx, b).checkLockDelay(func() { w.stepClock(leader) })
}

func (w *world) memoryFault(context.Context) {
	w.corruptMemory(w.target())
	time.Sleep(4 * time.Second)
}

// damagedAlone damages a server while the rest have no majority. It must change nothing until they do.
func (w *world) damagedAlone(context.Context) {
	leader, b, c := w.cast()
	id := b.process.Load().replica.ID()
	revive, restart := all(w.minority(c, leader, b), w.crash), w.crash(b)
	b.volume.harm("/data/raft", "term", false, func([]byte) []byte { return nil })
	restart()
	time.Sleep(4 * time.Second)
	if p := b.running(); p == nil || p.replica.ID() != id {
		w.fail("%s mended itself with no majority to copy from", b.name)
	}
	revive()
}

// oldFounder brings back the first server as it was when it was alone. The others must keep their data.
func (w *world) oldFounder(image *inode) {
	founder, whole := w.hosts[0], w.plan.oneIn(2)
	id, restart := founder.process.Load().replica.ID(), w.crash(founder)
	w.await(30*time.Second, func() error {
		if w.leader() == nil {
			return errors.New("the others have no leader")
		}
		return nil
	})
	if leader := w.leader(); leader != nil && w.plan.oneIn(2) {
		p := leader.process.Load()
		w.tell("remove the founder: %v", p.replica.Remove(p.life, id))
	}
	w.wait(time.Second, 3*time.Second)
	w.tell("the founder goes back (whole volume: %t)", whole)
	founder.volume.rollBack(image, whole)
	// Until it meets the others, it cannot know.
	founder.muted.Store(whole)
	defer founder.muted.Store(false)
	restart()
	w.await(time.Minute, func() error {
		if p := founder.running(); p == nil || p.replica.ID() == id {
			return errors.New("the founder has not mended itself")
		}
		return nil
	})
}
