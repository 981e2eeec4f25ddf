//go:build unix

package sim

import (
	"context"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"example.com/muster/internal/notify"
	"example.com/muster/internal/rpc"
)

// silenceLimit is how long the real transport waits for a server that says nothing.
const silenceLimit = 4 * time.Second

// open reports whether packets get from one process to another. A nil one is a client, which no partition affects.
func (w *world) open(from, to *process) bool {
	for _, p := range []*process{from, to} {
		if p != nil && p.paused.Load() > 0 {
			return false
		}
	}
	return from == nil || to == nil || from.host.cut[to.host.index].Load() == 0
}

func (w *world) delay() time.Duration {
	return w.dice.between(w.latency/2, w.latency+time.Duration(w.jitter.Load()))
}

// travel waits, as TCP would, until a packet can get through.
func (w *world) travel(ctx context.Context, from, to *process) bool {
	for limit := time.Now().Add(silenceLimit); ; {
		changed := w.netChanged.C()
		if w.open(from, to) {
			time.Sleep(w.delay())
			return true
		}
		if time.Now().After(limit) || !notify.Sleep(ctx, time.Until(limit)+1, changed) {
			return false
		}
	}
}

var (
	errRefused = rpc.Errorf(rpc.Unreachable, "connection refused")
	errNoRoute = rpc.Errorf(rpc.Unreachable, "no route")
	errLost    = rpc.Errorf(rpc.Interrupted, "the connection was lost")
)

// reach finds the process that listens on a host, if it has the raft ID that is wanted.
func (w *world) reach(ctx context.Context, from *process, h *host, id string) (*process, error) {
	to := h.process.Load()
	switch {
	case from != nil && from.dead(), !w.travel(ctx, from, to):
		return nil, errNoRoute
	case to.dead() && h.dark.Load():
		notify.Sleep(ctx, time.Second, w.netChanged.C())
		return nil, errNoRoute
	case to.dead() || !to.listening.Load() || (id != "" && to.replica.ID() != id):
		if w.open(to, from) {
			return nil, errRefused
		}
		return nil, errNoRoute
	}
	return to, nil
}

func (w *world) call(ctx context.Context, from *process, h *host, id string, req *rpc.Request) (*rpc.Response, error) {
	to, err := w.reach(ctx, from, h, id)
	if err != nil {
		return nil, err
	}
	sent := *req
	if sent.From = (rpc.Origin{Addr: netip.IPv6Loopback()}); from != nil {
		sent.From.Server, sent.From.RaftID = true, from.replica.ID()
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(to.life, cancel)()
	resp, err := to.calls.Call(ctx, &sent)
	if ctx.Err() != nil || !w.travel(ctx, to, from) || to.dead() || (from != nil && from.dead()) {
		return nil, errLost
	}
	return resp, err
}

// stream is one direction of a connection.
type stream struct {
	ready notify.Bell

	mu     sync.Mutex
	data   []byte
	closed bool
}

func (s *stream) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.ready.Ring()
}

// conn holds back what is sent while the path is cut, and never blocks its writer.
type conn struct {
	net.Conn
	world      *world
	self, peer *process
	in, out    *stream
	deadline   time.Time
	shut       chan struct{}
	shutOnce   sync.Once
}

func (w *world) connect(a, b *process) (*conn, *conn) {
	there, back := &stream{ready: notify.NewBell()}, &stream{ready: notify.NewBell()}
	return &conn{world: w, self: a, peer: b, in: back, out: there, shut: make(chan struct{})},
		&conn{world: w, self: b, peer: a, in: there, out: back, shut: make(chan struct{})}
}

func (c *conn) Read(p []byte) (int, error) {
	var expired <-chan time.Time
	if !c.deadline.IsZero() {
		timer := time.NewTimer(time.Until(c.deadline))
		defer timer.Stop()
		expired = timer.C
	}
	for {
		changed := c.world.netChanged.C()
		if n, ended := c.take(p); n > 0 {
			return n, nil
		} else if ended || c.self.dead() {
			return 0, io.EOF
		}
		select {
		case <-c.in.ready:
		case <-changed:
		case <-c.shut:
			return 0, net.ErrClosed
		case <-expired:
			return 0, os.ErrDeadlineExceeded
		}
	}
}

func (c *conn) take(p []byte) (n int, ended bool) {
	c.in.mu.Lock()
	defer c.in.mu.Unlock()
	// A host with no power sends no reset.
	if c.self.dead() || !c.world.open(c.peer, c.self) || (c.peer.dead() && c.peer.host.dark.Load()) {
		return 0, false
	}
	n = copy(p, c.in.data)
	c.in.data = c.in.data[n:]
	return n, c.in.closed || c.peer.dead()
}

func (c *conn) Write(p []byte) (int, error) {
	time.Sleep(c.world.delay())
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	if c.out.closed || c.self.dead() {
		return 0, net.ErrClosed
	}
	c.out.data = append(c.out.data, p...)
	c.out.ready.Ring()
	return len(p), nil
}

func (c *conn) Close() error {
	c.shutOnce.Do(func() { close(c.shut) })
	c.out.close()
	return nil
}

func (c *conn) SetDeadline(t time.Time) error {
	c.deadline = t
	return nil
}

func (c *conn) RemoteAddr() net.Addr { return &net.TCPAddr{} }
