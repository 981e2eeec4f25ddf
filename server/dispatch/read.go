package dispatch

import (
	"context"
	"math/rand/v2"
	"time"

	"example.com/muster/internal/rpc"
)

// read answers a pure read, waiting first if the caller has already seen its result.
func (d *Dispatcher) read(ctx context.Context, req *rpc.Request, compute computeFunc) (*rpc.Response, error) {
	changed := d.opts.Cluster.Changed()
	first, err := d.current(ctx, req, compute, req.MinIndex > 0)
	if err != nil {
		return nil, err
	}
	if req.MinIndex == 0 {
		return d.respond(req, first), nil
	}
	last := first
	defer func() { d.results.unpin(last) }()
	// A policy change or a restore can alter a result without raising its index.
	if first.meta.Index > req.MinIndex || (req.Have != rpc.Digest{} && req.Have != first.meta.Digest) {
		return d.respond(req, first), nil
	}
	// The jitter keeps watchers that started together from all timing out together.
	wait := d.waitFor(req)
	timeout := time.NewTimer(wait + rand.N(wait/16+1))
	defer timeout.Stop()
	for timedOut := false; ; {
		var expiry <-chan time.Time
		if !last.expires.IsZero() {
			expiry = time.After(max(time.Until(last.expires), 10*time.Millisecond))
		}
		select {
		case <-last.watch.C():
		case <-expiry:
		case <-changed:
			changed = d.opts.Cluster.Changed()
		case <-timeout.C:
			timedOut = true
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		next, err := d.current(ctx, req, compute, true)
		if err != nil {
			return nil, err
		}
		d.results.unpin(last)
		last = next
		// A write that leaves the result as it was wakes nobody. Only a restore lowers an index.
		if timedOut || next.meta.Digest != first.meta.Digest || next.meta.Index < first.meta.Index {
			return d.respond(req, next), nil
		}
	}
}

func (d *Dispatcher) current(ctx context.Context, req *rpc.Request, compute computeFunc, pin bool) (*entry, error) {
	if err := d.confirm(ctx, req); err != nil {
		return nil, err
	}
	return d.results.get(d.opts.Store, req, compute, pin)
}

func (d *Dispatcher) waitFor(req *rpc.Request) time.Duration {
	if req.MaxWait <= 0 {
		return min(d.opts.DefaultWait, d.opts.MaxWait)
	}
	return min(req.MaxWait, d.opts.MaxWait)
}

func (d *Dispatcher) respond(req *rpc.Request, e *entry) *rpc.Response {
	resp := &rpc.Response{Meta: e.meta, Unchanged: req.Have == e.meta.Digest}
	resp.LastContact, resp.KnownLeader = d.opts.Cluster.Contact()
	if !resp.Unchanged {
		resp.Body = e.body
	}
	return resp
}
