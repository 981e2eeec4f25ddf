package dispatch

import (
	"context"
	"time"

	"example.com/muster/internal/rpc"
)

// Observer is told of calls as they happen. Its functions must be quick.
type Observer struct {
	// Done gets each call to a known method as it returns.
	Done func(req *rpc.Request, took time.Duration, err error)
	// OverRate gets each call that is past the limit with this config key.
	OverRate func(key, mode string)

	// The rest may be nil.

	// Query gets each read of the state that this server begins to answer itself, and does not pass on.
	Query func()
	// Served gets each other call that it has answered itself, with the handler's time.
	Served func(method string, took time.Duration)
	// Unreadable gets each call whose method is unknown, or whose form is wrong.
	Unreadable func()
}

// Observe sets the one Observer.
func (d *Dispatcher) Observe(o Observer) { d.observer.Store(&o) }

// Blocked counts the reads that are waiting for a change.
func (d *Dispatcher) Blocked() int { return int(d.blocked.Load()) }

func (d *Dispatcher) serveHere(ctx context.Context, r *route, req *rpc.Request) (*rpc.Response, error) {
	switch o := d.observer.Load(); {
	case o == nil:
	case r.Kind == KindRead && o.Query != nil:
		o.Query()
	case r.Kind != KindRead && o.Served != nil:
		defer func(began time.Time) { o.Served(r.Name, time.Since(began)) }(time.Now())
	}
	return r.serve(ctx, req)
}

func (d *Dispatcher) noteUnreadable() {
	if o := d.observer.Load(); o != nil && o.Unreadable != nil {
		o.Unreadable()
	}
}
