// Package load sends prebuilt requests over raw connections and checks every reply.
// It shares the processors with what it measures, so it does as little else as it can.
package load

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"time"
)

// Target is where requests go: "tcp" carries HTTP, and "udp" DNS.
type Target struct{ Network, Addr string }

// Conn carries one request at a time. After an error it must be closed.
type Conn struct {
	conn    net.Conn
	reader  *bufio.Reader // nil for DNS
	body    []byte
	release func() bool
}

// Dial opens a connection that closes when ctx ends.
func (t Target) Dial(ctx context.Context) (*Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, t.Network, t.Addr)
	if err != nil {
		return nil, err
	}
	c := &Conn{conn: conn, release: context.AfterFunc(ctx, func() { _ = conn.Close() })}
	if t.Network == "udp" {
		c.body = make([]byte, 4096)
	} else {
		c.reader = bufio.NewReader(conn)
	}
	return c, nil
}

// Close closes the connection.
func (c *Conn) Close() {
	c.release()
	_ = c.conn.Close()
}

// Send writes a request, whose reply is due by the deadline.
func (c *Conn) Send(r Request, deadline time.Time) error {
	if err := c.conn.SetDeadline(deadline); err != nil {
		return err
	}
	_, err := c.conn.Write(r.Wire)
	return err
}

// Receive reads and checks the reply to r. The body is valid until the next call.
func (c *Conn) Receive(r Request) ([]byte, error) {
	if c.reader == nil {
		n, err := c.conn.Read(c.body)
		if err != nil {
			return nil, err
		}
		return c.body[:n], r.Check(c.body[:n])
	}
	status, body, err := readHTTP(c.reader, c.body)
	if err != nil {
		return nil, err
	}
	if c.body = body; status != 200 {
		return nil, fmt.Errorf("status %d: %.200q", status, body)
	}
	return body, r.Check(body)
}

// Do sends a request and checks its reply.
func (c *Conn) Do(r Request, deadline time.Time) ([]byte, error) {
	if err := c.Send(r, deadline); err != nil {
		return nil, err
	}
	return c.Receive(r)
}

// Once makes one request on a connection of its own.
func (t Target) Once(ctx context.Context, r Request, timeout time.Duration) ([]byte, error) {
	c, err := t.Dial(ctx)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return c.Do(r, time.Now().Add(timeout))
}
