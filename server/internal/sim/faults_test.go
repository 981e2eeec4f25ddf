//go:build unix

package sim

import (
	"context"
	"slices"
	"sync"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/codec"
	"example.com/muster/internal/model"
)

// A fault that lasts returns what ends it.

func (w *world) others(than ...*host) []*host {
	return slices.DeleteFunc(slices.Clone(w.hosts), func(h *host) bool { return slices.Contains(than, h) })
}

// target is the leader half of the time.
func (w *world) target() *host {
	if h, leader := pick(w.plan, w.hosts...), w.leader(); w.plan.oneIn(2) || leader == nil {
		return h
	} else {
		return leader
	}
}

func (w *world) crash(h *host) (end func()) {
	w.tell("kill %s", h.name)
	w.kill(h)
	return func() { w.start(h) }
}

func (w *world) losePower(hosts ...*host) (end func()) {
	for _, h := range hosts {
		w.tell("%s loses power", h.name)
		h.dark.Store(true)
		w.kill(h)
		h.volume.losePower()
	}
	return func() {
		for _, h := range hosts {
			w.start(h)
		}
	}
}

// stop is SIGTERM, which must not wait for ever whatever else is wrong.
func (w *world) stop(h *host) (end func()) {
	w.tell("stop %s", h.name)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		if p := h.running(); p != nil {
			p.replica.StepDown(p.life)
			_ = p.close()
			p.die()
			w.netChanged.Fire()
		}
	}()
	return func() {
		select {
		case <-stopped:
		case <-time.After(longestCall):
			w.fail("%s does not stop", h.name)
		}
		w.start(h)
	}
}

func (w *world) pause(h *host) (end func()) {
	w.tell("pause %s", h.name)
	p := h.process.Load()
	p.paused.Add(1)
	w.netChanged.Fire()
	return func() {
		p.paused.Add(-1)
		w.netChanged.Fire()
	}
}

// cut drops the packets from one group of hosts to another and, if both is set, back.
func (w *world) cut(from, to []*host, both bool) (end func()) {
	change := func(by int32) {
		for _, a := range from {
			for _, b := range to {
				if a.cut[b.index].Add(by); both {
					b.cut[a.index].Add(by)
				}
			}
		}
		w.netChanged.Fire()
	}
	w.tell("cut %s from %s (both ways: %t)", names(from), names(to), both)
	change(1)
	return func() { change(-1) }
}

func names(hosts []*host) (text string) {
	for _, h := range hosts {
		text += h.name
	}
	return text
}

func (w *world) isolate(hosts ...*host) (end func()) { return w.cut(hosts, w.others(hosts...), true) }

// refuse makes a host look dead to some others, as a firewall that rejects their connections would.
func (w *world) refuse(h *host, others ...*host) (end func()) {
	w.tell("%s refuses %s", h.name, names(others))
	for _, o := range others {
		h.refuses[o.index].Add(1)
		o.process.Load().reset(h)
	}
	return func() {
		for _, o := range others {
			h.refuses[o.index].Add(-1)
		}
	}
}

func (w *world) badDisk(h *host, f diskFault) (end func()) {
	w.tell("the disk of %s is %s", h.name, [...]string{"full", "stalled", "failing syncs", "failing", "too full for snapshots", "lying"}[f])
	return h.volume.suffer(f)
}

func (w *world) stepClock(h *host) {
	step := pick(w.plan, -time.Hour, time.Hour)
	w.tell("the clock of %s steps by %v", h.name, step)
	h.skew.Add(int64(step))
}

func (w *world) handOver(h *host) (end func()) {
	w.tell("%s hands over", h.name)
	if p := h.running(); p != nil {
		w.wg.Go(func() { p.replica.StepDown(p.life) })
	}
	return func() {}
}

// background runs an operator's command, and returns what waits for it.
func background(run func()) (wait func()) {
	var wg sync.WaitGroup
	wg.Go(run)
	return wg.Wait
}

// mishap starts one fault that loses no data.
func (w *world) mishap() (end func()) {
	h := w.target()
	other := pick(w.plan, w.others(h)...)
	switch w.plan.n(16) {
	case 0, 1:
		return w.crash(h)
	case 2:
		return w.losePower(h)
	case 3:
		return w.losePower(w.hosts...)
	case 4:
		return w.stop(h)
	case 5:
		return w.pause(h)
	case 6:
		return w.isolate(h)
	case 7:
		return w.isolate(h, other)
	case 8:
		return w.cut([]*host{h}, []*host{other}, w.plan.oneIn(2))
	case 9:
		return w.refuse(h, other)
	case 10:
		w.stepClock(h)
		return func() {}
	case 11:
		return w.handOver(h)
	}
	return w.badDisk(h, pick(w.plan, diskFull, diskFull, diskStalled, diskStalled, failingSyncs, failingSyncs, failingAll))
}

// turmoil runs a few mishaps and the given faults, each at a time of its own, and returns when all are over.
func (w *world) turmoil(faults ...func() (end func())) {
	for range 1 + w.plan.n(4) {
		faults = append(faults, w.mishap)
	}
	var wg sync.WaitGroup
	for len(faults) > 0 {
		i := w.plan.n(len(faults))
		end, lasts := faults[i](), w.plan.between(0, pick(w.plan, time.Second, 4*time.Second, 4*time.Second, 6*time.Second, 16*time.Second))
		faults = slices.Delete(faults, i, i+1)
		wg.Go(func() {
			time.Sleep(lasts)
			end()
		})
		time.Sleep(w.plan.between(0, pick(w.plan, 10*time.Millisecond, 2*time.Second)))
	}
	wg.Wait()
}

// damage harms one server's data, in any way that its disk alone can show.
func (w *world) damage(h *host, image *inode) (end func()) {
	kind := w.plan.n(6)
	w.tell("damage %s: %s", h.name, [...]string{"rot", "rot", "old copy", "old copy", "log cut", "wiped"}[kind])
	switch kind {
	case 0, 1:
		h.volume.harm("/data/raft", pick(w.plan, "", ".wal"), true, w.flip)
		// The next start finds what nothing has read, so that the next damage is again the only one.
		return func() {
			w.kill(h)
			w.start(h)
		}
	}
	w.kill(h)
	switch kind {
	case 2, 3:
		h.volume.rollBack(image, false)
	case 4:
		h.volume.harm("/data/raft/wal", ".wal", false, func([]byte) []byte { return nil })
	default:
		h.volume.wipe()
	}
	return func() { w.start(h) }
}

func (w *world) flip(data []byte) []byte {
	data[w.dice.n(len(data))] ^= 1 << w.dice.n(8)
	return data
}

// junkKey is in the state of no sound server.
const junkKey = "junk"

// corruptMemory changes one server's state behind raft's back.
func (w *world) corruptMemory(h *host) {
	synctest.Wait()
	if p := h.running(); p != nil && p.state.View().Index() > 0 {
		entry, _ := codec.Append([]byte{1}, &model.KVOp{Verb: model.KVSet, Key: junkKey, Value: []byte(h.name)})
		p.state.Apply(&raft.Log{Index: p.state.View().Index(), Data: entry})
	}
}

// removePeer takes a live server out of raft, after which it is adopted again.
func (w *world) removePeer() (end func()) {
	h, leader := w.target(), w.leader()
	if leader == nil || h.running() == nil {
		return func() {}
	}
	w.tell("remove %s from raft", h.name)
	by, id := leader.process.Load(), h.process.Load().replica.ID()
	return background(func() { _ = by.replica.Remove(by.life, id) })
}

func (w *world) restore(ctx context.Context) (end func()) {
	h := w.target()
	if leader := w.leader(); leader != nil {
		h = leader
	}
	w.tell("restore on %s", h.name)
	return background(w.client(ctx, h).restore)
}
