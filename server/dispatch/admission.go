package dispatch

import (
	"context"
	"errors"
	"math"
	"net/netip"
	"runtime"
	"sync/atomic"
	"time"

	"example.com/muster/internal/fair"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// patience is how long a call may be queued.
const patience = 10 * time.Second

// A write is admitted by the memory that it takes until it is applied: its body a few times over, and a stack.
const (
	writeCopies   = 4
	writeOverhead = 16 << 10
)

// lanes keep kinds of work from waiting behind each other. Raft, gossip and the calls between servers use none.
type lanes struct {
	// small and large count reads that are being computed, and encoding the parts that are being made.
	small, large, encoding *fair.Gate
	// writes counts bytes.
	writes  *fair.Gate
	writing atomic.Int64
}

func newLanes() *lanes {
	cores := runtime.GOMAXPROCS(0)
	half := max(cores/2, 1)
	return &lanes{
		small: fair.NewGate(fair.Limits{Capacity: 2 * cores, Queue: 1 << 16, Patience: patience}),
		// The cap bounds the memory of results in the making, however many cores there are.
		large: fair.NewGate(fair.Limits{Capacity: min(half, 8), Queue: 1024, Patience: patience}),
		// A reply that has begun is finished. The outbox bounds how many there are.
		encoding: fair.NewGate(fair.Limits{Capacity: half, Queue: math.MaxInt, Patience: time.Hour}),
		writes:   fair.NewGate(fair.Limits{Capacity: 64 << 20, Queue: 256 << 20, Patience: patience}),
	}
}

// agentOf is the agent that took the call from its user. It is zero for this one.
func agentOf(req *rpc.Request) netip.Addr {
	if req.From.Server && req.For.IsValid() {
		return req.For
	}
	return req.From.Addr
}

// flowOf puts the kind of call above the token, which costs a caller nothing to vary.
func flowOf(req *rpc.Request) fair.Flow {
	return fair.Flow{string(agentOf(req).AsSlice()), req.Method, req.Token}
}

func overloaded(with string) error {
	return rpc.Errorf(rpc.RateLimited, "the server is overloaded with %s; try again later, or ask for less. 'agent top' shows who causes it", with)
}

func enter(ctx context.Context, g *fair.Gate, req *rpc.Request, cost int, what string) error {
	err := g.Enter(ctx, flowOf(req), cost)
	if errors.Is(err, fair.ErrBusy) {
		return overloaded(what)
	}
	return err
}

// admitWrite runs a write once there is room for it.
func (d *Dispatcher) admitWrite(ctx context.Context, req *rpc.Request, write func() (*rpc.Response, error)) (*rpc.Response, error) {
	cost := writeOverhead + writeCopies*len(req.Body)
	if err := enter(ctx, d.lanes.writes, req, cost, "writes"); err != nil {
		return nil, err
	}
	defer d.lanes.writes.Leave(cost)
	began, atOnce := time.Now(), d.lanes.writing.Add(1)
	resp, err := write()
	// Writes wait for the disk together, so they share its time. Waiting for a leader is not work.
	if atOnce = max(atOnce, d.lanes.writing.Add(-1)+1); err == nil {
		d.usage.add(req, model.Cost{Seconds: time.Since(began).Seconds() / float64(atOnce)})
	}
	return resp, err
}

// work runs a computation, which may be started twice: as a small read, and as a large one if it turns out to be.
func (d *Dispatcher) work(ctx context.Context, req *rpc.Request, compute func(*meter) error) error {
	err := d.workIn(ctx, d.lanes.small, req, &meter{ctx: ctx, limit: smallSteps}, "reads", compute)
	if errors.Is(err, errOverLimit) {
		err = d.workIn(ctx, d.lanes.large, req, &meter{ctx: ctx, limit: largeSteps}, "large reads", compute)
	}
	return err
}

func (d *Dispatcher) workIn(ctx context.Context, lane *fair.Gate, req *rpc.Request, m *meter, what string, compute func(*meter) error) error {
	if err := enter(ctx, lane, req, 1, what); err != nil {
		return err
	}
	defer d.leave(lane, req, time.Now())
	return m.run(compute)
}

func (d *Dispatcher) leave(lane *fair.Gate, req *rpc.Request, entered time.Time) {
	lane.Leave(1)
	d.usage.add(req, model.Cost{Seconds: time.Since(entered).Seconds()})
}

// Expect is for a Live or Write handler that is about to go through so many rows. If that makes it large, Expect
// waits for its turn among the large reads, which lasts until Rest or until the reply is encoded.
func (c *Context) Expect(ctx context.Context, rows int) error {
	t := c.turn
	if t == nil || !t.entered.IsZero() || rows*rowSteps <= smallSteps {
		return nil
	}
	err := enter(ctx, t.d.lanes.large, t.req, 1, "large reads")
	if err == nil {
		t.entered = time.Now()
	}
	return err
}

// Rest ends the turn that Expect took, if any. It must come before waiting for another server.
func (c *Context) Rest() {
	if t := c.turn; t != nil && !t.entered.IsZero() {
		t.d.leave(t.d.lanes.large, t.req, t.entered)
		t.entered = time.Time{}
	}
}

// turn is a call's place in the large lane, while entered is set.
type turn struct {
	d       *Dispatcher
	req     *rpc.Request
	entered time.Time
}
