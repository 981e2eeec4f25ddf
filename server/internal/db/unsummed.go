package db

import "reflect"

// Unsummed leaves a new table out of the checksum, for rows that two releases may word differently.
// No row of any other table may depend on them.
func (t *Table[T]) Unsummed() *Table[T] {
	t.seed, t.hash = 0, func(reflect.Value) uint64 { return 0 }
	return t
}
