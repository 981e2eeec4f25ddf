package dispatch

import (
	"context"
	"crypto/sha256"
	"encoding/binary"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/codec"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/state"
)

// Screen has the remembered result of a registered write pass through screen, as its handler passes a fresh one.
func Screen[Q, R any](d *Dispatcher, m rpc.Write[Q, R], screen func(*Context, R) R) {
	d.routes[m.Name()].screen = func(c *Context, body []byte) ([]byte, error) {
		r, err := m.Decode(body)
		if err != nil {
			return nil, err
		}
		return codec.Encode(new(screen(c, r)))
	}
}

// keyOf mixes the caller into the ID, so that to any other token the same ID is another write.
// A call that needs no token has its caller's proof in the body.
func keyOf(r *route, req *rpc.Request) state.WriteKey {
	b := append(make([]byte, 0, 128), req.ID.Nonce[:]...)
	for _, text := range [...]string{req.Method, req.Token} {
		b = append(binary.AppendUvarint(b, uint64(len(text))), text...)
	}
	if r.Open != "" {
		b = append(b, req.Body...)
	}
	sum := sha256.Sum256(b)
	return state.WriteKey(sum[:])
}

// recall answers a write that may have been applied before, and returns nil for both if it has not been.
// What any server has applied is committed, so this needs no proof of leadership.
func (d *Dispatcher) recall(r *route, req *rpc.Request, once *state.Once) (*rpc.Response, error) {
	v := d.opts.Store.View().Untracked()
	body, err := once.Recall(v)
	if body == nil {
		return nil, err
	}
	resp := &rpc.Response{Meta: rpc.Meta{Index: v.Index()}, Body: body}
	if r.screen == nil {
		return resp, nil
	}
	c := &Context{View: v, Options: req.Options, filters: d.filters}
	if c.Authz, err = d.opts.Authorize(v, req.Token); err == nil {
		resp.Body, err = r.screen(c, body)
	}
	if err != nil {
		return nil, rpc.Errorf(rpc.Forgotten, "the result cannot be shown: %v", err)
	}
	resp.Filtered = c.filtered
	return resp, nil
}

// writeOnce runs a write that has an ID.
func (d *Dispatcher) writeOnce(ctx context.Context, req *rpc.Request, serve writeFunc) (*rpc.Response, error) {
	r := d.routes[req.Method]
	log := &onceLog{log: d.opts.Cluster, req: req, id: state.Once{Key: keyOf(r, req), After: req.ID.After}}
	if resp, err := d.recall(r, req, &log.id); resp != nil || err != nil {
		return resp, err
	}
	resp, err := d.write(ctx, req, log, serve)
	if log.concluded.Load() || (!req.Resent && !log.repeated.Load()) || rpc.Retryable(req, err) {
		return resp, err
	}
	// Another copy has come first, or may have changed the state by which the handler judged this one.
	if resp, err := d.recall(r, req, &log.id); resp != nil || err != nil {
		return resp, err
	}
	switch {
	case calls.Repeatable(req.Method) && (err == nil || rpc.Is(err, rpc.NotFound)):
		return resp, err
	case err == nil:
		return nil, rpc.Errorf(rpc.Forgotten, "the write was refused when it was sent again")
	}
	// No record stands in the way of a copy that is still travelling.
	return nil, rpc.Errorf(rpc.Forgotten, "%v", err)
}

// mark is state.Mark of the present state.
func (d *Dispatcher) mark() uint64 { return state.Mark(d.opts.Store.View().Untracked()) }

var errLeaderChanged = rpc.Errorf(rpc.Interrupted, "the leader changed before it answered; a write may or may not have been applied")

// forward sends req to the leader. If it can be sent again, it does not wait for a leader that has been replaced,
// or that this server has lost touch with.
func (d *Dispatcher) forward(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
	if (req.Write && !req.Identified()) || calls.Bound(req.Method) {
		return d.opts.Cluster.ToLeader(ctx, req)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func(changed <-chan struct{}) {
		select {
		case <-changed:
			cancel(errLeaderChanged)
		case <-ctx.Done():
		}
	}(d.opts.Cluster.Changed())
	return d.opts.Cluster.ToLeader(ctx, req)
}
