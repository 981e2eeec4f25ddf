package readcache

import (
	"context"
	"errors"
	"sync"
	"time"

	"example.com/muster/internal/rpc"
)

// Cache revalidates kept results and shares blocking reads.
type Cache[V any] struct {
	store *Store[V]

	mu    sync.Mutex
	waits map[waitKey]*sharedWait[V]
}

// NewCache returns a Cache of the results in s.
func NewCache[V any](s *Store[V]) *Cache[V] {
	return &Cache[V]{store: s, waits: map[waitKey]*sharedWait[V]{}}
}

// Read gives what calling req and rendering the response would. A blocking req must have a MaxWait.
func (c *Cache[V]) Read(ctx context.Context, key Key, req *rpc.Request, f Format[V]) (*Result[V], rpc.Meta, error) {
	r, meta, err := c.await(ctx, key, req, f)
	if err == nil && older(meta, req) {
		return c.fetch(ctx, key, floored(*req), f, 0)
	}
	return r, meta, err
}

// older reports whether a result may come from a server that is behind what the caller has seen.
func older(meta rpc.Meta, req *rpc.Request) bool {
	return req.Consistency == rpc.Stale && max(meta.Index, meta.AsOf) < req.MinIndex
}

// floored keeps the caller's index and does not wait. A server that is behind then catches up, or asks the leader.
func floored(req rpc.Request) rpc.Request {
	req.MaxWait = time.Nanosecond
	return req
}

func (c *Cache[V]) await(ctx context.Context, key Key, req *rpc.Request, f Format[V]) (*Result[V], rpc.Meta, error) {
	now := *req
	now.MinIndex, now.MaxWait = 0, 0
	var deadline time.Time
	if req.MinIndex > 0 {
		deadline = time.Now().Add(jittered(req.MaxWait))
		// A watcher that is back for more need not read first, if the wait is its own: the server then compares.
		if last := c.store.lastGiven(key); last.index == req.MinIndex {
			if w := c.begin(waitKeyOf(key, now, last.digest), now, last.index, f); w != nil {
				return c.block(ctx, key, now, rpc.Meta{Index: last.index, Digest: last.digest}, w, deadline, f)
			}
		}
	}
	r, meta, err := c.fetch(ctx, key, now, f, req.MinIndex)
	if err == nil && older(meta, req) {
		r, meta, err = c.fetch(ctx, key, floored(*req), f, req.MinIndex)
	}
	if err == nil && meta.Index <= req.MinIndex && req.MinIndex > 0 && repeatable(meta) {
		return c.block(ctx, key, now, meta, nil, deadline, f)
	}
	return r, meta, err
}

// fetch asks a server, which sends only what a kept result lacks. See Store.ask for unwanted.
func (c *Cache[V]) fetch(ctx context.Context, key Key, req rpc.Request, f Format[V], unwanted uint64) (*Result[V], rpc.Meta, error) {
	r, meta, err := c.store.ask(ctx, key, req, c.store.likely(key), f, unwanted)
	switch {
	case err == nil && r != nil:
		c.store.remember(key, r, meta.Index)
	case Refused(err) || errors.Is(err, ErrNoRoom):
		c.store.gaveNothing(key)
	}
	return r, meta, err
}
