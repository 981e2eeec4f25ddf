package state

import (
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/internal/db"
)

// Once makes a command take effect only if no other with the same Key has.
type Once struct {
	Key WriteKey
	// After is a raft index up to which the write is known not to have been applied.
	After uint64
}

// Recall returns what the write gave, as an encoded result or an error, if it may have been applied already.
// Otherwise it returns nil for both, and raises After, so that the servers need not search the same records again.
func (o *Once) Recall(v *db.View) ([]byte, error) {
	m := memoryOf(v)
	switch {
	case Mark(v) == 0:
		return nil, ErrForgotten
	case m == nil:
		// The entry will be refused, and begin the memory.
		return nil, nil
	}
	rec, found, err := m.find(v, o.Key, o.After)
	if found {
		return rec.answer(v)
	} else if err == nil {
		o.After = max(o.After, v.Index())
	}
	return nil, err
}

const (
	onceCode = 155
	// The argument is not msgpack, since every write pays for it: the key, After in 8 bytes, and another entry.
	onceHead = len(WriteKey{}) + 8
)

// Wrap returns the entry to append in place of one that Concludes its call.
func (o *Once) Wrap(entry []byte) []byte {
	b := append(append(make([]byte, 0, 1+onceHead+len(entry)), onceCode), o.Key[:]...)
	return append(binary.BigEndian.AppendUint64(b, o.After), entry...)
}

var errRepeated = errors.New("the write has been applied before")

// Repeated reports whether the entry did nothing because another copy came first. Once.Recall has the result.
func (o Outcome) Repeated() bool { return errors.Is(o.refusal, errRepeated) }

type onceCommand struct{}

func (onceCommand) id() byte { return onceCode }

func (onceCommand) describe() CommandInfo {
	return CommandInfo{onceCode, capability.V2, reflect.TypeFor[Once]()}
}

func (onceCommand) execute(tx *db.Tx, body []byte) Outcome {
	if len(body) <= onceHead || receipts[body[onceHead]] == nil {
		return Outcome{err: fmt.Errorf("raft entry %d wraps no command that has a receipt", tx.Index())}
	}
	o, m := Once{WriteKey(body), binary.BigEndian.Uint64(body[len(WriteKey{}):])}, memoryOf(tx)
	if m == nil {
		beginMemory(tx)
	}
	// A mark from the future is another cluster's. A search from there would miss this very entry.
	if m == nil || o.After >= tx.Index() {
		return Outcome{refusal: ErrForgotten}
	}
	switch _, found, err := m.find(tx, o.Key, o.After); {
	case found:
		return Outcome{refusal: errRepeated}
	case err != nil:
		return Outcome{refusal: err}
	}
	out, v, result := receipts[body[onceHead]].execute(tx, body[onceHead+1:])
	if out.refusal != nil {
		keepReply(tx, &reply{Ordinal: m.Open.end(), Refusal: &rpc.Error{Code: rpc.CodeOf(out.refusal), Message: out.refusal.Error()}})
	} else if result != nil {
		keepReply(tx, &reply{Ordinal: m.Open.end(), Body: result})
	}
	m.add(tx, o.Key, v)
	return out
}
