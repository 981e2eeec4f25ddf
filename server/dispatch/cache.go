package dispatch

import (
	"container/list"
	"sync"
	"time"

	"example.com/muster/internal/rpc"
	"example.com/muster/server/internal/db"
	"example.com/muster/server/state"
)

const (
	// cacheBudget bounds the results kept for nobody in particular. Those that a blocked read waits on are extra.
	cacheBudget   = 32 << 20
	entryOverhead = 1024
)

type computeFunc func(v *db.View, req *rpc.Request) (result, error)

type result struct {
	meta rpc.Meta
	body []byte
	// expires is when the token that it was computed for does.
	expires time.Time
}

type cacheKey struct{ method, token, body string }

// entry is one computation. Its result, err and watch are set before ready is closed.
type entry struct {
	key   cacheKey
	seq   uint64
	ready chan struct{}
	result
	err   error
	watch *db.Watch

	// pins counts the computation itself and the blocked reads. With none, the entry is in the idle list.
	pins int
	idle *list.Element
}

func (e *entry) size() int { return entryOverhead + len(e.key.body) + len(e.body) }

func (e *entry) expired() bool { return !e.expires.IsZero() && !time.Now().Before(e.expires) }

// resultCache shares one encoded result between equal reads for as long as nothing that it read has changed.
type resultCache struct {
	mu        sync.Mutex
	entries   map[cacheKey]*entry
	idle      list.List
	idleBytes int
}

func newResultCache() *resultCache { return &resultCache{entries: map[cacheKey]*entry{}} }

// get returns a result no older than the state is now. With pin, its watch stays alive until unpin.
func (c *resultCache) get(store *state.Store, req *rpc.Request, compute computeFunc, pin bool) (*entry, error) {
	key := cacheKey{req.Method, req.Token, string(req.Body)}
	view := store.View()
	began := view.Seq()
	for {
		e, mine := c.claim(key, view.Seq())
		if mine {
			e.result, e.err = compute(view, req)
			e.watch = view.Watch()
			close(e.ready)
		}
		<-e.ready
		usable := mine || (!e.expired() && (e.seq >= began || (e.err == nil && !e.watch.Fired())))
		if !usable || e.err != nil {
			c.drop(e)
		}
		if !usable || !pin || e.err != nil {
			c.unpin(e)
		}
		if usable {
			return e, e.err
		}
		view = store.View()
	}
}

// claim returns the pinned entry for key, and whether the caller has to compute it.
func (c *resultCache) claim(key cacheKey, seq uint64) (e *entry, mine bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e = c.entries[key]; e == nil {
		e, mine = &entry{key: key, seq: seq, ready: make(chan struct{})}, true
		c.entries[key] = e
	} else if e.idle != nil {
		c.wake(e)
	}
	e.pins++
	return e, mine
}

func (c *resultCache) wake(e *entry) {
	c.idle.Remove(e.idle)
	c.idleBytes -= e.size()
	e.idle = nil
}

// drop makes later reads compute afresh. The caller holds a pin.
func (c *resultCache) drop(e *entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries[e.key] == e {
		delete(c.entries, e.key)
	}
}

func (c *resultCache) unpin(e *entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e.pins--; e.pins > 0 {
		return
	}
	if c.entries[e.key] != e {
		e.watch.Stop()
		return
	}
	e.idle = c.idle.PushBack(e)
	c.idleBytes += e.size()
	// The newest entry always stays, so that one huge result is still computed only once.
	for c.idleBytes > cacheBudget && c.idle.Len() > 1 {
		oldest := c.idle.Front().Value.(*entry)
		c.wake(oldest)
		delete(c.entries, oldest.key)
		oldest.watch.Stop()
	}
}
