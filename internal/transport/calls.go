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

	blockedMu sync.Mutex
	blocked   map[uint32]context.CancelFunc
}

func (l *Listener) serveCalls(conn net.Conn, o offer, from rpc.Origin) {
	s := &session{Listener: l, conn: conn, unsettled: &o, from: from, out: newWriter(conn), blocked: map[uint32]context.CancelFunc{}}
	gone, end := context.WithCancel(l.closed)
	defer end()
	waits, endWaits := context.WithCancelCause(gone)
	defer endWaits(nil)
	s.gone, s.waits = gone, waits
	context.AfterFunc(gone, func() { _ = conn.Close() })
	defer context.AfterFunc(l.draining, func() {
		s.out.send(kindGoAway, 0, nil)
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
			s.reply(f.id, nil, rpc.Errorf(rpc.TooLarge, "%v", big))
			if _, err = io.CopyN(io.Discard, in, int64(big.size)); err == nil {
				continue
			}
		}
		switch {
		case err != nil:
			return err
		case f.kind == kindPing:
			// With a payload, it waits like any reply, so a peer that never reads cannot grow the queue.
			s.out.send(kindPong, 0, func(b []byte) []byte { return b })
		case f.kind == kindCancel:
			s.release(f.id)
		case f.kind == kindRequest:
			if err := s.begin(f); err != nil {
				return err
			}
		}
	}
}

func (s *session) begin(f frame) error {
	req, err := parseRequest(f.payload)
	if err != nil {
		return err
	}
	if s.openCalls.Load() >= maxOpenCalls || s.openBytes.Load() >= maxOpenBytes {
		s.reply(f.id, nil, rpc.Errorf(rpc.RateLimited, "this agent has too many calls open on the server; try again later"))
		return nil
	}
	// A connection made before this server had a cluster must not outlive its joining another than the caller's.
	if s.unsettled != nil {
		if self := s.opts.Self(); judge(*s.unsettled, self, s.from).WrongServer {
			s.reply(f.id, nil, rpc.Errorf(rpc.Unreachable, "the server now belongs to another cluster"))
			s.out.send(kindGoAway, 0, nil)
			return nil
		} else if self.Cluster != "" {
			s.unsettled = nil
		}
	}
	req.From = s.from
	ctx, id, size := s.gone, f.id, int64(len(f.payload))
	if req.MinIndex > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(s.waits)
		s.release(id)
		s.blockedMu.Lock()
		s.blocked[id] = cancel
		s.blockedMu.Unlock()
	}
	s.openCalls.Add(1)
	s.openBytes.Add(size)
	s.workers.do(func() {
		resp, err := s.call(ctx, req)
		if req.MinIndex > 0 {
			s.release(id)
		}
		s.reply(id, resp, err)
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
	return s.opts.RPC.Call(ctx, req)
}

func (s *session) release(id uint32) {
	s.blockedMu.Lock()
	defer s.blockedMu.Unlock()
	if cancel := s.blocked[id]; cancel != nil {
		cancel()
		delete(s.blocked, id)
	}
}

func (s *session) reply(id uint32, resp *rpc.Response, err error) {
	if err != nil {
		s.out.send(kindError, id, func(b []byte) []byte { return appendError(b, err) })
	} else {
		s.out.send(kindResponse, id, func(b []byte) []byte { return appendResponse(b, resp) })
	}
}
