package piece

import (
	"bytes"
	"fmt"
	"testing"

	"example.com/muster/internal/codec"
)

func TestTheHeadIsTheEncoders(t *testing.T) {
	for _, rows := range []int{1, 15, 16, 65535, 65536} {
		want, err := codec.Encode(new(make([]bool, rows)))
		if head := AppendListHead(nil, rows); err != nil || !bytes.Equal(head, want[:len(want)-rows]) {
			t.Errorf("%d rows: %x, %v", rows, head, err)
		}
	}
}

func TestPiecesAreOfTypicalSize(t *testing.T) {
	for _, width := range []int{20, 300, 1000} {
		const total = 4 << 20
		pieces, size := 0, 0
		for i := range total / width {
			if size += width; Ends(fmt.Appendf(nil, "%0*d", width, i), size) {
				pieces, size = pieces+1, 0
			}
		}
		if mean := total / max(pieces, 1); mean < Typical*3/4 || mean > Typical*4/3 {
			t.Errorf("rows of %d bytes give pieces of %d", width, mean)
		}
	}
}

func FuzzSteps(f *testing.F) {
	f.Add(append(Step{From: 3, Count: 200}.AppendHead(Step{Rows: 1}.AppendHead(nil, 0), 0), "row"...))
	f.Add(Step{From: 3, Count: 200}.AppendHead(append(Step{Rows: 2}.AppendHead(nil, 4), "rows"...), 0))
	f.Fuzz(func(t *testing.T, part []byte) {
		for s, err := range Steps(part) {
			if err != nil {
				return
			}
			again, rest, err := next(append(s.AppendHead(nil, len(s.Data)), s.Data...))
			if err != nil || len(rest) > 0 || fmt.Sprint(again) != fmt.Sprint(s) || (s.Rows > 0) == (s.Count > 0) || s.Rows > len(s.Data) || s.From < 0 {
				t.Fatalf("%+v became %+v, %v", s, again, err)
			}
		}
	})
}
