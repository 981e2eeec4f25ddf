package dispatch

import (
	"context"
	"math/rand/v2"
	"time"

	"example.com/muster/internal/rpc"
	"example.com/muster/server/internal/db"
)

// answer is a result for one caller, with what will tell that it has changed.
type answer struct {
	meta    rpc.Meta
	content *content
	expires time.Time
	data    *pinnedWatch
	// rights watches the token, if data does not and the read may block.
	rights *db.Watch
}

// findFunc gives the present answer to a read.
type findFunc func(ctx context.Context, req *rpc.Request) (answer, error)

// find is the findFunc of the result that is kept under key.
func (d *Dispatcher) find(ctx context.Context, req *rpc.Request, key cacheKey, compute computeFunc) (answer, *entry, error) {
	began := d.opts.Store.View()
	e, err := d.obtain(ctx, req, key, compute)
	if err != nil {
		return answer{}, nil, err
	}
	a := answer{meta: e.meta, content: e.content, expires: e.expires, data: e.pin}
	if a.meta.AsOf = began.Index(); e.seq > began.Seq() {
		a.meta.AsOf = e.index
	}
	return a, e, nil
}

func (d *Dispatcher) release(a answer) {
	if d.results.unpin(a.data); a.rights != nil {
		a.rights.Stop()
	}
}

// read answers a pure read, waiting first if the caller has already seen its result.
func (d *Dispatcher) read(ctx context.Context, req *rpc.Request, find findFunc) (*rpc.Response, error) {
	changed := d.opts.Cluster.Changed()
	last, err := d.current(ctx, req, find)
	if err != nil {
		return nil, err
	}
	defer func() { d.release(last) }()
	// A policy change or a restore can alter a result without raising its index.
	first := last.meta
	if req.MinIndex == 0 || first.Index > req.MinIndex || (req.Have != rpc.Digest{} && req.Have != first.Digest) {
		return d.respond(ctx, req, last)
	}
	d.blocked.Add(1)
	defer d.blocked.Add(-1)
	// The jitter keeps watchers that started together from all timing out together.
	wait := d.waitFor(req)
	timeout := time.NewTimer(wait + rand.N(wait/16+1))
	defer timeout.Stop()
	for timedOut := false; ; {
		// Only the cache, which is bounded, keeps a result while its watchers wait.
		last.content = nil
		var expiry <-chan time.Time
		if !last.expires.IsZero() {
			expiry = time.After(max(time.Until(last.expires), 10*time.Millisecond))
		}
		var rights <-chan struct{}
		if last.rights != nil {
			rights = last.rights.C()
		}
		select {
		case <-last.data.C():
		case <-rights:
		case <-expiry:
		case <-changed:
			changed = d.opts.Cluster.Changed()
		case <-timeout.C:
			timedOut = true
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		next, err := d.current(ctx, req, find)
		if err != nil {
			return nil, err
		}
		d.release(last)
		last = next
		// A write that leaves the result as it was wakes nobody. Only a restore lowers an index.
		if timedOut || last.meta.Digest != first.Digest || last.meta.Index < first.Index {
			return d.respond(ctx, req, last)
		}
	}
}

func (d *Dispatcher) current(ctx context.Context, req *rpc.Request, find findFunc) (answer, error) {
	if err := d.confirm(ctx, req); err != nil {
		return answer{}, err
	}
	return find(ctx, req)
}

func (d *Dispatcher) waitFor(req *rpc.Request) time.Duration {
	if req.MaxWait <= 0 {
		return min(d.opts.DefaultWait, d.opts.MaxWait)
	}
	return min(req.MaxWait, d.opts.MaxWait)
}

func (d *Dispatcher) respond(ctx context.Context, req *rpc.Request, a answer) (*rpc.Response, error) {
	resp := &rpc.Response{Meta: a.meta, Unchanged: req.Have == a.meta.Digest}
	resp.LastContact, resp.KnownLeader = d.opts.Cluster.Contact()
	if !resp.Unchanged {
		if err := d.attach(ctx, req, resp, a.content); err != nil {
			return nil, err
		}
	}
	return resp, nil
}
