package db

import "reflect"

// Share is the table's part of the checksum.
func (t *Table[T]) Share(r Reader) (sum uint64) {
	r.read(t.id, "", true).Ascend(func(it item) bool {
		sum += it.hash
		return true
	})
	return sum
}

// Hash is what a row would add to the checksum.
func (t *Table[T]) Hash(row *T) uint64 { return mix(t.seed, t.hash(reflect.ValueOf(row).Elem())) }
