package dispatch

import (
	"context"
	"sync/atomic"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/state"
)

// Write registers a call that runs on the leader and may append commands to Context.Log.
//
// A commit proves that this server led. An answer that needed none, such as a renewal or "there is nothing to
// delete", came from the state alone, and is given only once a majority confirms that the state was current.
// If it does not, the call runs again on the next leader.
func Write[Q, R any](d *Dispatcher, m rpc.Write[Q, R], rule Rule[Q], handle func(ctx context.Context, c *Context, q Q) (R, error)) {
	serve := func(ctx context.Context, req *rpc.Request, log state.Log) (*rpc.Response, error) {
		return run(ctx, d, req, rule, log, handle)
	}
	register(d, describe[Q, R](m), KindWrite, rule, func(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
		if req.Identified() {
			return d.writeOnce(ctx, req, serve)
		}
		return d.write(ctx, req, &onceLog{log: d.opts.Cluster, req: req}, serve)
	})
}

// writeFunc runs a Write handler with its rule.
type writeFunc func(context.Context, *rpc.Request, state.Log) (*rpc.Response, error)

func (d *Dispatcher) write(ctx context.Context, req *rpc.Request, log *onceLog, serve writeFunc) (*rpc.Response, error) {
	changed := d.opts.Cluster.Changed()
	resp, err := serve(ctx, req, log)
	if log.proposed.Load() || rpc.Retryable(req, err) || rpc.Is(err, rpc.Interrupted) {
		return resp, err
	}
	// A refusal grants nothing, so the lease will do, and strangers cannot make the leader send heartbeats.
	if err := d.opts.Cluster.Confirm(ctx, err == nil); err != nil {
		return nil, err
	}
	select {
	case <-changed:
		return nil, rpc.ErrNoLeader
	default:
		return resp, err
	}
}

// errNotAgain keeps an effect that leaves no record to the first copy of a write.
var errNotAgain = rpc.Errorf(rpc.Forgotten, "this write cannot be sent again safely")

// Act must come before any effect of a Write handler outside Context.Log. It confirms that this server leads, and
// keeps the call from running again.
func (c *Context) Act(ctx context.Context) error {
	log, ok := c.Log.(*onceLog)
	if !ok {
		return rpc.Errorf(rpc.Internal, "a read tried to write")
	}
	if log.req.Resent {
		return errNotAgain
	}
	log.proposed.Store(true)
	return log.once(log.log.Confirm(ctx, false))
}

// Acting makes a handler call Context.Act first.
func Acting[Q, R any](handle func(context.Context, *Context, Q) (R, error)) func(context.Context, *Context, Q) (R, error) {
	return func(ctx context.Context, c *Context, q Q) (r R, err error) {
		if err := c.Act(ctx); err != nil {
			return r, err
		}
		return handle(ctx, c, q)
	}
}

// onceLog keeps a call that has already changed something from being retried as if it had not.
type onceLog struct {
	log               Cluster
	req               *rpc.Request
	proposed, applied atomic.Bool

	// The rest is for a call with an ID. concluded says that its last command has had its turn here, and repeated
	// that another copy had come first.
	id                  state.Once
	concluded, repeated atomic.Bool
}

func (l *onceLog) Append(ctx context.Context, entry []byte) (state.Outcome, error) {
	last := l.req.Identified() && state.Concludes(l.req.Method, entry)
	if last {
		entry = l.id.Wrap(entry)
	} else if l.req.Resent && !state.Prepares(entry) {
		return state.Outcome{}, errNotAgain
	}
	l.proposed.Store(true)
	out, err := l.log.Append(ctx, entry)
	if err == nil {
		l.applied.Store(true)
		l.repeated.Store(out.Repeated())
		l.concluded.Store(last && !out.Repeated())
	}
	return out, l.once(err)
}

func (l *onceLog) Require(ctx context.Context, level capability.Level) error {
	return l.once(state.Require(ctx, l.log, level))
}

func (l *onceLog) once(err error) error {
	if l.applied.Load() && rpc.Is(err, rpc.NoLeader) {
		return rpc.Errorf(rpc.Interrupted, "the leader changed part of the way through the call")
	}
	return err
}
