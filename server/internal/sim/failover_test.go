//go:build unix

package sim

import (
	"context"
	"fmt"
	"testing"
	"time"
)

// watchLeases fails the run if two servers would ever answer a default read at the same instant.
func (w *world) watchLeases(length time.Duration) (firstChange time.Duration) {
	// With no time to send anything, Confirm succeeds only on a lease that is already held.
	instant, cancel := context.WithCancel(context.Background())
	cancel()
	old, began := w.leader(), time.Now()
	for ; time.Since(began) < length; time.Sleep(time.Millisecond) {
		var holders []*host
		for _, h := range w.hosts {
			if p := h.running(); p != nil && p.replica.Confirm(instant, false) == nil {
				holders = append(holders, h)
			}
		}
		if len(holders) > 1 {
			w.fail("%s hold a lease at once", names(holders))
			break
		}
		if firstChange == 0 && len(holders) == 1 && holders[0] != old {
			firstChange = time.Since(began)
		}
	}
	return firstChange
}

// The times are virtual: they show which path was taken, and not how fast the machine is.
func TestFastFailover(t *testing.T) {
	const shortestTimeout = 2 * time.Second * 9 / 10
	takeover := func(fault func(w *world, leader *host) (end func())) episode {
		return func(w *world, _ context.Context) {
			leader, _, _ := w.cast()
			time.Sleep(time.Second)
			var took time.Duration
			watched := background(func() { took = w.watchLeases(shortestTimeout - 500*time.Millisecond) })
			time.Sleep(time.Millisecond)
			end := fault(w, leader)
			if watched(); took == 0 {
				w.fail("nobody took over before raft's own timeout")
			}
			end()
		}
	}
	for name, e := range map[string]episode{
		"a killed leader is replaced at once": takeover((*world).crash),
		"a live leader that refuses everybody keeps its lease until it is replaced": takeover(func(w *world, leader *host) func() {
			heal, accept := w.cut([]*host{leader}, w.others(leader), false), w.refuse(leader, w.others(leader)...)
			return func() {
				accept()
				heal()
			}
		}),
		"a refusal that only a minority sees changes nothing": func(w *world, _ context.Context) {
			leader, b, _ := w.cast()
			r := leader.process.Load().replica
			term := r.Term()
			minority := w.minority(b, leader)
			heal, accept := w.cut([]*host{leader}, minority, false), w.refuse(leader, minority...)
			if w.watchLeases(6*time.Second) != 0 || !r.Leading() || r.Term() != term {
				w.fail("the leader was unseated")
			}
			accept()
			heal()
		},
	} {
		for seed := range uint64(4) {
			t.Run(fmt.Sprint(name, "/", seed), func(t *testing.T) {
				s := schedule{seed: seed, servers: 3 + 2*int(seed%2), episodes: []episode{e}, prepare: func(w *world) {
					calm(w)
					w.tuning.Multiplier, w.tuning.Adaptive = 2, false
				}}
				if _, err := s.run(t); err != nil {
					t.Error(err)
				}
			})
		}
	}
}
