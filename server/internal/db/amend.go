package db

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
)

// Amend returns a dump of this size with one more row, and its new size. A row of the dump with the same key wins.
func (t *Table[T]) Amend(dump io.Reader, size int64, row *T) (io.Reader, int64, error) {
	data, err := t.encode(row)
	if err != nil {
		return nil, 0, err
	}
	in := bufio.NewReader(dump)
	// The format, the index and the number of tables.
	var numbers [3]uint64
	head, _ := in.Peek(len(magic) + len(numbers)*binary.MaxVarintLen64)
	rest, ok := bytes.CutPrefix(head, []byte(magic))
	for i := 0; ok && i < len(numbers); i++ {
		var n int
		numbers[i], n = binary.Uvarint(rest)
		rest, ok = rest[max(n, 0):], n > 0
	}
	if !ok || numbers[0] != Format {
		return nil, 0, fmt.Errorf("not a Muster snapshot of format %d", Format)
	}
	old, _ := in.Discard(len(head) - len(rest))
	front := []byte(magic)
	for _, n := range [...]uint64{Format, numbers[1], numbers[2] + 1, uint64(len(t.id.name))} {
		front = binary.AppendUvarint(front, n)
	}
	front = binary.AppendUvarint(append(front, t.id.name...), 1)
	front = append(binary.AppendUvarint(front, uint64(len(data))), data...)
	return io.MultiReader(bytes.NewReader(front), in), size + int64(len(front)-old), nil
}
