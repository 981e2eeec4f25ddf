package snapshot

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

const testState = "the state of the cluster"

var testMeta = Meta{Version: Version, ID: "2-9-1", Index: 9, Term: 2, Size: int64(len(testState))}

func written(tb testing.TB) []byte {
	var b bytes.Buffer
	if err := Write(&b, testMeta, strings.NewReader(testState)); err != nil {
		tb.Fatal(err)
	}
	return b.Bytes()
}

func read(archive []byte) (meta Meta, state []byte, err error) {
	meta, err = Read(bytes.NewReader(archive), func(_ int64, r io.Reader) (err error) {
		state, err = io.ReadAll(r)
		return err
	})
	return meta, state, err
}

func TestEveryCutAndFlipIsCaught(t *testing.T) {
	good := written(t)
	if meta, state, err := read(good); err != nil || meta != testMeta || string(state) != testState {
		t.Fatalf("got %+v, %q, %v", meta, state, err)
	}
	for i := range good {
		if _, _, err := read(good[:i]); !errors.As(err, new(*Error)) {
			t.Errorf("cut at %d: %v", i, err)
		}
		flipped := bytes.Clone(good)
		flipped[i] ^= 0x10
		// Some bytes of a gzip header mean nothing.
		if meta, state, err := read(flipped); err == nil && (meta != testMeta || string(state) != testState) {
			t.Errorf("a flip at %d gave %+v, %q", i, meta, state)
		}
	}
}

// packed returns a gzip tar of names and contents in turn, followed by padding.
func packed(padding int, files ...string) []byte {
	var b bytes.Buffer
	zip := gzip.NewWriter(&b)
	archive := tar.NewWriter(zip)
	for ; len(files) > 0; files = files[2:] {
		_ = archive.WriteHeader(&tar.Header{Name: files[0], Size: int64(len(files[1]))})
		_, _ = io.WriteString(archive, files[1])
	}
	_ = archive.Close()
	_, _ = zip.Write(make([]byte, padding))
	_ = zip.Close()
	return b.Bytes()
}

func TestRefusals(t *testing.T) {
	files := func(meta, state string) []string {
		sums := fmt.Sprintf("%x  meta.json\n%x  state.bin\n", sha256.Sum256([]byte(meta)), sha256.Sum256([]byte("x")))
		return []string{metaName, meta, stateName, state, sumsName, sums}
	}
	good := files(`{"Version":1,"Size":1}`, "x")
	for want, archive := range map[string][]byte{
		"not a snapshot":              []byte("[]"),
		"checksum of state.bin":       packed(0, files(`{"Version":1,"Size":1}`, "y")...),
		"has version 2":               packed(0, files(`{"Version":2,"Size":1}`, "x")...),
		"1 bytes in place of 5":       packed(0, files(`{"Version":1,"Size":5}`, "x")...),
		"has no SHA256SUMS":           packed(0, good[:4]...),
		`unexpected file "state.bin"`: packed(0, append(good, stateName, "x")...),
		`unexpected file "notes"`:     packed(0, "notes", ""),
		"meta.json claims":            packed(0, metaName, strings.Repeat(" ", 2*maxExtra)),
		"goes on after":               packed(2*maxExtra, good...),
	} {
		if _, _, err := read(archive); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestLateFailureLeavesNoSoundArchive(t *testing.T) {
	var b bytes.Buffer
	if err := Write(&b, testMeta, io.MultiReader(strings.NewReader(testState), iotest.ErrReader(io.ErrClosedPipe))); err == nil {
		t.Error("Write hid the failure")
	}
	if _, _, err := read(b.Bytes()); err == nil {
		t.Error("the archive verifies")
	}
}

func FuzzRead(f *testing.F) {
	zip, _ := gzip.NewReader(bytes.NewReader(written(f)))
	plain, _ := io.ReadAll(zip)
	f.Add(plain)
	f.Fuzz(func(t *testing.T, plain []byte) {
		var b bytes.Buffer
		zip, _ := gzip.NewWriterLevel(&b, gzip.NoCompression)
		_, _ = zip.Write(plain)
		_ = zip.Close()
		var size int64
		meta, err := Read(&b, func(n int64, _ io.Reader) error {
			if size = n; n > maxExtra {
				t.Skip("a sparse file would take too long")
			}
			return nil
		})
		if err == nil && meta.Size != size || err != nil && !errors.As(err, new(*Error)) {
			t.Errorf("got %+v, %v", meta, err)
		}
	})
}
