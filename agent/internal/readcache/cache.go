package readcache

import (
	"container/list"
	"context"
	"sync"
	"time"

	"example.com/muster/internal/rpc"
)

// smallBody is the size below which sending and rendering a result again is cheaper than keeping it.
const smallBody = 512

// Cache revalidates kept results and shares blocking reads.
type Cache[V any] struct {
	rpc    rpc.Caller
	limits Limits

	mu    sync.Mutex
	kept  map[Key]*result[V]
	order list.List // of Key, the least recently used first
	bytes int
	waits map[waitKey]*sharedWait[V]
}

// result is one response body, rendered when first needed.
type result[V any] struct {
	digest rpc.Digest
	once   sync.Once
	body   []byte
	value  V
	err    error

	// size and place are guarded by the Cache's mutex. place is nil unless the result is kept.
	size  int
	place *list.Element
}

// NewCache returns an empty Cache that reads through c.
func NewCache[V any](c rpc.Caller, limits Limits) *Cache[V] {
	return &Cache[V]{rpc: c, limits: limits, kept: map[Key]*result[V]{}, waits: map[waitKey]*sharedWait[V]{}}
}

// Read gives what calling req and rendering the response would. A blocking req must have a MaxWait.
func (c *Cache[V]) Read(ctx context.Context, key Key, req *rpc.Request, render Render[V]) (V, rpc.Meta, error) {
	now := *req
	now.MinIndex, now.MaxWait = 0, 0
	var deadline time.Time
	if req.MinIndex > 0 {
		deadline = time.Now().Add(jittered(req.MaxWait))
	}
	r, meta, err := c.fetch(ctx, key, now)
	if err == nil && meta.Index <= req.MinIndex && req.MinIndex > 0 && repeatable(meta) {
		r, meta, err = c.block(ctx, key, now, meta, deadline, render)
	}
	if err != nil {
		var zero V
		return zero, rpc.Meta{}, err
	}
	c.render(r, render)
	return r.value, meta, r.err
}

// fetch asks a server, which leaves out the body if the kept one is still right.
func (c *Cache[V]) fetch(ctx context.Context, key Key, req rpc.Request) (*result[V], rpc.Meta, error) {
	have := c.lookUp(key)
	if have != nil {
		req.Have = have.digest
	}
	resp, err := c.rpc.Call(ctx, &req)
	switch {
	case err != nil:
		return nil, rpc.Meta{}, err
	case resp.Unchanged && have != nil:
		return have, resp.Meta, nil
	}
	return c.keep(key, resp), resp.Meta, nil
}

func (c *Cache[V]) lookUp(key Key) *result[V] {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.kept[key]
	if r != nil {
		c.order.MoveToBack(r.place)
	}
	return r
}

// keep returns the result for resp, which is shared with the other reads that got an equal response.
func (c *Cache[V]) keep(key Key, resp *rpc.Response) *result[V] {
	if len(resp.Body) < smallBody || !repeatable(resp.Meta) {
		return &result[V]{digest: resp.Digest, body: resp.Body}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.kept[key]; old != nil {
		if old.digest == resp.Digest {
			return old
		}
		c.forget(old)
	}
	r := &result[V]{digest: resp.Digest, body: resp.Body, place: c.order.PushBack(key)}
	c.kept[key] = r
	c.resize(r, len(r.body))
	return r
}

func (c *Cache[V]) render(r *result[V], render Render[V]) {
	r.once.Do(func() {
		var size int
		r.value, size, r.err = render.run(r.body)
		small := len(r.body) < smallBody
		if r.body = nil; small {
			return
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if r.place != nil {
			c.resize(r, size)
		}
	})
}

// resize records the size of a kept result, and makes room for it.
func (c *Cache[V]) resize(r *result[V], size int) {
	size += entryOverhead + r.place.Value.(Key).Size()
	c.bytes += size - r.size
	if r.size = size; size > c.limits.Bytes {
		c.forget(r)
	}
	for c.bytes > c.limits.Bytes || len(c.kept) > c.limits.Entries {
		c.forget(c.kept[c.order.Front().Value.(Key)])
	}
}

func (c *Cache[V]) forget(r *result[V]) {
	delete(c.kept, c.order.Remove(r.place).(Key))
	c.bytes -= r.size
	r.place = nil
}
