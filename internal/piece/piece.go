// Package piece is the form in which a long list travels: cut into runs of rows at places that the rows
// themselves decide, so that two versions of it differ only in the pieces around what changed.
package piece

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"iter"
	"math"
)

const (
	// Typical is the mean size of a piece of small rows.
	Typical = 4 << 10
	// longest ends a piece that no row has ended.
	longest = 16 * Typical
)

// Ends reports whether a piece ends with this encoded row, which has brought it to size bytes.
func Ends(row []byte, size int) bool {
	// The multiplication spreads the checksums of rows that differ by a counter.
	return size >= longest || int(crc32.ChecksumIEEE(row)*0x9e3779b1>>20) < len(row)
}

// Step adds pieces to a list: one that it carries, or a run from the version that the receiver holds.
type Step struct {
	// Rows counts the encoded rows in Data. It is zero for a run.
	Rows int
	Data []byte
	// From and Count are the run's place among the pieces of that version.
	From, Count int
}

// AppendHead encodes a step, up to its Data, which will be size bytes long.
func (s Step) AppendHead(b []byte, size int) []byte {
	if s.Rows > 0 {
		return binary.AppendUvarint(binary.AppendUvarint(b, uint64(s.Rows)<<1), uint64(size))
	}
	return binary.AppendUvarint(binary.AppendUvarint(b, uint64(s.Count)<<1|1), uint64(s.From))
}

// ErrMalformed is a part that does not hold whole steps, or a run that its receiver does not have.
var ErrMalformed = errors.New("a server sent a list that does not parse; please report this")

// Steps yields the steps of a part, or an error at the first that is damaged. Their Data points into part.
func Steps(part []byte) iter.Seq2[Step, error] {
	return func(yield func(Step, error) bool) {
		for len(part) > 0 {
			s, rest, err := next(part)
			if part = rest; !yield(s, err) {
				return
			}
		}
	}
}

func next(b []byte) (Step, []byte, error) {
	var numbers [2]int
	for i := range numbers {
		n, size := binary.Uvarint(b)
		if size <= 0 || n > math.MaxInt32 {
			return Step{}, nil, ErrMalformed
		}
		numbers[i], b = int(n), b[size:]
	}
	switch count, n := numbers[0]>>1, numbers[1]; {
	case count == 0:
	case numbers[0]&1 == 1:
		return Step{From: n, Count: count}, b, nil
	case count <= n && n <= len(b):
		return Step{Rows: count, Data: b[:n:n]}, b[n:], nil
	}
	return Step{}, nil, ErrMalformed
}

// AppendListHead starts the msgpack list that so many encoded rows complete.
func AppendListHead(b []byte, rows int) []byte {
	switch {
	case rows < 16:
		return append(b, 0x90|byte(rows))
	case rows <= math.MaxUint16:
		return binary.BigEndian.AppendUint16(append(b, 0xdc), uint16(rows))
	}
	return binary.BigEndian.AppendUint32(append(b, 0xdd), uint32(rows))
}

// List returns the rows that s carries as a msgpack list.
func (s Step) List() []byte {
	return append(AppendListHead(make([]byte, 0, len(s.Data)+5), s.Rows), s.Data...)
}
