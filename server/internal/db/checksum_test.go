package db

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"reflect"
	"testing"
	"time"

	"example.com/muster/internal/model"
)

type everything struct {
	Key string
	row
	Bytes  []byte
	List   []string
	ByName map[string]*row
	At     time.Time
	Ratio  float64
	On     bool
	Short  uint8  `codec:"s"`
	Unsent string `codec:"-"`
}

var everythings = NewTable("everything", func(e *everything) string { return e.Key })

func checksumOf(e everything) uint64 {
	d := New(everythings)
	tx := d.Begin()
	everythings.Put(tx, &e)
	return tx.Checksum()
}

func TestTheChecksumSeesWhatASnapshotHolds(t *testing.T) {
	full := everything{
		Key: "k", row: row{Group: "g", Value: -1}, Bytes: []byte("b"), List: []string{"x", "y"}, ByName: map[string]*row{"a": {}, "b": nil},
		At: time.Unix(1e9, 5), Ratio: 0.5, On: true, Short: 7,
	}
	// Servers of different releases compare it.
	if got := checksumOf(full); got != 0x524b951a80f739a4 {
		t.Errorf("the checksum has changed to %#x", got)
	}
	if checksumOf(everything{}) != checksumOf(everything{Bytes: []byte{}, List: []string{}, ByName: map[string]*row{}, Unsent: "x"}) {
		t.Error("empty values count")
	}
	seen := map[uint64]int{checksumOf(full): -1}
	for i, change := range []func(*everything){
		func(e *everything) { e.Group = "" }, func(e *everything) { e.Value = 1 }, func(e *everything) { e.Bytes = []byte("c") },
		func(e *everything) { e.List = []string{"y", "x"} }, func(e *everything) { e.List = []string{"x", "y", ""} },
		func(e *everything) { e.ByName = map[string]*row{"b": {}, "a": nil} }, func(e *everything) { e.At = e.At.Add(1) },
		func(e *everything) { e.Ratio = 1 }, func(e *everything) { e.On = false }, func(e *everything) { e.Short, e.Value = 0, 7 },
	} {
		e := full
		change(&e)
		if other, clash := seen[checksumOf(e)]; clash {
			t.Errorf("changes %d and %d give one checksum", i, other)
		}
		seen[checksumOf(e)] = i
	}
}

func TestTheRunningChecksumEqualsThatOfARestoredCopy(t *testing.T) {
	rng, d := rand.New(rand.NewPCG(3, 3)), New(rows)
	for index := uint64(1); index <= 300; index++ {
		tx := d.Begin()
		_ = tx.Step(index, time.Time{}, func() error {
			rows.Put(tx, &row{Key: randomKey(rng), Group: randomKey(rng), Value: rng.IntN(3)})
			rows.Delete(tx, randomKey(rng))
			return []error{nil, io.EOF}[rng.IntN(2)]
		})
		tx.Commit()
		var dump bytes.Buffer
		restored := New(rows)
		if err := errors.Join(d.View().Dump(&dump), restore(restored, &dump)); err != nil || restored.View().Checksum() != d.View().Checksum() {
			t.Fatalf("after step %d: %v", index, err)
		}
	}
}

// BenchmarkChecksum is what the checksum adds to one put of a 256-byte value, on each server.
func BenchmarkChecksum(b *testing.B) {
	hash, entry := newHasher(reflect.TypeFor[model.KVEntry]()), &model.KVEntry{Key: "bench/key-000001", Value: make([]byte, 256), CreateIndex: 1, ModifyIndex: 2}
	for b.Loop() {
		hash(reflect.ValueOf(entry).Elem())
	}
}
