package db

import (
	"iter"
	"reflect"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"example.com/muster/internal/codec"
)

// AnyTable is a Table of some row type.
type AnyTable interface {
	// Describe returns the table's name and the type of its rows.
	Describe() (string, reflect.Type)
	trees() []*treeID
	encode(row any) ([]byte, error)
	load(tx *Tx, data []byte) error
}

// Table declares rows of one type, ordered by a primary key. Rows are shared between versions:
// never change one that was stored or read; copy it and Put the copy.
type Table[T any] struct {
	id      *treeID
	key     func(*T) string
	indexes []*Index[T]
	seed    uint64
	hash    hasher
	mark    func(*Tx)
}

// NewTable declares a table. Its name is written to snapshots and must never change.
func NewTable[T any](name string, key func(*T) string, indexes ...*Index[T]) *Table[T] {
	return &Table[T]{id: &treeID{name}, key: key, indexes: indexes, seed: xxhash.Sum64String(name), hash: newHasher(reflect.TypeFor[T]())}
}

// Marking makes every Put, and every Delete of a row, call mark, which records the index that readers of the table block on.
// A restore does not, since the snapshot holds the mark too.
func (t *Table[T]) Marking(mark func(*Tx)) *Table[T] {
	t.mark = mark
	return t
}

func (t *Table[T]) changed(tx *Tx) {
	if t.mark != nil {
		t.mark(tx)
	}
}

// Get returns the row with this key, or nil.
func (t *Table[T]) Get(r Reader, key string) *T {
	it, _ := r.read(t.id, key, false).Get(item{key: key})
	row, _ := it.row.(*T)
	return row
}

// Prefix yields, in order, the rows whose key starts with prefix.
// In a Tx, collect them before writing to the table.
func (t *Table[T]) Prefix(r Reader, prefix string) iter.Seq[*T] {
	return t.From(r, prefix, prefix)
}

// From is Prefix, starting at the first key that is not below start.
func (t *Table[T]) From(r Reader, prefix, start string) iter.Seq[*T] {
	return scan[T](r.read(t.id, prefix, true), prefix, max(prefix, start))
}

// All yields every row in order.
func (t *Table[T]) All(r Reader) iter.Seq[*T] { return t.Prefix(r, "") }

// Len counts the rows.
func (t *Table[T]) Len(r Reader) int { return r.read(t.id, "", true).Len() }

// Put stores row, and returns the row that it replaced, or nil.
func (t *Table[T]) Put(tx *Tx, row *T) *T {
	t.changed(tx)
	return t.put(tx, row)
}

func (t *Table[T]) put(tx *Tx, row *T) *T {
	key := t.key(row)
	old, _ := tx.put(t.id, key, row, mix(t.seed, t.hash(reflect.ValueOf(row).Elem()))).(*T)
	for _, ix := range t.indexes {
		keys := ix.keys(row)
		if old != nil {
			ix.remove(tx, old, key, keys)
		}
		for _, k := range keys {
			tx.put(ix.id, k+key, row, 0)
		}
	}
	return old
}

// Delete removes the row with this key, and returns it, or nil.
func (t *Table[T]) Delete(tx *Tx, key string) *T {
	old, _ := tx.delete(t.id, key).(*T)
	if old != nil {
		t.changed(tx)
		for _, ix := range t.indexes {
			ix.remove(tx, old, key, nil)
		}
	}
	return old
}

// Describe returns the table's name and the type of its rows.
func (t *Table[T]) Describe() (string, reflect.Type) { return t.id.name, reflect.TypeFor[T]() }

func (t *Table[T]) trees() []*treeID {
	ids := []*treeID{t.id}
	for _, ix := range t.indexes {
		ids = append(ids, ix.id)
	}
	return ids
}

func (t *Table[T]) encode(row any) ([]byte, error) { return codec.Encode(row.(*T)) }

func (t *Table[T]) load(tx *Tx, data []byte) error {
	row := new(T)
	if err := codec.Decode(data, row); err != nil {
		return err
	}
	t.put(tx, row)
	return nil
}

// Index finds a table's rows by other keys. It is rebuilt on restore, so it may change between releases.
type Index[T any] struct {
	id   *treeID
	keys func(*T) []string
}

// NewIndex declares an index. keys returns any number of keys for a row, each made with Key.
func NewIndex[T any](name string, keys func(*T) []string) *Index[T] {
	return &Index[T]{id: &treeID{name}, keys: keys}
}

// Find yields the rows whose index key starts with these parts, by index key and then primary key.
// In a Tx, collect them before writing to the table.
func (ix *Index[T]) Find(r Reader, parts ...string) iter.Seq[*T] {
	prefix := Key(parts...)
	return scan[T](r.read(ix.id, prefix, true), prefix, prefix)
}

// First returns the first row that Find would yield, or nil.
func (ix *Index[T]) First(r Reader, parts ...string) *T {
	for row := range ix.Find(r, parts...) {
		return row
	}
	return nil
}

func (ix *Index[T]) remove(tx *Tx, row *T, primary string, keep []string) {
	for _, k := range ix.keys(row) {
		if !slices.Contains(keep, k) {
			tx.delete(ix.id, k+primary)
		}
	}
}

func scan[T any](t *tree, prefix, start string) iter.Seq[*T] {
	return func(yield func(*T) bool) {
		t.AscendGreaterOrEqual(item{key: start}, func(it item) bool {
			return strings.HasPrefix(it.key, prefix) && yield(it.row.(*T))
		})
	}
}

// Key joins parts so that no two lists collide, and Key(a) is a prefix of Key(a, b) but not of Key(a+b).
func Key(parts ...string) string {
	size := len(parts)
	for _, p := range parts {
		size += len(p)
	}
	var b strings.Builder
	b.Grow(size)
	for _, p := range parts {
		for i := range len(p) {
			if c := p[i]; c <= 1 {
				b.WriteByte(1)
				b.WriteByte(c + 1)
			} else {
				b.WriteByte(c)
			}
		}
		b.WriteByte(0)
	}
	return b.String()
}
