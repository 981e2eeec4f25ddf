package transport

import (
	"context"
	"io"
	"math"
	"time"

	"example.com/muster/internal/rpc"
)

// A large response is announced, and its parts follow only as the caller pulls them. A caller that already
// holds the result pulls none, and one that is slow holds up no other call on the connection.

const (
	// window is how many parts may be on their way.
	window = 8
	// pullLimit is how long a server keeps a response that nobody pulls. It outlasts an agent's patience with its own client.
	pullLimit = 45 * time.Second
)

// respond sends resp, until wanted ends. pulls says that the caller knows kindPull.
func (s *session) respond(wanted context.Context, id uint32, c *openCall, resp *rpc.Response, pulls bool) {
	defer resp.Discard()
	head := *resp
	if head.Parts == nil && len(head.Body) > rpc.PartSize {
		head.Parts, head.Body = rpc.PartsOf(head.Body, nil), nil
	}
	parts, fields := head.Parts, func(b []byte) []byte { return appendResponse(b, &head) }
	switch {
	case parts == nil:
		s.out.send(wanted, kindResponse, id, fields, head.Body)
	case parts.Total > math.MaxInt32/2:
		s.refuse(id, rpc.Errorf(rpc.TooLarge, "the result is %d bytes, and the limit is %d; ask for less", parts.Total, math.MaxInt32/2))
	case !pulls:
		// Once begun, the frame has to be finished, whatever becomes of the call.
		head.Parts = nil
		s.out.sendLarge(wanted, appendFrame(nil, kindResponse, id, fields, parts.Size), func(write func([]byte) error) error {
			return parts.Each(s.gone, write)
		})
	default:
		s.mu.Lock()
		c.pulls = make(chan struct{}, window)
		s.mu.Unlock()
		if !s.out.send(wanted, kindResponse, id, fields, nil) {
			return
		}
		if err := s.upload(wanted, id, c.pulls, parts); err != nil && wanted.Err() == nil {
			s.refuse(id, err)
		}
	}
}

func (s *session) upload(ctx context.Context, id uint32, pulls <-chan struct{}, parts *rpc.Parts) error {
	idle := time.NewTimer(pullLimit)
	defer idle.Stop()
	for left := parts.Size; left > 0; idle.Reset(pullLimit) {
		select {
		case <-pulls:
		case <-idle.C:
			return rpc.Errorf(rpc.Interrupted, "the server dropped a reply that was not read for %v; read it sooner", pullLimit)
		case <-ctx.Done():
			return nil
		}
		part, err := parts.Next(ctx)
		if err != nil {
			return err
		}
		if left -= len(part); !s.out.sendLarge(ctx, appendFrame(nil, kindPart, id, nil, len(part)), whole(part)) {
			return nil
		}
	}
	return nil
}

// download is the rpc.Stream of a response on a conn.
type download struct {
	conn *conn
	id   uint32
	// arrived is closed after a failure, which is then in err.
	arrived chan []byte
	err     error
	// unread belongs to the caller, and due to the connection's reader.
	unread, due int
	started     bool
}

// expect gives a call the response, and keeps it open for the parts.
func (c *conn) expect(id uint32, resp *rpc.Response) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p, ok := c.calls[id]
	if !ok || p.parts != nil {
		return
	}
	if p.blocking {
		p.blocking = false
		c.prompt++
	}
	p.parts = &download{conn: c, id: id, arrived: make(chan []byte, window), unread: resp.Parts.Size, due: resp.Parts.Size}
	c.calls[id], resp.Parts.Stream = p, p.parts
	p.done <- outcome{resp: resp}
}

// deliver passes a part on. It never waits, since the server may send only what was pulled.
func (c *conn) deliver(f frame) error {
	c.mu.Lock()
	d := c.calls[f.id].parts
	if d == nil {
		c.mu.Unlock()
		return nil
	}
	d.due -= len(f.payload)
	fits := d.due >= 0 && len(d.arrived) < window
	if fits {
		d.arrived <- f.payload
	}
	c.mu.Unlock()
	if !fits {
		return errMalformed
	}
	if d.due == 0 {
		c.take(f.id)
	}
	return nil
}

func (d *download) Next(ctx context.Context) ([]byte, error) {
	if d.unread == 0 {
		return nil, io.EOF
	}
	pulls := 1
	if !d.started {
		d.started, pulls = true, min(window, 1+d.unread/rpc.PartSize)
	}
	for range pulls {
		d.conn.out.signal(kindPull, d.id)
	}
	select {
	case part, ok := <-d.arrived:
		if !ok {
			return nil, d.err
		}
		d.unread -= len(part)
		return part, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (d *download) Close() {
	if d.unread > 0 {
		d.unread = 0
		d.conn.abandon(d.id)
	}
}
