//go:build unix

package sim

import (
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anishathalye/porcupine"

	"example.com/muster/internal/rpc"
)

type opKind int

const (
	opPut opKind = iota
	opGet
	opRestore
	opCreate
	opAcquire
	opRenew
	opDestroy
)

const (
	lockKey      = "lock"
	mostSessions = 64
	// outage is how long writes may be impossible before health must say so.
	outage = 10 * time.Second
)

var registers = []string{"a", "b", restoredKey}

// operation is one call. value is what was written or read, or a session's number.
type operation struct {
	id, value    int
	kind         opKind
	key          string
	ok, stale    bool
	inDoubt      bool
	call, answer time.Time
}

type history struct {
	// rewound says that indexes may have gone back.
	rewound atomic.Bool

	mu                 sync.Mutex
	lastID             int
	ops                []operation
	sessions           []string
	indexes            map[string]uint64
	green, unexplained []time.Time
}

func (h *history) begin(kind opKind, key string) operation {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lastID++
	return operation{id: h.lastID, kind: kind, key: key, call: time.Now()}
}

// end reports whether the call was acknowledged. One that certainly had no effect is forgotten.
func (h *history) end(op operation, err error) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if op.answer, op.inDoubt = time.Now(), err != nil; !rpc.Is(err, rpc.NoLeader) && !rpc.Is(err, rpc.Unreachable) {
		h.ops = append(h.ops, op)
	}
	return err == nil
}

// addSession returns the session's number, or -1 if the model has no room for it.
func (h *history) addSession(id string) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.sessions) == mostSessions {
		return -1
	}
	h.sessions = append(h.sessions, id)
	return len(h.sessions) - 1
}

func (h *history) recentSession(d *dice) (int, string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.sessions) == 0 {
		return 0, ""
	}
	i := max(len(h.sessions)-1-d.n(3), 0)
	return i, h.sessions[i]
}

// newestIndex raises, and returns, the highest index that any client has seen for a key.
func (h *history) newestIndex(key string, index uint64) uint64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.indexes == nil {
		h.indexes = map[string]uint64{}
	}
	h.indexes[key] = max(h.indexes[key], index)
	return h.indexes[key]
}

func (h *history) noteGreen(at time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.green = append(h.green, at)
}

func (h *history) noteUnexplained(at time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.unexplained = append(h.unexplained, at)
}

// wroteBetween reports whether a write was acknowledged in that time.
func (h *history) wroteBetween(from, to time.Time) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.ContainsFunc(h.ops, func(op operation) bool {
		return op.kind == opPut && !op.inDoubt && op.answer.After(from) && op.answer.Before(to)
	})
}

// checkHealth allows for clients that are still waiting out their last call when an outage ends.
func (h *history) checkHealth(began, ended time.Time) error {
	const lag = 4 * time.Second
	for what, times := range map[string][]time.Time{"health was green": h.green, "no server named a cause": h.unexplained} {
		for _, at := range times {
			if at.Sub(began) > outage && ended.Sub(at) > lag && !h.wroteBetween(at.Add(-outage), at.Add(lag)) {
				return fmt.Errorf("%s at %.1f s, in an outage of over %v", what, at.Sub(began).Seconds(), outage)
			}
		}
	}
	return nil
}

// lost returns an acknowledged write that should be there and is not. restored is the restore that is in force, or 0.
func (h *history) lost(restored int, has func(key string) bool) error {
	since := time.Time{}
	if restored != 0 {
		since = time.Now()
	}
	for _, op := range h.ops {
		if op.value == restored && !op.inDoubt && (op.kind == opRestore || op.key == restoredKey) && op.answer.Before(since) {
			since = op.answer
		}
	}
	for _, op := range h.ops {
		if op.kind == opPut && op.key == "" && !op.inDoubt && op.call.After(since) && !has(fmt.Sprint("once/", op.value)) {
			return fmt.Errorf("the acknowledged write %d is lost", op.value)
		}
	}
	return nil
}

// object is a register's value or, for the lock, its holder plus one and the set of live sessions.
type object struct {
	value int
	alive uint64
}

func step(o object, op operation) (bool, object) {
	bit := uint64(1) << (op.value % mostSessions)
	switch op.kind {
	case opGet:
		return o.value == op.value, o
	case opCreate:
		o.alive |= bit
	case opRenew:
		return op.ok == (o.alive&bit != 0), o
	case opDestroy:
		if o.alive &^= bit; o.value == op.value+1 {
			o.value = 0
		}
	case opAcquire:
		granted := o.alive&bit != 0 && (o.value == 0 || o.value == op.value+1)
		if granted {
			o.value = op.value + 1
		}
		return op.inDoubt || op.ok == granted, o
	default:
		if o = (object{}); op.key != lockKey {
			o.value = op.value
		}
	}
	return true, o
}

// linearizable checks each register and the lock. It must run in real time, for its limit.
func (h *history) linearizable() error {
	model := porcupine.Model{
		Init: func() any { return object{} },
		Step: func(state, input, _ any) (bool, any) { return step(state.(object), input.(operation)) },
	}
	for _, key := range append(slices.Clone(registers), lockKey) {
		var ops []porcupine.Operation
		for _, op := range h.ops {
			if op.kind == opRestore {
				op.key = key
			}
			call, answer := op.call.UnixNano(), op.answer.UnixNano()
			if op.inDoubt {
				answer = math.MaxInt64
			}
			// A stale read may give any value that was ever committed before it.
			if op.stale {
				call = 0
			}
			if op.key == key && !h.saysNothing(op) {
				ops = append(ops, porcupine.Operation{Input: op, Call: call, Return: answer})
			}
		}
		if result := porcupine.CheckOperationsTimeout(model, ops, time.Minute); result != porcupine.Ok {
			return fmt.Errorf("the history of %q is not linearizable (%s)", key, result)
		}
	}
	return nil
}

// saysNothing keeps the search small: it spots a write in doubt that nobody read, and a stale read of an acknowledged value.
func (h *history) saysNothing(op operation) bool {
	sameValue := func(match func(o operation) bool) bool {
		return slices.ContainsFunc(h.ops, func(o operation) bool {
			return o.value == op.value && (o.key == op.key || o.kind == opRestore) && match(o)
		})
	}
	if op.stale {
		return op.value == 0 || sameValue(func(o operation) bool { return !o.inDoubt && !o.stale })
	}
	return op.kind == opPut && op.inDoubt && !sameValue(func(o operation) bool { return o.kind == opGet })
}
