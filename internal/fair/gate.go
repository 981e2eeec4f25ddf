// Package fair shares a limited resource between callers, so that one who asks for much delays only itself.
package fair

import (
	"container/list"
	"context"
	"errors"
	"sync"
	"time"
)

// Flow names a caller, from the general to the particular. Turns are shared equally at each level, so a caller
// gains nothing on its neighbours by inventing names at the next.
type Flow [3]string

// Limits bound a Gate.
type Limits struct {
	// Capacity is the cost that may be inside at once. Work that costs more goes in alone.
	Capacity int
	// Queue is the cost that may wait, and Patience is for how long.
	Queue    int
	Patience time.Duration
}

// ErrBusy refuses work that found the queue full, or waited too long.
var ErrBusy = errors.New("too much work is waiting")

// Gate admits work up to a capacity, and queues the rest fairly.
type Gate struct {
	limits Limits

	mu     sync.Mutex
	inside int
	root   branch
}

// branch is the waiting work of the flows that share a prefix.
type branch struct {
	parent *branch
	name   string
	// turn is its place among its parent's turns.
	turn *list.Element
	cost int
	// turns holds branches, the next to be served first or, at the last level, waiters.
	turns    list.List
	children map[string]*branch
}

type waiter struct {
	cost  int
	leaf  *branch
	place *list.Element
	// verdict gets nil or ErrBusy as the waiter leaves the queue.
	verdict chan error
}

// NewGate returns an empty Gate.
func NewGate(l Limits) *Gate { return &Gate{limits: l} }

// Enter waits for room. Unless it fails, the caller must Leave with the same cost.
func (g *Gate) Enter(ctx context.Context, flow Flow, cost int) error {
	cost = min(cost, g.limits.Capacity)
	g.mu.Lock()
	if g.root.cost == 0 && g.inside+cost <= g.limits.Capacity {
		g.inside += cost
		g.mu.Unlock()
		return nil
	}
	w := g.enqueue(flow, cost)
	// A full queue sheds from the flow that has most in it, which need not be the newcomer's.
	for g.root.cost > g.limits.Queue {
		g.dismiss(g.root.longest(flow[:]), ErrBusy)
	}
	g.admit()
	g.mu.Unlock()

	timer := time.NewTimer(g.limits.Patience)
	defer timer.Stop()
	err := ErrBusy
	select {
	case err := <-w.verdict:
		return err
	case <-timer.C:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	g.mu.Lock()
	if w.place != nil {
		g.dismiss(w, err)
		g.admit()
	}
	g.mu.Unlock()
	return <-w.verdict
}

// Leave gives back what Enter took.
func (g *Gate) Leave(cost int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.inside -= min(cost, g.limits.Capacity)
	g.admit()
}

// Load returns the cost that is inside, and the cost that waits.
func (g *Gate) Load() (inside, waiting int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.inside, g.root.cost
}

func (g *Gate) enqueue(flow Flow, cost int) *waiter {
	b := &g.root
	b.cost += cost
	for _, name := range flow {
		child := b.children[name]
		if child == nil {
			if b.children == nil {
				b.children = map[string]*branch{}
			}
			child = &branch{parent: b, name: name}
			b.children[name], child.turn = child, b.turns.PushBack(child)
		}
		b = child
		b.cost += cost
	}
	w := &waiter{cost: cost, leaf: b, verdict: make(chan error, 1)}
	w.place = b.turns.PushBack(w)
	return w
}

// admit lets waiters in while the next in turn fits. It is never overtaken, so costly work does not starve.
func (g *Gate) admit() {
	for g.root.cost > 0 {
		b := &g.root
		for range len(Flow{}) {
			b = b.turns.Front().Value.(*branch)
		}
		w := b.turns.Front().Value.(*waiter)
		if g.inside+w.cost > g.limits.Capacity {
			return
		}
		for ; b.parent != nil; b = b.parent {
			b.parent.turns.MoveToBack(b.turn)
		}
		g.inside += w.cost
		g.dismiss(w, nil)
	}
}

func (g *Gate) dismiss(w *waiter, verdict error) {
	w.leaf.turns.Remove(w.place)
	w.place = nil
	for b := w.leaf; b != nil; b = b.parent {
		if b.cost -= w.cost; b.turns.Len() == 0 && b.parent != nil {
			b.parent.turns.Remove(b.turn)
			delete(b.parent.children, b.name)
		}
	}
	w.verdict <- verdict
}

// sample bounds the branches that longest compares at each level, since it runs for every refusal.
const sample = 64

// longest returns the newest waiter of the branch with most waiting. The newcomer's own loses a tie.
func (b *branch) longest(newcomer []string) *waiter {
	for _, name := range newcomer {
		most, seen := b.children[name], 0
		for _, child := range b.children {
			if most == nil || child.cost > most.cost {
				most = child
			}
			if seen++; seen == sample {
				break
			}
		}
		b = most
	}
	return b.turns.Back().Value.(*waiter)
}
