package readcache

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"example.com/muster/internal/notify"
	"example.com/muster/internal/rpc"
)

const (
	// sharedMaxWait is how long one shared RPC blocks. It is repeated for as long as anyone waits.
	sharedMaxWait = 10 * time.Minute
	// leastRound keeps a loop of blocking reads from spinning when a server answers at once with nothing new.
	leastRound = 20 * time.Millisecond
	// maxDoubts is how often a watcher waits again after a wake-up that its own read did not bear out.
	maxDoubts = 3
)

// waitKey names the watchers that wait for one result to stop being true.
type waitKey struct {
	Key
	consistency rpc.Consistency
	maxStale    time.Duration
	digest      rpc.Digest
}

func waitKeyOf(key Key, req rpc.Request, digest rpc.Digest) waitKey {
	return waitKey{key, req.Consistency, req.MaxStale, digest}
}

// sharedWait is one blocked RPC. Its result, meta and err are set before done is closed.
type sharedWait[V any] struct {
	done   chan struct{}
	result *Result[V]
	meta   rpc.Meta
	err    error

	cancel   context.CancelFunc
	watchers int
}

// jittered keeps watchers that started together from all timing out together.
func jittered(wait time.Duration) time.Duration { return wait + rand.N(max(wait, 0)/16+1) }

// block waits until the result differs from the one that seen describes, or the deadline passes.
// begun, if not nil, is a wait that stands in for the read that would have confirmed seen.
func (c *Cache[V]) block(ctx context.Context, key Key, req rpc.Request, seen rpc.Meta, begun *sharedWait[V], deadline time.Time, f Format[V]) (*Result[V], rpc.Meta, error) {
	timeout := time.NewTimer(time.Until(deadline))
	defer timeout.Stop()
	wk := waitKeyOf(key, req, seen.Digest)
	for doubts := 0; ; doubts++ {
		w, unconfirmed := begun, begun != nil
		if begun = nil; !unconfirmed {
			w = c.join(wk, req, seen.Index, f)
		}
		select {
		case <-w.done:
		case <-timeout.C:
			c.leave(wk, w)
			return c.fetch(ctx, key, req, f, 0)
		case <-ctx.Done():
			c.leave(wk, w)
			return nil, rpc.Meta{}, context.Cause(ctx)
		}
		if w.meta.Index > seen.Index || (w.err != nil && !rpc.Is(w.err, rpc.Denied)) {
			return w.result, w.meta, w.err
		}
		// A restore and a change of token look like this, but so does an answer that was
		// already on its way when this watcher made its own read. Only another read can tell.
		r, meta, err := c.fetch(ctx, key, req, f, 0)
		if (err != nil && !errors.Is(err, ErrNoRoom)) || meta.Digest != seen.Digest || meta.Index < seen.Index || doubts == maxDoubts ||
			(unconfirmed && meta.Index > seen.Index) {
			return r, meta, err
		}
		seen = meta
	}
}

func (c *Cache[V]) join(key waitKey, req rpc.Request, index uint64, f Format[V]) *sharedWait[V] {
	c.mu.Lock()
	defer c.mu.Unlock()
	if w := c.waits[key]; w != nil {
		w.watchers++
		return w
	}
	return c.start(key, req, index, f, c.nextChange)
}

// begin starts a wait that ends with the server's first answer, whatever that is. It returns nil if there already is one.
func (c *Cache[V]) begin(key waitKey, req rpc.Request, index uint64, f Format[V]) *sharedWait[V] {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.waits[key] != nil {
		return nil
	}
	return c.start(key, req, index, f, c.store.rpc.Call)
}

func (c *Cache[V]) start(key waitKey, req rpc.Request, index uint64, f Format[V], call rpc.CallerFunc) *sharedWait[V] {
	ctx, cancel := context.WithCancel(context.Background())
	w := &sharedWait[V]{done: make(chan struct{}), cancel: cancel, watchers: 1}
	c.waits[key] = w
	req.MinIndex, req.MaxWait, req.Have, req.Accepts = index, sharedMaxWait, key.digest, rpc.Pieces
	go c.serve(ctx, key, w, req, f, call)
	return w
}

// leave is for watchers that give up. Those that are released need no lock.
func (c *Cache[V]) leave(key waitKey, w *sharedWait[V]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if w.watchers--; w.watchers == 0 {
		c.retire(key, w)
	}
}

func (c *Cache[V]) retire(key waitKey, w *sharedWait[V]) {
	w.cancel()
	if c.waits[key] == w {
		delete(c.waits, key)
	}
}

func (c *Cache[V]) serve(ctx context.Context, key waitKey, w *sharedWait[V], req rpc.Request, f Format[V], call rpc.CallerFunc) {
	defer close(w.done)
	resp, err := call(ctx, &req)
	// Whoever begins to wait from now on may have seen a later result than this one.
	c.mu.Lock()
	if c.waits[key] == w {
		delete(c.waits, key)
	}
	c.mu.Unlock()
	defer w.cancel()
	// With a lowered index and the same body, or a body that was lost, meta stays zero and the watchers read for themselves.
	if w.err = err; err != nil || resp.Unchanged {
		return
	}
	// The base is not held during the wait, so that watchers cannot pin more than the Store may keep.
	switch r, err := c.store.take(ctx, key.Key, resp, c.store.find(key.at(key.digest)), f); {
	case err == nil:
		w.result, w.meta = r, resp.Meta
		c.store.remember(key.Key, r, resp.Index)
	case !errors.Is(err, errNoBase) && !rpc.Retryable(&req, err):
		w.err = err
	}
}

// nextChange repeats a blocking read until its body changes or its index goes back.
func (c *Cache[V]) nextChange(ctx context.Context, first *rpc.Request) (*rpc.Response, error) {
	for req := *first; ; {
		began, attempt := time.Now(), req
		resp, err := c.store.rpc.Call(ctx, &attempt)
		if err != nil || !resp.Unchanged || resp.Index < req.MinIndex {
			return resp, err
		}
		req.MinIndex = resp.Index
		if !notify.Sleep(ctx, leastRound-time.Since(began), nil) {
			return nil, ctx.Err()
		}
	}
}
