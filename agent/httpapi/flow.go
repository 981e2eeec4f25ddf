package httpapi

import (
	"errors"
	"math"
	"net"
	"net/http"
	"runtime"
	"sync"
	"time"

	"example.com/muster/agent/internal/readcache"
	"example.com/muster/internal/fair"
	"example.com/muster/internal/rpc"
)

const (
	// stallLimit is how long a client may take to accept the next rpc.PartSize of a reply.
	stallLimit = 30 * time.Second
	// Replies from largeReply up take turns, and at most maxLargeReplies are under way.
	largeReply      = 256 << 10
	maxLargeReplies = 512
	// Those from hugeReply up are counted apart, and fewer may wait, since few could have their turn in time.
	hugeReply = 8 << 20
	// A write that has taken turnLength is waiting for its client, and gives its turn to the next.
	turnLength = 2 * time.Millisecond

	// Request bodies from largeBody up share bodyBudget.
	largeBody  = 16 << 10
	bodyBudget = 32 << 20

	patience = 10 * time.Second
	// crowded is the number of requests under way from which a refused one also loses its connection.
	crowded = 256
)

// gates keep large requests and replies from taking all of the agent's memory, or its processors from small ones.
type gates struct {
	bodies, replies, hugeReplies, writes, filters *fair.Gate
	buffers                                       *sync.Pool
}

func newGates() gates {
	half := max(runtime.GOMAXPROCS(0)/2, 1)
	return gates{
		filters:     fair.NewGate(fair.Limits{Capacity: half, Queue: 256, Patience: patience}),
		bodies:      fair.NewGate(fair.Limits{Capacity: bodyBudget, Queue: math.MaxInt, Patience: patience}),
		replies:     fair.NewGate(fair.Limits{Capacity: maxLargeReplies, Queue: 8 * maxLargeReplies, Patience: patience}),
		hugeReplies: fair.NewGate(fair.Limits{Capacity: maxLargeReplies, Queue: maxLargeReplies / 4, Patience: patience}),
		writes:      fair.NewGate(fair.Limits{Capacity: half, Queue: math.MaxInt, Patience: time.Hour}),
		buffers:     &sync.Pool{New: func() any { return new([rpc.PartSize]byte) }},
	}
}

func (c *Call) flow() fair.Flow {
	host, _, _ := net.SplitHostPort(c.Request.RemoteAddr)
	return fair.Flow{host, c.route.Path, c.Token}
}

// reading reports whether the request has changed nothing, so that it can still be refused.
func (c *Call) reading() bool { return c.isRead || c.Request.Method == http.MethodGet }

// admitBody waits for room for a body of this size, or of up to limit if that is negative.
func (c *Call) admitBody(size, limit int64) error {
	if size < 0 {
		size = limit
	}
	if size < largeBody || c.bodyCost > 0 {
		return nil
	}
	cost := int(min(size, bodyBudget))
	switch err := c.handler.gates.bodies.Enter(c.Context(), c.flow(), cost); {
	case errors.Is(err, fair.ErrBusy):
		return rpc.Errorf(rpc.RateLimited, "this agent is overloaded with large requests; try again later, or send fewer at once")
	case err != nil:
		return err
	}
	c.bodyCost = cost
	return nil
}

func (c *Call) freeBody() {
	if c.bodyCost > 0 {
		c.handler.gates.bodies.Leave(c.bodyCost)
	}
}

// replyWriter writes the body of one reply. A failed write means that the client has gone, and there is nobody to tell.
type replyWriter struct {
	c *Call
	// timed replies have a deadline.
	timed, failed bool
	// entered is set for a large reply, whose writes take turns.
	entered  *fair.Gate
	flow     fair.Flow
	buffer   *[rpc.PartSize]byte
	buffered int
}

// beginReply waits for a large reply's turn. Unless it fails, the caller must call end.
func (c *Call) beginReply(size int) (replyWriter, error) {
	w := replyWriter{c: c, timed: size > rpc.PartSize}
	if size < largeReply || !c.reading() {
		return w, nil
	}
	if w.flow, w.entered = c.flow(), c.handler.gates.replies; size >= hugeReply {
		w.entered = c.handler.gates.hugeReplies
	}
	err := w.entered.Enter(c.Context(), w.flow, 1)
	if errors.Is(err, fair.ErrBusy) {
		err = readcache.ErrBusy
	}
	return w, err
}

// add is write for small amounts, which it gathers. It reports whether the client is still there.
func (w *replyWriter) add(data []byte) bool {
	if w.buffer == nil {
		w.buffer = w.c.handler.gates.buffers.Get().(*[rpc.PartSize]byte)
	}
	for len(data) > 0 && !w.failed {
		n := copy(w.buffer[w.buffered:], data)
		if data, w.buffered = data[n:], w.buffered+n; w.buffered == len(w.buffer) {
			w.flush()
		}
	}
	return !w.failed
}

// flush writes what add has gathered, and reports the same.
func (w *replyWriter) flush() bool {
	w.write(w.buffer[:w.buffered])
	w.buffered = 0
	return !w.failed
}

func (w *replyWriter) write(data []byte) {
	for len(data) > 0 && !w.failed {
		part := data[:min(len(data), rpc.PartSize)]
		data, w.failed = data[len(part):], w.writePart(part) != nil
	}
}

func (w *replyWriter) writePart(part []byte) error {
	if g := w.c.handler.gates.writes; w.entered != nil {
		if err := g.Enter(w.c.Context(), w.flow, 1); err != nil {
			return err
		}
		overdue := time.AfterFunc(turnLength, func() { g.Leave(1) })
		defer func() {
			if overdue.Stop() {
				g.Leave(1)
			}
		}()
	}
	// net/http lifts the deadline when it has finished the response.
	if w.timed {
		_ = http.NewResponseController(w.c.Writer).SetWriteDeadline(time.Now().Add(stallLimit))
	}
	_, err := w.c.Writer.Write(part)
	return err
}

func (w *replyWriter) end() {
	if w.buffer != nil {
		w.c.handler.gates.buffers.Put(w.buffer)
	}
	if w.entered != nil {
		w.entered.Leave(1)
	}
}
