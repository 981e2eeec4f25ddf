package state

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"

	archive "example.com/muster/internal/snapshot"
)

// fixtureDumps returns the state in each release's snapshot fixture, which has rows in nearly every table.
func fixtureDumps(tb testing.TB) (dumps [][]byte) {
	files, _ := filepath.Glob("../../integration/testdata/format*/backup.snap")
	if len(files) == 0 {
		tb.Fatal("the snapshot fixtures are missing")
	}
	for _, file := range files {
		packed, err := os.ReadFile(file)
		if err == nil {
			_, err = archive.Read(bytes.NewReader(packed), func(_ int64, r io.Reader) error {
				dump, err := io.ReadAll(r)
				dumps = append(dumps, dump)
				return err
			})
		}
		if err != nil {
			tb.Fatal(err)
		}
	}
	return dumps
}

func dumpOf(tb testing.TB, s *Store) []byte {
	var b bytes.Buffer
	if err := s.View().Dump(&b); err != nil {
		tb.Fatalf("the state cannot be dumped: %v", err)
	}
	return b.Bytes()
}

// A dump is refused and changes nothing, or gives a state that the next snapshot carries on unchanged.
func FuzzRestore(f *testing.F) {
	empty := dumpOf(f, New())
	f.Add(empty)
	for _, dump := range fixtureDumps(f) {
		f.Add(dump)
		f.Add(dump[:len(dump)/2])
	}
	f.Fuzz(func(t *testing.T, dump []byte) {
		s := New()
		if err := s.Restore(io.NopCloser(bytes.NewReader(dump))); err != nil {
			if !bytes.Equal(dumpOf(t, s), empty) {
				t.Errorf("a refused dump changed the state: %v", err)
			}
			return
		}
		if _, err := Inspect(bytes.NewReader(dump)); err != nil {
			t.Errorf("Inspect refuses what Restore takes: %v", err)
		}
		saved, next := dumpOf(t, s), New()
		if err := next.Restore(io.NopCloser(bytes.NewReader(saved))); err != nil {
			t.Fatalf("the restored state's own dump is refused: %v", err)
		}
		if !bytes.Equal(dumpOf(t, next), saved) {
			t.Error("the state changes from one snapshot to the next")
		}
	})
}
