//go:build unix

package sim

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// adaptive gives a world the default timers.
func adaptive(w *world) {
	calm(w)
	w.tuning.Multiplier, w.tuning.Adaptive = 2, true
}

func (w *world) isolateOne(h *host) (end func()) { return w.isolate(h) }

// deafen drops only what is sent to a host.
func (w *world) deafen(h *host) (end func()) { return w.cut(w.others(h), []*host{h}, false) }

// flickers silences the leader for about as long as its followers wait, so that it returns in the middle of their election.
func (w *world) flickers(context.Context) {
	w.wait(time.Second, 2*time.Second)
	watched := func() {}
	if !w.wildClocks {
		watched = background(func() { w.watchLeases(2 * time.Second) })
	}
	for range 1 + w.plan.n(3) {
		leader, b, _ := w.cast()
		// It may come back to one follower sooner than to the rest.
		end, rest := pick(w.plan, w.pause, w.isolateOne, w.deafen)(leader), w.cut([]*host{leader}, w.others(leader, b), true)
		w.wait(400*time.Millisecond, 700*time.Millisecond)
		end()
		w.wait(0, pick(w.plan, 0, 300*time.Millisecond))
		rest()
		w.wait(0, time.Second)
	}
	watched()
}

// backBeforeTheVote lets a silent leader renew its lease after the poll, with the very servers that are about to vote.
func (w *world) backBeforeTheVote(context.Context) {
	time.Sleep(2 * time.Second)
	leader, _, _ := w.cast()
	heal := w.isolate(leader)
	var candidate *host
	for began := time.Now(); candidate == nil; time.Sleep(50 * time.Microsecond) {
		if i := slices.IndexFunc(w.hosts, func(h *host) bool { return h.running().replica.Raft().State() == raft.Candidate }); i >= 0 {
			candidate = w.hosts[i]
		} else if time.Since(began) > time.Second {
			w.fail("nobody stood")
			heal()
			return
		}
	}
	release, term := w.isolate(candidate), leader.running().replica.Term()
	heal()
	w.watchLeases(150 * time.Millisecond)
	defer w.isolate(leader)()
	release()
	// If the leader has lengthened their logs, it takes a second election.
	if w.watchLeases(1600*time.Millisecond) == 0 || w.leader().running().replica.Term() > term+2 {
		w.fail("nobody was elected before raft's own timeout")
	}
}

// replaced expects another leader after between least and most, and every other server to know of it by then.
func replaced(least, most time.Duration, fault func(*world, *host) (end func())) episode {
	return func(w *world, _ context.Context) {
		time.Sleep(2 * time.Second)
		leader, _, _ := w.cast()
		term := leader.running().replica.Term()
		defer fault(w, leader)()
		took := w.watchLeases(most)
		if w.tell("replaced after %v", took); took == 0 || took < least {
			w.fail("the leader was replaced after %v", took)
			return
		}
		next := w.leader().running().replica
		for _, h := range w.others(leader) {
			if h.running().replica.Leader() != next.ID() && w.open(w.leader().running(), h.running()) {
				w.fail("%s does not know the new leader", h.name)
			}
		}
		if least == 0 && next.Term() != term+1 {
			w.fail("it took %d terms", next.Term()-term)
		}
	}
}

// kept expects no election.
func kept(trouble func(w *world, leader, follower *host)) episode {
	return func(w *world, _ context.Context) {
		time.Sleep(2 * time.Second)
		leader, b, _ := w.cast()
		r := leader.running().replica
		term := r.Term()
		trouble(w, leader, b)
		if time.Sleep(time.Second); !r.Leading() || r.Term() != term {
			w.fail("the leader was unseated")
		}
	}
}

func lasting(d time.Duration, end func()) {
	time.Sleep(d)
	end()
}

// The times are virtual: they show which path was taken, and not how fast the machine is.
func TestASilentLeader(t *testing.T) {
	const soon, raftsLeast = 900 * time.Millisecond, 1700 * time.Millisecond
	for name, c := range map[string]struct {
		episode episode
		chosen  bool
	}{
		"is replaced when paused":  {episode: replaced(0, soon, (*world).pause)},
		"is replaced when cut off": {episode: replaced(0, soon, (*world).isolateOne)},
		// Its last heartbeat comes late, and is learnt as a gap.
		"is replaced when deaf":            {episode: replaced(0, 2*time.Second, (*world).deafen)},
		"is replaced when it has no power": {episode: replaced(0, soon, func(w *world, h *host) func() { return w.losePower(h) })},
		"is replaced by a bare majority": {episode: replaced(0, soon+400*time.Millisecond, func(w *world, h *host) func() {
			return all(w.minority(h), w.pause)
		})},
		"is replaced as soon after another": {episode: func(w *world, ctx context.Context) {
			time.Sleep(2 * time.Second)
			lasting(1200*time.Millisecond, w.pause(w.leader()))
			replaced(0, soon, (*world).pause)(w, ctx)
		}},
		"gets the whole of a chosen timeout": {episode: replaced(raftsLeast, 12*time.Second, (*world).isolateOne), chosen: true},
		"may return before the vote":         {episode: (*world).backBeforeTheVote},
		"fails its writes when it wakes":     {episode: (*world).wakesDeposed},
		"is not a follower that is cut off":  {episode: kept(func(w *world, _, b *host) { lasting(5*time.Second, all(w.minority(b, w.leader()), w.isolateOne)) })},
		"is not one link that is cut": {episode: kept(func(w *world, leader, b *host) {
			lasting(5*time.Second, w.cut([]*host{leader}, w.minority(b, leader), true))
		})},
		"is not a follower that is paused": {episode: kept(func(w *world, _, b *host) { lasting(5*time.Second, w.pause(b)) })},
		"is not a pause of all followers": {episode: kept(func(w *world, leader, _ *host) {
			// What the leader sent meanwhile does not arrive at once.
			heal := w.isolate(leader)
			lasting(800*time.Millisecond, all(w.others(leader), w.pause))
			lasting(150*time.Millisecond, heal)
		})},
		"is not a stall of the followers' disks": {episode: kept(func(w *world, leader, _ *host) {
			lasting(1500*time.Millisecond, all(w.others(leader), func(h *host) func() { return w.badDisk(h, diskStalled) }))
		})},
		"is not one whose stalls grow": {episode: kept(func(w *world, leader, _ *host) {
			for _, stall := range []time.Duration{250, 600, 1000, 1000} {
				lasting(stall*time.Millisecond, w.pause(leader))
				time.Sleep(time.Second)
			}
		})},
		"is not a network that gets slow": {episode: kept(func(w *world, _, _ *host) {
			for _, jitter := range []time.Duration{100, 200, 400, 0} {
				w.jitter.Store(int64(jitter * time.Millisecond))
				time.Sleep(3 * time.Second)
			}
		})},
	} {
		for seed := range max(2, *schedules/30) {
			t.Run(fmt.Sprint(name, "/", seed), func(t *testing.T) {
				s := schedule{seed: seed, servers: 3 + 2*int(seed%2), episodes: []episode{c.episode}, prepare: func(w *world) {
					adaptive(w)
					w.tuning.Adaptive = !c.chosen
					// A snapshot may make a deposed leader start its raft again, which takes time of its own.
					w.tuning.SnapshotThreshold, w.limits.Log = 1<<20, 1<<20
				}}
				if _, err := s.run(t); err != nil {
					t.Error(err)
				}
			})
		}
	}
}

// wakesDeposed expects a leader that was replaced in its sleep to end its callers' wait, and to name its successor.
func (w *world) wakesDeposed(ctx context.Context) {
	time.Sleep(2 * time.Second)
	leader, _, _ := w.cast()
	p, resume := leader.running(), w.pause(leader)
	var err error
	answered := background(func() {
		req, _ := calls.KVApply.Request(rpc.Options{}, model.KVOp{Verb: model.KVSet, Key: "pending"})
		req.Forwarded = true
		_, err = p.calls.Call(ctx, req)
	})
	lasting(time.Second, resume)
	woke := time.Now()
	if answered(); err == nil || time.Since(woke) > 200*time.Millisecond {
		w.fail("%v after it woke, its write ended with %v", time.Since(woke), err)
	}
	if time.Sleep(300 * time.Millisecond); w.leader() == nil || p.replica.Leader() != w.leader().running().replica.ID() {
		w.fail("it does not know the new leader")
	}
}
