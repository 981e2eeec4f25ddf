package state

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/codec"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// ledger is a log that feeds two stores, of which the second is now and then reloaded from a snapshot.
type ledger struct {
	*testing.T
	store, twin *Store
	index       uint64
	now         time.Time
	once        *Once
}

func newLedger(t *testing.T) *ledger {
	l := &ledger{T: t, store: New(), twin: New(), now: time.Unix(1e9, 0)}
	if err := RaiseLevel(t.Context(), l, capability.V2); err != nil {
		t.Fatal(err)
	}
	return l
}

func (*ledger) Require(context.Context, capability.Level) error { return nil }

func (l *ledger) Append(_ context.Context, entry []byte) (Outcome, error) {
	if l.index++; l.once != nil {
		entry, l.once = l.once.Wrap(entry), nil
	}
	e := &raft.Log{Index: l.index, Data: entry, AppendedAt: l.now}
	out := l.store.Apply(e).(Outcome)
	if l.twin != nil && l.twin.Apply(e).(Outcome).Checksum != out.Checksum {
		l.Fatalf("the replicas differ after entry %d", l.index)
	}
	return out, nil
}

func (l *ledger) under(o Once) *ledger {
	l.once = &o
	return l
}

func (l *ledger) fresh() Once {
	sum := sha256.Sum256(fmt.Append(nil, l.index))
	return Once{WriteKey(sum[:]), Mark(l.store.View())}
}

func (l *ledger) load(s *Store, dump io.Reader) {
	if err := s.Restore(io.NopCloser(dump)); err != nil {
		l.Fatal(err)
	}
}

func (l *ledger) restore(backup []byte) {
	dump, size, err := Rewound(bytes.NewReader(backup), int64(len(backup)))
	if err != nil {
		l.Fatal(err)
	}
	amended, _ := io.ReadAll(dump)
	if int64(len(amended)) != size {
		l.Fatalf("the dump has %d bytes, and is said to have %d", len(amended), size)
	}
	l.load(l.store, bytes.NewReader(amended))
	l.load(l.twin, bytes.NewReader(amended))
	l.index++
}

func TestNoCopyOfAWriteIsEverAppliedAgain(t *testing.T) {
	type write struct {
		Once
		op model.KVOp
		// said is what the one copy that ran gave.
		said string
	}
	rng, l := rand.New(rand.NewPCG(1, 1)), newLedger(t)
	var writes []*write
	backup, seen := dumpOf(t, l.store), map[string]int{}
	for range 10_000 {
		switch n := rng.IntN(2000); {
		case n < 2:
			l.restore(backup)
		case n < 10:
			backup = dumpOf(t, l.store)
			l.load(l.twin, bytes.NewReader(backup))
		case n < 40:
			// The leader's clock may step either way.
			l.now = l.now.Add(time.Duration(rng.IntN(400)-100) * time.Second)
		case n < 50:
			_, _ = WritesForget.Run(t.Context(), l, rpc.None{})
		case n < 900 || len(writes) == 0:
			verb := []model.KVVerb{model.KVCAS, model.KVDelete, model.KVLock}[rng.IntN(3)]
			w := &write{Once: l.fresh(), op: model.KVOp{Verb: verb, Key: "k"}}
			w.Key[0], w.Key[1] = byte(len(writes)), byte(len(writes)>>8)
			writes = append(writes, w)
		}
		if len(writes) == 0 {
			continue
		}
		w := writes[max(len(writes)-1-int(rng.ExpFloat64()*30), 0)]
		// A leader's look at the memory may be long past when its entry is applied.
		once := w.Once
		if body, err := once.Recall(l.store.View()); !rpc.Is(err, rpc.Forgotten) && (body != nil || err != nil) {
			var ok bool
			_ = codec.Decode(body, &ok)
			if seen["recalled"]++; fmt.Sprint(ok, err) != w.said {
				t.Fatalf("it gave %q, and is remembered as %t, %v", w.said, ok, err)
			}
		} else if err == nil && rng.IntN(2) == 0 {
			w.Once = once
		}
		switch ok, err := KVApply.Run(t.Context(), l.under(w.Once), w.op); {
		case errors.Is(err, errRepeated) && w.said != "":
			seen["repeated"]++
		case errors.Is(err, ErrForgotten):
			seen["forgotten"]++
		case w.said != "" || errors.Is(err, errRepeated):
			t.Fatalf("entry %d gave %t, %v after %q", l.index, ok, err, w.said)
		default:
			w.said = fmt.Sprint(ok, err)
			seen[w.said]++
		}
	}
	if len(seen) != 6 || seen["true <nil>"] < 500 || seen["forgotten"] < 100 || seen["recalled"] < 1000 {
		t.Errorf("the run met %v", seen)
	}
}

func TestAMarkFromTheFutureIsRefused(t *testing.T) {
	l := newLedger(t)
	o := l.fresh()
	o.After++
	if _, err := KVApply.Run(t.Context(), l.under(o), model.KVOp{Verb: model.KVSet, Key: "k"}); !errors.Is(err, ErrForgotten) {
		t.Errorf("got %v", err)
	}
}

func TestTheMemoryOfWritesIsBounded(t *testing.T) {
	l := newLedger(t)
	l.twin = nil
	recall := func(o Once) error {
		body, err := o.Recall(l.store.View())
		if body == nil && err == nil {
			t.Fatal("a write that was applied is said not to have been")
		}
		return err
	}
	var reads []Once
	for i := range 30 {
		size := []int{400 << 10, 2 << 20}[i/29]
		_, _ = KVApply.Run(t.Context(), l, model.KVOp{Verb: model.KVSet, Key: "large", Value: make([]byte, size)})
		reads = append(reads, l.fresh())
		_, _ = TxnApply.Run(t.Context(), l.under(reads[i]), []model.TxnOp{{KV: &model.KVOp{Verb: model.KVGet, Key: "large"}}})
	}
	if used := usedByReplies(l.store.View()); used > replyRoom || recall(reads[28]) != nil || !errors.Is(recall(reads[0]), errReplyLost) || !errors.Is(recall(reads[29]), errReplyLost) {
		t.Errorf("replies take %d bytes; the oldest gives %v, a new one %v and a huge one %v", used, recall(reads[0]), recall(reads[28]), recall(reads[29]))
	}
	_, _ = KVApply.Run(t.Context(), l, model.KVOp{Verb: model.KVDelete, Key: "large"})

	entry, _ := codec.Append([]byte{KVApply.code}, &model.KVOp{Verb: model.KVDelete, Key: "k"})
	var last Once
	for range WritesKept/1024 + 1 {
		batch := make([]*raft.Log, 1024)
		for i := range batch {
			last = l.fresh()
			last.After, l.index = l.index, l.index+1
			batch[i] = &raft.Log{Index: l.index, Data: last.Wrap(entry), AppendedAt: l.now}
		}
		l.store.ApplyBatch(batch)
	}
	if size := len(dumpOf(t, l.store)); size > 18*WritesKept || !errors.Is(recall(reads[28]), ErrForgotten) || recall(last) != nil {
		t.Errorf("a snapshot takes %d bytes; an old write gives %v, and the last %v", size, recall(reads[28]), recall(last))
	}

	before := HasOldWrites(l.store.View(), l.now)
	l.now = l.now.Add(WritesKeptFor + time.Second)
	due := HasOldWrites(l.store.View(), l.now)
	_, _ = WritesForget.Run(t.Context(), l, rpc.None{})
	if size := len(dumpOf(t, l.store)); size > 1024 || !errors.Is(recall(last), ErrForgotten) ||
		!slices.Equal([]bool{before, due, HasOldWrites(l.store.View(), l.now)}, []bool{false, true, false}) {
		t.Errorf("later a snapshot takes %d bytes, and the last write gives %v; old writes: %t, %t", size, recall(last), before, due)
	}
}

func TestTheWordingOfARememberedErrorIsNotInTheChecksum(t *testing.T) {
	l := newLedger(t)
	tx := l.store.db.Begin()
	before := tx.Checksum()
	if keepReply(tx, &reply{Ordinal: 1, Refusal: &rpc.Error{Message: "no"}}); tx.Checksum() != before || replyTable.Len(tx) != 1 {
		t.Error("it is, or the reply was not kept")
	}
}

func TestAClusterFoundedOnABackupVouchesOnlyForItsOwnWrites(t *testing.T) {
	l, op := newLedger(t), model.KVOp{Verb: model.KVCAS, Key: "k"}
	saved := l.fresh()
	_, _ = KVApply.Run(t.Context(), l.under(saved), op)
	backup, lost := dumpOf(t, l.store), l.fresh()
	for name, from := range map[string][]byte{"a backup": backup, "nothing": dumpOf(t, New())} {
		l.twin, l.index = nil, 1000
		l.load(l.store, bytes.NewReader(from))
		l.store.Succeed(Succession{Floor: l.index})
		if _, err := KVApply.Run(t.Context(), l.under(l.fresh()), op); err != nil {
			t.Errorf("from %s, the first new write: %v", name, err)
		}
		// What it won may be void now, as every lock is.
		if body, err := saved.Recall(l.store.View()); !errors.Is(err, ErrForgotten) {
			t.Errorf("from %s, a write from before the backup is recalled as %q, %v", name, body, err)
		}
		if _, err := KVApply.Run(t.Context(), l.under(lost), op); !errors.Is(err, ErrForgotten) {
			t.Errorf("from %s, a write that the lost cluster may have applied: %v", name, err)
		}
	}
}
