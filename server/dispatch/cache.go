package dispatch

import (
	"container/list"
	"context"
	"net/netip"
	"sync"
	"time"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/internal/db"
)

const (
	// cacheBudget bounds the results that are kept. A blocked read holds only its watch.
	cacheBudget   = 64 << 20
	entryOverhead = 1024
)

// computeFunc makes a result. last, which may be nil, is the one that it replaces.
type computeFunc func(m *meter, v *db.View, last *result) (result, error)

type result struct {
	meta    rpc.Meta
	content *content
	moment  db.Moment
	// expires is when the token that it was computed for does.
	expires time.Time
	// needs is what a token must allow, beyond Sharing.Covers, to be given a result that is for any token.
	needs []acl.Need
}

type cacheKey struct {
	method, token, body string
	anyToken            bool
}

// entry is one computation. The fields below ready are set before that is closed.
type entry struct {
	agent netip.Addr
	pin   *pinnedWatch
	ready chan struct{}
	result
	seq, index uint64
	err        error
	// abandoned says that err is no answer to the read: its caller left, or was turned away.
	abandoned bool
}

// pinnedWatch lives for as long as its result is kept or waited on. pins is guarded by the cache's mutex.
type pinnedWatch struct {
	*db.Watch
	pins int
}

// current reports whether the result is right for a read that began at seq.
func (e *entry) current(seq uint64) bool {
	return (e.expires.IsZero() || time.Now().Before(e.expires)) && (e.seq >= seq || !e.pin.Fired())
}

// slot holds a read's last result, which has place and weight, and the computation of its next. Either may be nil.
type slot struct {
	key           cacheKey
	done, running *entry
	place         *list.Element
	weight        int
}

// resultCache shares one result between equal reads for as long as nothing that it read has changed.
type resultCache struct {
	mu     sync.Mutex
	slots  map[cacheKey]*slot
	order  list.List
	weight int
}

func newResultCache() *resultCache { return &resultCache{slots: map[cacheKey]*slot{}} }

// obtain returns a result no older than the state is now. Its watch stays alive until unpin.
func (d *Dispatcher) obtain(ctx context.Context, req *rpc.Request, key cacheKey, compute computeFunc) (*entry, error) {
	began, agent := d.opts.Store.View().Seq(), agentOf(req)
	for {
		e, last, mine := d.results.claim(key, began, agent)
		if mine {
			d.fill(ctx, req, key, e, last, compute)
		}
		select {
		case <-e.ready:
		case <-ctx.Done():
			d.results.unpin(e.pin)
			return nil, context.Cause(ctx)
		}
		if e.err == nil && (mine || e.current(began)) {
			return e, nil
		}
		// A refusal holds for the other calls of the agent that earned it.
		if d.results.unpin(e.pin); mine || (e.err != nil && !e.abandoned && e.seq >= began) || (rpc.Shed(e.err) && e.agent == agent) {
			return nil, e.err
		}
	}
}

func (d *Dispatcher) fill(ctx context.Context, req *rpc.Request, key cacheKey, e *entry, last *result, compute computeFunc) {
	// This is what the others are told if the handler panics.
	e.err = rpc.Errorf(rpc.Internal, "the read failed on the server; its log has the details")
	defer d.results.settle(key, e)
	e.err = d.work(ctx, req, func(m *meter) (err error) {
		view := d.opts.Store.View()
		e.seq, e.index = view.Seq(), view.Index()
		if e.result, err = compute(m, view, last); err != nil {
			return err
		}
		if last != nil {
			e.content.succeed(last.content)
		}
		e.moment, e.pin.Watch = view.Moment(), view.Watch()
		return nil
	})
	e.abandoned = e.err != nil && (ctx.Err() != nil || rpc.Shed(e.err))
}

// claim returns a pinned entry for key, and whether the caller has to fill it.
func (c *resultCache) claim(key cacheKey, seq uint64, agent netip.Addr) (e *entry, last *result, mine bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.slots[key]
	if s == nil {
		s = &slot{key: key}
		c.slots[key] = s
	}
	if s.done != nil {
		c.order.MoveToBack(s.place)
		last = &s.done.result
	}
	switch {
	case s.done != nil && s.done.current(seq):
		e = s.done
	case s.running != nil:
		e = s.running
	default:
		e, mine = &entry{agent: agent, pin: &pinnedWatch{}, ready: make(chan struct{})}, true
		s.running = e
	}
	e.pin.pins++
	return e, last, mine
}

// settle publishes a filled entry, and makes room for it.
func (c *resultCache) settle(key cacheKey, e *entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer close(e.ready)
	s := c.slots[key]
	if !e.abandoned {
		c.evict(s)
	}
	if s.running = nil; e.err == nil {
		e.pin.pins++
		s.done, s.place, s.weight = e, c.order.PushBack(s), entryOverhead+len(key.token)+len(key.body)+e.content.weight()
		c.weight += s.weight
	} else if s.done == nil {
		delete(c.slots, key)
	}
	// The newest result always stays, so that one huge result is still computed only once.
	for c.weight > cacheBudget && c.order.Len() > 1 {
		c.evict(c.order.Front().Value.(*slot))
	}
}

func (c *resultCache) evict(s *slot) {
	if s.done != nil {
		c.order.Remove(s.place)
		c.weight -= s.weight
		s.done.pin.release()
		s.done = nil
	}
	if s.running == nil {
		delete(c.slots, s.key)
	}
}

func (c *resultCache) unpin(w *pinnedWatch) {
	c.mu.Lock()
	defer c.mu.Unlock()
	w.release()
}

func (w *pinnedWatch) release() {
	if w.pins--; w.pins == 0 && w.Watch != nil {
		w.Stop()
	}
}
