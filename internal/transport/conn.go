package transport

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"example.com/muster/internal/fault"
	"example.com/muster/internal/rpc"
)

const (
	readBuffer         = 16 << 10
	defaultMaxResponse = 256 << 20

	// Silence is counted in ticks, not by the clock, so that this process's own pause blames nobody.
	tick = 500 * time.Millisecond
	// A silent server is pinged after busyTicks if a call should have returned, and otherwise after idleTicks.
	busyTicks = 2
	idleTicks = 30
	pongTicks = 8
)

type outcome struct {
	resp *rpc.Response
	err  error
}

type pending struct {
	done     chan outcome
	blocking bool
	// parts is set once the response has announced some.
	parts *download
}

// conn is the calling end of an RPC connection.
type conn struct {
	addr  netip.AddrPort
	raw   net.Conn
	out   *writer
	heard atomic.Bool
	pulse pulse
	dead  chan struct{}

	mu      sync.Mutex
	calls   map[uint32]pending
	lastID  uint32
	prompt  int
	closing bool
}

func newConn(raw net.Conn, addr netip.AddrPort, maxResponse uint32) *conn {
	c := &conn{addr: addr, raw: raw, out: newWriter(raw), dead: make(chan struct{}), calls: map[uint32]pending{}}
	go c.out.run()
	go c.watchdog()
	go func() { c.fail(c.receive(maxResponse)) }()
	return c
}

func (c *conn) usable() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.closing
}

func (c *conn) call(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
	p := pending{done: make(chan outcome, 1), blocking: req.MinIndex > 0}
	id, ok := c.register(p)
	if !ok || !c.out.send(ctx, kindRequest, id, func(b []byte) []byte { return appendRequest(b, req) }, req.Body) {
		if c.take(id); ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		return nil, rpc.Errorf(rpc.Unreachable, "the connection to the server at %s is closing", c.addr)
	}
	select {
	case o := <-p.done:
		if o.err == nil && req.Accepts == rpc.Whole {
			if err := o.resp.Gather(ctx); err != nil {
				return nil, err
			}
		}
		return o.resp, o.err
	case <-ctx.Done():
		c.abandon(id)
		return nil, context.Cause(ctx)
	}
}

func (c *conn) abandon(id uint32) {
	c.out.signal(kindCancel, id)
	c.take(id)
}

func (c *conn) register(p pending) (uint32, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closing {
		return 0, false
	}
	for c.lastID++; c.lastID == 0 || c.calls[c.lastID].done != nil; {
		c.lastID++
	}
	c.calls[c.lastID] = p
	if !p.blocking {
		c.prompt++
		c.startPulse()
	}
	return c.lastID, true
}

// take forgets a call, and ends a closing connection with its last one.
func (c *conn) take(id uint32) (pending, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p, ok := c.calls[id]
	delete(c.calls, id)
	if ok && !p.blocking {
		c.prompt--
	}
	if c.closing && len(c.calls) == 0 {
		c.out.close()
	}
	return p, ok
}

// retire takes no new calls, and closes the connection when the open ones have returned.
func (c *conn) retire() {
	c.mu.Lock()
	c.closing = true
	c.mu.Unlock()
	c.take(0)
}

// Read notes each sign of life, so that a long reply is not taken for silence.
func (c *conn) Read(b []byte) (int, error) {
	n, err := c.raw.Read(b)
	if c.heard.Store(true); n > 0 {
		c.hear()
	}
	return n, err
}

func (c *conn) receive(limit uint32) error {
	if limit == 0 {
		limit = defaultMaxResponse
	}
	in := bufio.NewReaderSize(c, readBuffer)
	for {
		f, err := readFrame(in, limit)
		var o outcome
		if big, ok := errors.AsType[oversize](err); ok {
			o.err = big.refusal()
			_, err = io.CopyN(io.Discard, in, int64(big.size))
		}
		switch {
		case err != nil:
			return err
		case f.kind == kindGoAway:
			c.retire()
		case f.kind == kindPart && o.err == nil:
			if err := c.deliver(f); err != nil {
				return err
			}
		case f.kind == kindResponse || f.kind == kindError || f.kind == kindPart:
			if o.err == nil {
				o.resp, o.err = parseResponse(f)
			}
			c.settle(f.id, o, limit)
		}
	}
}

// settle hands a call its response. One that has parts stays open until they have come.
func (c *conn) settle(id uint32, o outcome, limit uint32) {
	if o.err == nil && o.resp.Parts != nil {
		size := uint32(o.resp.Parts.Total)
		if size <= limit && o.resp.Parts.Size/2 <= int(limit) {
			c.expect(id, o.resp)
			return
		}
		c.out.signal(kindCancel, id)
		o = outcome{err: oversize{size, limit}.refusal()}
	}
	if p, ok := c.take(id); ok {
		p.end(o)
	}
}

func (p pending) end(o outcome) {
	if p.parts == nil {
		p.done <- o
		return
	}
	p.parts.err = cmp.Or(o.err, errMalformed)
	close(p.parts.arrived)
}

// fail ends the connection and every call on it.
func (c *conn) fail(cause error) {
	_ = c.raw.Close()
	c.out.close()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.calls == nil {
		return
	}
	err := rpc.Errorf(rpc.Interrupted, "lost the server at %s before it answered (%s); a write may or may not have been applied", c.addr, fault.Brief(cause))
	for _, p := range c.calls {
		p.end(outcome{err: err})
	}
	c.calls, c.closing = nil, true
	close(c.dead)
}

// watchdog notices a server that is suspended or cut off, which TCP alone would take minutes to.
func (c *conn) watchdog() {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for silent, pingedAt := 0, 0; ; {
		select {
		case <-c.dead:
			return
		case <-ticker.C:
		}
		if c.heard.Swap(false) {
			silent, pingedAt = 0, 0
			continue
		}
		c.mu.Lock()
		busy := c.prompt > 0
		c.mu.Unlock()
		switch silent++; {
		case pingedAt > 0 && silent >= pingedAt+pongTicks:
			c.fail(errors.New("it stopped answering"))
		case pingedAt == 0 && (silent >= idleTicks || (busy && silent >= busyTicks)):
			pingedAt = silent
			c.out.signal(kindPing, 0)
		}
	}
}
