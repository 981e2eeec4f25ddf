package transport

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"example.com/muster/internal/rpc"
)

const (
	// maxOpenCalls and maxOpenBytes bound what one connection can make a server hold.
	maxOpenCalls = 65536
	maxOpenBytes = 256 << 20
	// idleLimit is well past the caller's ping interval.
	idleLimit = 2 * time.Minute
)

var errStopping = rpc.Errorf(rpc.Unreachable, "the server is stopping")

// session is the serving end of an RPC connection.
type session struct {
	*Listener
	conn net.Conn
	from rpc.Origin
	out  *writer
	// unsettled is the caller's offer, until it has been judged by a server that has a cluster.
	unsettled *offer
	// gone ends with the connection. waits also ends when the server begins to stop.
	gone, waits context.Context

	openCalls, openBytes atomic.Int64

	mu   sync.Mutex
	open map[uint32]*openCall
}

// openCall is what the caller's later frames can reach of a call.
type openCall struct {
	// leave ends the call's context.
	leave context.CancelFunc
	// pulls holds the caller's leave to send parts. It is nil until there are any.
	pulls chan struct{}
}

func (l *Listener) serveCalls(conn net.Conn, o offer, from rpc.Origin) {
	s := &session{Listener: l, conn: conn, unsettled: &o, from: from, out: newWriter(conn), open: map[uint32]*openCall{}}
	gone, end := context.WithCancel(l.closed)
	defer end()
	waits, endWaits := context.WithCancelCause(gone)
	defer endWaits(nil)
	s.gone, s.waits = gone, waits
	context.AfterFunc(gone, func() { _ = conn.Close() })
	defer context.AfterFunc(l.draining, func() {
		s.out.signal(kindGoAway, 0)
		endWaits(errStopping)
	})()
	go s.out.run()
	defer s.out.close()
	err := s.receive()
	l.opts.Logger.Trace("connection ended", "from", from.Addr, "error", err)
}

func (s *session) Read(b []byte) (int, error) {
	_ = s.conn.SetReadDeadline(time.Now().Add(idleLimit))
	return s.conn.Read(b)
}

func (s *session) receive() error {
	in := bufio.NewReaderSize(s, readBuffer)
	for {
		f, err := readFrame(in, s.opts.MaxRequest)
		if big, ok := errors.AsType[oversize](err); ok {
			s.refuse(f.id, rpc.Errorf(rpc.TooLarge, "%v", big))
			if _, err = io.CopyN(io.Discard, in, int64(big.size)); err == nil {
				continue
			}
		}
		switch {
		case err != nil:
			return err
		case f.kind == kindPing:
			// It waits like any reply, so a peer that never reads cannot grow the queue.
			s.out.send(s.gone, kindPong, 0, func(b []byte) []byte { return b }, nil)
		case f.kind == kindCancel || f.kind == kindPull:
			s.steer(f)
		case f.kind == kindRequest:
			if err := s.begin(f); err != nil {
				return err
			}
		}
	}
}

func (s *session) begin(f frame) error {
	req, pulls, err := parseRequest(f.payload)
	if err != nil {
		return err
	}
	if s.openCalls.Load() >= maxOpenCalls || s.openBytes.Load() >= maxOpenBytes {
		s.refuse(f.id, rpc.Errorf(rpc.RateLimited, "this agent has too many calls open on the server; try again later"))
		return nil
	}
	// A connection made before this server had a cluster must not outlive its joining another than the caller's.
	if s.unsettled != nil {
		if self := s.opts.Self(); judge(*s.unsettled, self, s.from).WrongServer {
			s.refuse(f.id, rpc.Errorf(rpc.Unreachable, "the server now belongs to another cluster"))
			s.out.signal(kindGoAway, 0)
			return nil
		} else if self.Cluster != "" {
			s.unsettled = nil
		}
	}
	// Whatever the caller takes, a large body is not built here just to be written out.
	if req.From = s.from; !pulls || req.Accepts == rpc.Whole {
		req.Accepts = rpc.Bytes
	}
	id, size := f.id, int64(len(f.payload))
	wanted, leave := context.WithCancel(s.gone)
	c := &openCall{leave: leave}
	s.mu.Lock()
	s.open[id] = c
	s.mu.Unlock()
	s.openCalls.Add(1)
	s.openBytes.Add(size)
	s.workers.do(func() {
		resp, err := s.call(wanted, req)
		switch {
		case err == nil:
			s.respond(wanted, id, c, resp, pulls)
		case wanted.Err() != nil:
		case !pulls && rpc.Is(err, rpc.LeaderLimited):
			// Release 0.1.0 would take the newer code for a lasting refusal.
			s.refuse(id, rpc.Errorf(rpc.RateLimited, "%v", err))
		default:
			s.refuse(id, err)
		}
		s.finish(id, c)
		s.openCalls.Add(-1)
		s.openBytes.Add(-size)
	})
	return nil
}

// call keeps a handler's panic from taking the whole server down with one caller's request.
func (s *session) call(ctx context.Context, req *rpc.Request) (resp *rpc.Response, err error) {
	defer func() {
		if p := recover(); p != nil {
			s.opts.Logger.Error("a call panicked; please report this", "method", req.Method, "panic", p, "stack", string(debug.Stack()))
			err = rpc.Errorf(rpc.Internal, "%s failed on the server; its log has the details", req.Method)
		}
	}()
	switch {
	case req.Write:
		// A write of several steps is not left half done for its caller's impatience.
		ctx = s.gone
	case req.MinIndex > 0:
		var end context.CancelCauseFunc
		ctx, end = context.WithCancelCause(ctx)
		defer end(nil)
		defer context.AfterFunc(s.waits, func() { end(context.Cause(s.waits)) })()
	}
	return s.opts.RPC.Call(ctx, req)
}

// steer applies a kindCancel or a kindPull to its call, if that is still open.
func (s *session) steer(f frame) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch c := s.open[f.id]; {
	case c == nil:
	case f.kind == kindCancel:
		c.leave()
	default:
		select {
		case c.pulls <- struct{}{}:
		default:
		}
	}
}

func (s *session) finish(id uint32, c *openCall) {
	c.leave()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open[id] == c {
		delete(s.open, id)
	}
}

func (s *session) refuse(id uint32, err error) {
	s.out.send(s.gone, kindError, id, func(b []byte) []byte { return appendError(b, err) }, nil)
}
