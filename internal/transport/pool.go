package transport

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/rpc"
)

// Pool keeps one connection to each server that is called.
type Pool struct {
	dialer  *Dialer
	ctx     context.Context
	stop    context.CancelFunc
	changed notify.Signal

	mu    sync.Mutex
	links map[Target]*link
}

// link is one attempt to connect. conn, level and err are set before ready is closed.
type link struct {
	ready chan struct{}
	conn  *conn
	level capability.Level
	err   error
	// abandon ends the attempt or the connection.
	abandon context.CancelCauseFunc
	// overdue is set if the attempt has taken as long as a silence.
	overdue atomic.Bool
}

// NewPool returns an empty pool.
func NewPool(d *Dialer) *Pool {
	p := &Pool{dialer: d, links: map[Target]*link{}}
	p.ctx, p.stop = context.WithCancel(context.Background())
	return p
}

// Call sends req to one server, once.
func (p *Pool) Call(ctx context.Context, t Target, req *rpc.Request) (*rpc.Response, error) {
	l := p.link(t)
	select {
	case <-l.ready:
	default:
		select {
		case <-l.ready:
		case <-ctx.Done():
			return nil, &DialError{t.Addr, context.Cause(ctx)}
		}
	}
	if l.err != nil {
		return nil, l.err
	}
	// An older server would drop a field that it does not know, and act on the rest.
	if req.Needs > l.level {
		return nil, rpc.Errorf(rpc.Unsupported, "this use of %s needs Muster %s or later, and the server at %s runs %s; upgrade the servers first",
			req.Method, req.Needs.Release(), t.Addr, l.level.Release())
	}
	if req.Identified() && l.level < capability.V2 {
		return nil, rpc.Errorf(rpc.Forgotten, "the server at %s runs %s, which does not remember writes", t.Addr, l.level.Release())
	}
	return l.conn.call(ctx, req)
}

// To returns a Caller that sends everything to one server.
func (p *Pool) To(t Target) rpc.Caller {
	return rpc.CallerFunc(func(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
		return p.Call(ctx, t, req)
	})
}

func (p *Pool) link(t Target) *link {
	p.mu.Lock()
	defer p.mu.Unlock()
	if l := p.links[t]; l != nil {
		select {
		case <-l.ready:
			if l.err == nil && l.conn.usable() {
				return l
			}
		default:
			return l
		}
	}
	ctx, abandon := context.WithCancelCause(p.ctx)
	l := &link{ready: make(chan struct{}), abandon: abandon}
	p.links[t] = l
	go p.maintain(ctx, t, l)
	return l
}

func (p *Pool) maintain(ctx context.Context, t Target, l *link) {
	defer l.abandon(nil)
	late := time.AfterFunc(firstPatience*beat, func() {
		l.overdue.Store(true)
		p.changed.Fire()
	})
	raw, level, err := p.dialer.dial(ctx, t, streamRPC)
	if l.level, l.err = level, err; err == nil {
		l.conn = newConn(raw, t.Addr, p.dialer.MaxResponse)
		l.conn.pulse.changed = p.changed.Fire
	}
	if close(l.ready); !late.Stop() {
		p.changed.Fire()
	}
	if err == nil {
		select {
		case <-l.conn.dead:
		case <-ctx.Done():
			l.conn.fail(context.Cause(ctx))
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.links[t] == l {
		delete(p.links, t)
	}
	if l.conn != nil && l.conn.pulse.silent.Load() {
		p.changed.Fire()
	}
}

// Drop ends the connections to servers that are gone, and the calls that wait on them.
func (p *Pool) Drop(gone func(Target) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for t, l := range p.links {
		if gone(t) {
			l.abandon(errors.New("it is no longer a live member"))
		}
	}
}

// Renew makes later calls connect afresh, as after a change of certificates. Open calls finish undisturbed.
func (p *Pool) Renew() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for t, l := range p.links {
		delete(p.links, t)
		go func() {
			if <-l.ready; l.conn != nil {
				l.conn.retire()
			}
		}()
	}
}

// Close ends every connection.
func (p *Pool) Close() { p.stop() }
