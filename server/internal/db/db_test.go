package db

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

type row struct {
	Key, Group string
	Value      int
}

var (
	byGroup = NewIndex("group", func(r *row) []string { return []string{Key(r.Group)} })
	rows    = NewTable("rows", func(r *row) string { return r.Key }, byGroup)
)

func randomKey(rng *rand.Rand) string {
	var b []byte
	for range rng.IntN(4) {
		b = append(b, "ab\x00\x01"[rng.IntN(4)])
	}
	return string(b)
}

// query is a read, made both of the database and of a plain map.
type query struct {
	kind int
	key  string
}

func (q query) selects(r row) bool {
	return [...]bool{r.Key == q.key, strings.HasPrefix(r.Key, q.key), r.Group == q.key}[q.kind]
}

func (q query) naive(model map[string]row) (out []row) {
	for _, key := range slices.Sorted(maps.Keys(model)) {
		if q.selects(model[key]) {
			out = append(out, model[key])
		}
	}
	return out
}

func (q query) run(v *View) (out []row) {
	var found []*row
	switch q.kind {
	case 0:
		found = slices.DeleteFunc([]*row{rows.Get(v, q.key)}, func(r *row) bool { return r == nil })
	case 1:
		found = slices.Collect(rows.Prefix(v, q.key))
	default:
		found = slices.Collect(byGroup.Find(v, q.key))
	}
	for _, r := range found {
		out = append(out, *r)
	}
	return out
}

// writeBatch applies a few entries, some of which fail, to both. Every value written is new.
func writeBatch(rng *rand.Rand, d *DB, model map[string]row, index *uint64) (touched []row) {
	tx := d.Begin()
	for range 1 + rng.IntN(3) {
		*index++
		draft, fail := maps.Clone(model), rng.IntN(4) == 0
		var changed []row
		_ = tx.Step(*index, time.Time{}, func() error {
			for range 1 + rng.IntN(3) {
				r := row{randomKey(rng), randomKey(rng), rng.Int()}
				if old, ok := draft[r.Key]; ok {
					changed = append(changed, old)
				}
				if rng.IntN(3) == 0 {
					rows.Delete(tx, r.Key)
					delete(draft, r.Key)
				} else {
					rows.Put(tx, &r)
					draft[r.Key], changed = r, append(changed, r)
				}
			}
			if fail {
				return errors.New("undo")
			}
			return nil
		})
		if !fail {
			clear(model)
			maps.Copy(model, draft)
			touched = append(touched, changed...)
		}
	}
	tx.Commit()
	return touched
}

func TestReadsAndWatchesAgreeWithAMap(t *testing.T) {
	for seed := range uint64(30) {
		rng := rand.New(rand.NewPCG(seed, 1))
		d, model, index := New(rows), map[string]row{}, uint64(0)
		for step := range 200 {
			q, v := query{rng.IntN(3), randomKey(rng)}, d.View()
			before := q.run(v)
			if want := q.naive(model); !slices.Equal(before, want) {
				t.Fatalf("seed %d step %d: %+v gave %v, want %v", seed, step, q, before, want)
			}
			// Half the watches begin only after the write, and must still notice it.
			var w *Watch
			if rng.IntN(2) == 0 {
				w = v.Watch()
			}
			touched := writeBatch(rng, d, model, &index)
			if w == nil {
				w = v.Watch()
			}
			if want := slices.ContainsFunc(touched, q.selects); w.Fired() != want {
				t.Fatalf("seed %d step %d: the watch on %+v fired = %v after %v", seed, step, q, w.Fired(), touched)
			}
			w.Stop()
			if !slices.Equal(q.run(v.Untracked()), before) {
				t.Fatalf("seed %d step %d: an old view changed", seed, step)
			}
		}
		for _, x := range d.watches {
			if len(x.sets)+len(x.prefixLengths) > 0 {
				t.Fatalf("seed %d: stopped watches are still registered", seed)
			}
		}
	}
}

func TestAWatchOnVeryManyKeysStillFires(t *testing.T) {
	d := New(rows)
	v := d.View()
	for i := range 2 * maxInterests {
		rows.Get(v, fmt.Sprint(i))
	}
	w := v.Watch()
	tx := d.Begin()
	rows.Put(tx, &row{Key: "7"})
	tx.Commit()
	if !w.Fired() {
		t.Error("it did not")
	}
}

func TestADumpRestoresWholeOrNotAtAll(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	source, model, index := New(rows), map[string]row{}, uint64(0)
	for range 50 {
		writeBatch(rng, source, model, &index)
	}
	var dump bytes.Buffer
	if err := source.View().Dump(&dump); err != nil {
		t.Fatal(err)
	}
	target := New(rows)
	v := target.View()
	rows.Get(v, "absent")
	w := v.Watch()
	for cut := range dump.Len() {
		if restore(target, bytes.NewReader(dump.Bytes()[:cut])) == nil || rows.Len(target.View()) > 0 || w.Fired() {
			t.Fatalf("a dump cut at byte %d of %d had an effect", cut, dump.Len())
		}
	}
	newer := bytes.Clone(dump.Bytes())
	newer[len(magic)] = Format + 1
	if err := restore(target, bytes.NewReader(newer)); err == nil || !strings.Contains(err.Error(), "later release") {
		t.Errorf("a newer format gave %v", err)
	}
	if err := restore(target, &dump); err != nil || !w.Fired() || target.View().Index() != index {
		t.Fatalf("restore: %v, fired %v, index %d", err, w.Fired(), target.View().Index())
	}
	for range 200 {
		if q := (query{rng.IntN(3), randomKey(rng)}); !slices.Equal(q.run(target.View()), q.naive(model)) {
			t.Fatalf("%+v differs after the restore", q)
		}
	}
}

func restore(d *DB, dump io.Reader) error {
	_, _, err := d.Stage(dump, func(Reader) error { return nil })
	d.Reveal()
	return err
}
