package state

import (
	"cmp"
	"context"
	"fmt"
	"reflect"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/codec"
	"example.com/muster/server/internal/db"
)

// Log replicates an entry and returns what applying it gave.
type Log interface {
	Append(ctx context.Context, entry []byte) (Outcome, error)
}

// Outcome is the result of applying one entry. Command.Run gives it back its type.
type Outcome struct {
	value any
	// err undoes the whole entry. refusal is an error that the entry has recorded.
	err, refusal error
	// Checksum is the state's, after the entry.
	Checksum uint64
}

// Command is a change to the state. In the raft log it is its code followed by its encoded argument,
// so a code keeps its meaning for ever, and apply must give the same result on every server.
type Command[Q, R any] struct {
	code  byte
	gauge capability.Gauge
	// apply's writes are undone if it returns an error.
	apply func(tx *db.Tx, q Q) (R, error)
}

// newCommand declares a command by its code, and the level from which servers know it.
func newCommand[Q, R any](code byte, since capability.Level, apply func(*db.Tx, Q) (R, error)) Command[Q, R] {
	return Command[Q, R]{code, capability.NewGauge[Q](since), apply}
}

// Run replicates the command and waits for its result. It proposes nothing that a server could misread.
func (c Command[Q, R]) Run(ctx context.Context, log Log, q Q) (R, error) {
	var zero R
	if err := Require(ctx, log, c.gauge.Needs(&q)); err != nil {
		return zero, err
	}
	return c.propose(ctx, log, q)
}

func (c Command[Q, R]) propose(ctx context.Context, log Log, q Q) (R, error) {
	var zero R
	entry, err := codec.Append([]byte{c.code}, &q)
	if err != nil {
		return zero, err
	}
	out, err := log.Append(ctx, entry)
	if err != nil {
		return zero, err
	}
	if err := cmp.Or(out.err, out.refusal); err != nil {
		return zero, err
	}
	return out.value.(R), nil
}

type anyCommand interface {
	id() byte
	describe() CommandInfo
	execute(tx *db.Tx, body []byte) Outcome
}

func (c Command[Q, R]) id() byte { return c.code }

func (c Command[Q, R]) describe() CommandInfo {
	return CommandInfo{c.code, c.gauge.Since(), reflect.TypeFor[Q]()}
}

func (c Command[Q, R]) decode(tx *db.Tx, body []byte) (q Q, err error) {
	if err = codec.Decode(body, &q); err != nil {
		err = fmt.Errorf("raft entry %d: %w", tx.Index(), err)
	}
	return q, err
}

func (c Command[Q, R]) execute(tx *db.Tx, body []byte) Outcome {
	q, err := c.decode(tx, body)
	if err != nil {
		return Outcome{err: err}
	}
	r, err := c.apply(tx, q)
	return Outcome{value: r, err: err}
}
