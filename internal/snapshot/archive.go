// Package snapshot reads and writes backup archives: a gzip tar of meta.json, state.bin and
// SHA256SUMS, which is the layout that Consul's tools verify. Both directions stream.
package snapshot

import (
	"archive/tar"
	"compress/gzip"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
)

const (
	// Version is that of the archive's layout. The state inside has a version of its own.
	Version = 1
	// MaxSize is the largest state that is read, in bytes before compression.
	MaxSize = 16 << 30

	metaName  = "meta.json"
	stateName = "state.bin"
	sumsName  = "SHA256SUMS"

	// maxExtra bounds everything in an archive but the state.
	maxExtra = 1 << 20
)

// Meta describes the state in an archive.
type Meta struct {
	Version int
	ID      string
	// Index is the raft index of the last change that the state includes.
	Index uint64
	Term  uint64
	// Size is the length of the state in bytes.
	Size int64
}

// Write writes an archive of state, which must yield meta.Size bytes.
// If state fails, even in place of its io.EOF, what was written does not verify.
func Write(w io.Writer, meta Meta, state io.Reader) error {
	metaJSON, err := json.Marshal(meta)
	if err != nil {
		return err
	}
	zip, err := gzip.NewWriterLevel(w, gzip.BestSpeed)
	if err != nil {
		return err
	}
	archive, now := tar.NewWriter(zip), time.Now()
	var sums strings.Builder
	add := func(name string, size int64, r io.Reader) error {
		if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: size, ModTime: now}); err != nil {
			return err
		}
		sum := sha256.New()
		_, err := io.Copy(io.MultiWriter(archive, sum), r)
		fmt.Fprintf(&sums, "%x  %s\n", sum.Sum(nil), name)
		return err
	}
	addText := func(name, text string) error { return add(name, int64(len(text)), strings.NewReader(text)) }
	if err := addText(metaName, string(metaJSON)+"\n"); err != nil {
		return err
	}
	if err := add(stateName, meta.Size, state); err != nil {
		return err
	}
	if err := addText(sumsName, sums.String()); err != nil {
		return err
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return zip.Close()
}

// Error says what is wrong with an archive.
type Error struct{ msg string }

func (e *Error) Error() string { return e.msg }

func damaged(format string, args ...any) error {
	return &Error{"the snapshot is damaged: " + fmt.Sprintf(format, args...) + "; use another copy"}
}

func unreadable(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return &Error{"the snapshot is cut off; copy or save it again"}
	}
	return damaged("%v", err)
}

// Read verifies an archive, and passes its state to use on the way. Nothing that use was given can
// be trusted until Read has returned nil. A fault of the archive is an *Error; others are use's own.
func Read(r io.Reader, use func(size int64, state io.Reader) error) (Meta, error) {
	zip, err := gzip.NewReader(r)
	if err != nil {
		return Meta{}, &Error{"this is not a snapshot: it does not begin like a gzip file; make one with snapshot save"}
	}
	// The allowance stops endless padding or tar headers, and grows by the size of the state.
	in := &io.LimitedReader{R: zip, N: maxExtra}
	archive := tar.NewReader(in)
	found := contents{sums: map[string]string{}}
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return Meta{}, unreadable(err)
		}
		if header.Name == stateName {
			if header.Size > MaxSize {
				return Meta{}, &Error{fmt.Sprintf("the snapshot holds %d bytes of state, and the limit is %d", header.Size, int64(MaxSize))}
			}
			in.N += header.Size
		}
		if err := found.read(header, archive, use); err != nil {
			return Meta{}, err
		}
	}
	// gzip checks its own sum only at the very end.
	if _, err := io.Copy(io.Discard, in); err != nil {
		return Meta{}, unreadable(err)
	}
	if in.N == 0 {
		return Meta{}, damaged("it goes on after its last file")
	}
	return found.verify()
}

// contents is what has been read of an archive.
type contents struct {
	meta, listed []byte
	stateSize    int64
	// sums has the checksum of each file seen.
	sums map[string]string
}

func (c *contents) read(header *tar.Header, r io.Reader, use func(int64, io.Reader) error) (err error) {
	if _, twice := c.sums[header.Name]; twice || !slices.Contains([]string{metaName, stateName, sumsName}, header.Name) {
		return damaged("it has an unexpected file %.80q", header.Name)
	}
	// A sparse file could yield far more than the archive holds.
	if header.Name != stateName && header.Size > maxExtra {
		return damaged("%s claims %d bytes", header.Name, header.Size)
	}
	sum := sha256.New()
	file := &stickyReader{r: io.TeeReader(r, sum)}
	switch header.Name {
	case metaName:
		c.meta, err = io.ReadAll(file)
	case sumsName:
		c.listed, err = io.ReadAll(file)
	default:
		c.stateSize = header.Size
		if err = use(header.Size, file); err == nil {
			_, err = io.Copy(io.Discard, file)
		}
	}
	if file.err != nil {
		return unreadable(file.err)
	}
	c.sums[header.Name] = hex.EncodeToString(sum.Sum(nil))
	return err
}

func (c *contents) verify() (meta Meta, err error) {
	for _, name := range []string{metaName, stateName, sumsName} {
		if c.sums[name] == "" {
			return Meta{}, damaged("it has no %s", name)
		}
	}
	listed := map[string]string{}
	for line := range strings.Lines(string(c.listed)) {
		if fields := strings.Fields(line); len(fields) == 2 {
			listed[fields[1]] = fields[0]
		}
	}
	for _, name := range []string{metaName, stateName} {
		if listed[name] != c.sums[name] {
			return Meta{}, damaged("the checksum of %s does not match", name)
		}
	}
	switch err := json.Unmarshal(c.meta, &meta); {
	case err != nil:
		return Meta{}, damaged("%s: %v", metaName, err)
	case meta.Version != Version:
		return Meta{}, &Error{fmt.Sprintf("the snapshot has version %d and this release reads version %d; use the release that wrote it", meta.Version, Version)}
	case meta.Size != c.stateSize:
		return Meta{}, damaged("%s has %d bytes in place of %d", stateName, c.stateSize, meta.Size)
	}
	return meta, nil
}

// stickyReader remembers a failure, to tell the archive's faults from those of its user.
type stickyReader struct {
	r   io.Reader
	err error
}

func (s *stickyReader) Read(p []byte) (int, error) {
	n, err := s.r.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		s.err = err
	}
	return n, err
}
