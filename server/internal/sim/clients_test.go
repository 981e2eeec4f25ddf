//go:build unix

package sim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/servertest"
	"example.com/muster/server/state"
)

const (
	// longestCall covers a hold, a forward and a write that is abandoned, each at its bound, and a pause between them.
	longestCall = 40 * time.Second
	lockDelay   = 2 * time.Second
	// restoredKey is written only by restores.
	restoredKey = "restored"
)

var clientNode = model.RegisterRequest{Node: "client", Address: "127.0.0.1"}

// client talks to one host.
type client struct {
	*world
	ctx  context.Context
	host *host
	// resends makes it send a write to other hosts until one answers, as a client agent does.
	resends bool
}

func (w *world) client(ctx context.Context, h *host) *client {
	return &client{world: w, ctx: ctx, host: h}
}

func (c *client) Call(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
	if p := c.host.running(); c.resends && p != nil && calls.Resendable(req.Method) {
		return c.resend(ctx, req, state.Mark(p.state.View()))
	}
	if c.host.muted.Load() {
		return nil, errNoRoute
	}
	limited, cancel := context.WithTimeout(ctx, longestCall)
	defer cancel()
	resp, err := c.call(limited, nil, c.host, "", req)
	if limited.Err() != nil && ctx.Err() == nil {
		c.fail("%s waited for over %v at %s", req.Method, longestCall, c.host.name)
	}
	return resp, err
}

// resend loses some answers besides those that the faults take.
func (c *client) resend(ctx context.Context, req *rpc.Request, mark uint64) (*rpc.Response, error) {
	via := c.host
	return rpc.Deliver(ctx, req, mark, 3*time.Second, c.netChanged.C, func(req *rpc.Request) (*rpc.Response, error) {
		resp, err := c.client(ctx, via).Call(ctx, req)
		if via = pick(c.dice, c.hosts...); req.Identified() && c.dice.oneIn(4) {
			return nil, errLost
		}
		return resp, err
	})
}

func (c *client) work() {
	c.resends = c.dice.oneIn(2)
	for notify.Sleep(c.ctx, c.dice.between(50*time.Millisecond, 350*time.Millisecond), nil) {
		switch n := c.dice.n(12); {
		case n < 3:
			c.put(pick(c.dice, "a", "b"))
		case n < 6:
			c.put("")
		case n < 9:
			c.get(pick(c.dice, "a", "b", restoredKey))
		default:
			c.useLock()
		}
	}
}

// put writes a register or, with no key, one that nothing overwrites.
func (c *client) put(key string) bool {
	op := c.history.begin(opPut, key)
	op.value = op.id
	value := strconv.Itoa(op.id)
	if key == "" {
		key = "once/" + value
	} else {
		value += strings.Repeat(" ", pick(c.dice, 0, 3000))
	}
	_, err := calls.KVApply.Call(c.ctx, c, rpc.Options{}, model.KVOp{Verb: model.KVSet, Key: key, Value: []byte(value)})
	return c.history.end(op, err)
}

func (c *client) get(key string) {
	o := rpc.Options{Consistency: pick(c.dice, rpc.Default, rpc.Consistent, rpc.Stale)}
	if o.Consistency == rpc.Default && c.wildClocks {
		o.Consistency = rpc.Consistent
	}
	op := c.history.begin(opGet, key)
	if op.stale = o.Consistency == rpc.Stale; op.stale && c.dice.oneIn(2) {
		o.MinIndex, o.MaxWait = c.history.newestIndex(key, 0), 20*time.Millisecond
	}
	e, meta, err := calls.KVGet.Call(c.ctx, c, o, key)
	if err != nil {
		return
	}
	if e != nil {
		op.value, _ = strconv.Atoi(strings.TrimSpace(string(e.Value)))
		c.history.newestIndex(key, meta.Index)
	}
	if meta.Index < o.MinIndex && !c.history.rewound.Load() {
		c.fail("a stale read of %s at %s went back from index %d to %d", key, c.host.name, o.MinIndex, meta.Index)
	}
	c.history.end(op, nil)
}

func (c *client) createSession(delay time.Duration) (string, error) {
	return calls.SessionCreate.Call(c.ctx, c, rpc.Options{}, model.Session{Node: clientNode.Node, LockDelay: delay})
}

func (c *client) acquire(key, session string) (bool, error) {
	return calls.KVApply.Call(c.ctx, c, rpc.Options{}, model.KVOp{Verb: model.KVLock, Key: key, Session: session})
}

// useLock acts on one of the newest sessions, whoever made it.
func (c *client) useLock() {
	number, id := c.history.recentSession(c.dice)
	kind := pick(c.dice, opCreate, opAcquire, opAcquire, opRenew, opRenew, opDestroy)
	if id == "" {
		kind = opCreate
	}
	op := c.history.begin(kind, lockKey)
	var err error
	switch op.value = number; kind {
	case opCreate:
		if id, err = c.createSession(0); err == nil {
			op.value = c.history.addSession(id)
		}
		if err != nil || op.value < 0 {
			return
		}
	case opAcquire:
		if op.ok, err = c.acquire(lockKey, id); err != nil && strings.Contains(err.Error(), "invalid session") {
			err = nil
		}
	case opRenew:
		// A refusal may rest on the lease, and so on the clocks.
		_, err = calls.SessionRenew.Call(c.ctx, c, rpc.Options{}, id)
		if op.ok = err == nil; !op.ok && (!rpc.Is(err, rpc.NotFound) || c.wildClocks) {
			return
		}
		err = nil
	case opDestroy:
		_, err = calls.SessionDestroy.Call(c.ctx, c, rpc.Options{}, id)
	}
	c.history.end(op, err)
}

// checkLockDelay ends a lock's session, steps the clocks, and takes the lock again. Nothing else may be wrong meanwhile.
func (c *client) checkLockDelay(step func()) {
	key := fmt.Sprint("delayed", time.Now().UnixNano())
	first, err := c.createSession(lockDelay)
	next, nextErr := c.createSession(0)
	held, _ := c.acquire(key, first)
	ended := time.Now()
	if _, endErr := calls.SessionDestroy.Call(c.ctx, c, rpc.Options{}, first); err != nil || nextErr != nil || !held || endErr != nil {
		c.fail("a healthy cluster refused a lock: %v, %v, %v", err, nextErr, endErr)
	}
	step()
	c.await(lockDelay+2*time.Second, func() error {
		if held, err := c.acquire(key, next); !held {
			return errors.Join(errors.New("the lock delay has not ended"), err)
		}
		return nil
	})
	if took := time.Since(ended); took < lockDelay {
		c.fail("a lock delay of %v ended after %v", lockDelay, took)
	}
}

// restore sends the host a backup in which every register has a new value, and no session exists.
func (c *client) restore() {
	p := c.host.running()
	if p == nil || !p.replica.Leading() {
		return
	}
	c.history.rewound.Store(true)
	op, backup := c.history.begin(opRestore, ""), servertest.New(nil)
	op.value = op.id
	_, _ = state.CatalogRegister.Run(c.ctx, backup, clientNode)
	for _, key := range registers {
		_, _ = state.KVApply.Run(c.ctx, backup, model.KVOp{Verb: model.KVSet, Key: key, Value: []byte(strconv.Itoa(op.id))})
	}
	var dump bytes.Buffer
	_ = backup.Store.View().Dump(&dump)
	meta := &raft.SnapshotMeta{Version: raft.SnapshotVersionMax, Index: pick(c.dice, 5, p.replica.End().Index+1000), Size: int64(dump.Len())}
	err := p.replica.Restore(c.ctx, meta, &dump)
	c.tell("the restore on %s gave %v", c.host.name, err)
	if p.dead() || (err != nil && !strings.Contains(err.Error(), "nothing was restored")) {
		err = errLost
	} else if err != nil {
		err = errNoRoute
	}
	c.history.end(op, err)
}

// watchHealth notes when a leader calls the cluster healthy, and checks that an outage has a name.
func (w *world) watchHealth(ctx context.Context) {
	for notify.Sleep(ctx, 2*time.Second, nil) {
		named, asked := false, time.Now()
		for _, h := range w.hosts {
			p := h.running()
			// One that has just started knows nothing of the time before.
			if p == nil || p.paused.Load() > 0 || time.Since(p.began) < outage {
				named = true
				continue
			}
			if health, err := p.replica.Health(ctx, func(string) string { return "" }); err == nil && health.Healthy {
				w.history.noteGreen(asked)
			}
			present, missing := p.replica.RollCall()
			named = named || len(present) <= len(missing) || p.replica.Cluster() == ""
			for _, f := range p.replica.Troubles() {
				named = named || !f.Code.IsWarning()
			}
		}
		if !named {
			w.history.noteUnexplained(asked)
		}
	}
}
