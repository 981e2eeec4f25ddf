//go:build unix

package raftstore

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"

	"github.com/hashicorp/raft-wal/types"

	"example.com/muster/internal/disk"
)

const (
	// growBy is how many zeros are written ahead of the entries. Syncing an
	// overwrite is cheaper than syncing a file that has grown.
	growBy = 256 << 10
	// keptBuffer is the largest write buffer that is kept between appends.
	keptBuffer = 1 << 20
	// leastSegment is the size of a file without frames, so that one that was emptied does not pass for a new one.
	leastSegment = 1
)

// segment is one file of frames, followed by zeros. Reads may run beside one writer.
type segment struct {
	files *walFiles
	info  types.SegmentInfo
	name  string
	salt  uint32

	mu      sync.RWMutex
	file    disk.File // nil until first needed
	offsets []int64   // of each synced frame, and then of the end

	size  int64 // of the file
	dirty bool  // a crash or a failed write left bytes after the last frame
	buf   []byte
}

func newSegment(files *walFiles, info types.SegmentInfo) *segment {
	return &segment{
		files: files, info: info, name: segmentName(info.BaseIndex, info.ID),
		salt: uint32(info.CreateTime.UnixNano()), offsets: []int64{0},
	}
}

func (s *segment) openFile() error {
	f, err := s.files.dir.FS().Open(s.files.dir.Join(s.name), s.files.mode.openFlag())
	if err != nil {
		return cannotOpen(s.files.dir, s.name, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.file = f
	return nil
}

// load finds and verifies the frames of an existing file.
func (s *segment) load() error {
	if err := s.openFile(); err != nil {
		return err
	}
	var err error
	if s.size, err = s.file.Size(); err == nil {
		s.offsets, err = scanFrames(s.file, s.size, s.salt, s.info.BaseIndex)
	}
	if err != nil {
		return cannotOpen(s.files.dir, s.name, err)
	}
	next := s.nextIndex()
	lost := damaged(s.files.dir, s.name, fmt.Errorf("entry %d is unreadable", next))
	if !s.info.SealTime.IsZero() {
		if next <= s.info.MaxIndex {
			return lost
		}
		return nil
	}
	var later bool
	if s.dirty, later, err = scanRemains(s.file, s.end(), s.size, s.salt, next); err != nil {
		return cannotOpen(s.files.dir, s.name, err)
	}
	if later || next < s.info.MinIndex || s.startsWithGarbage() {
		return lost
	}
	// Release 0.1.0 makes its new files empty.
	innocent := s.size < leastSegment && s.files.dir.Format() <= 1
	if s.size < leastSegment && !innocent {
		s.files.ending = endsEmptied
	} else if s.dirty && !looksTorn(s.file, s.end(), s.size, s.salt) {
		s.files.ending = endsGarbled
	}
	if s.files.mode == readOnly {
		return nil
	}
	// The next format would take it for emptied.
	if innocent {
		if err := s.file.Truncate(leastSegment); err != nil {
			return err
		}
	}
	return s.settleLastBatch()
}

// settleLastBatch makes the last batch durable, since raft will now vouch for it. Its sync may never have run, or
// may have failed, after which the kernel takes the pages for clean. So they are written again.
func (s *segment) settleLastBatch() error {
	if last := len(s.offsets) - 2; last >= 0 {
		var head [headerSize]byte
		if _, err := s.file.ReadAt(head[:], s.offsets[last]); err != nil {
			return err
		}
		h, _ := parseHeader(head[:], s.salt)
		from := s.offsets[max(last-int(h.position), 0)]
		_, err := io.Copy(io.NewOffsetWriter(s.file, from), io.NewSectionReader(s.file, from, s.end()-from))
		// Where even an overwrite needs room, a full disk must not keep the server from starting.
		if err != nil && !disk.IsFull(err) {
			return err
		}
	}
	return s.file.Sync()
}

// startsWithGarbage tells an overwritten file from a torn first write, which leaves the first header whole or zero.
func (s *segment) startsWithGarbage() bool {
	var head [headerSize]byte
	if _, err := s.file.ReadAt(head[:], 0); err != nil {
		return false
	}
	h, ok := parseHeader(head[:], s.salt)
	return !ok && h.index > s.info.BaseIndex
}

func (s *segment) end() int64        { return s.offsets[len(s.offsets)-1] }
func (s *segment) nextIndex() uint64 { return s.info.BaseIndex + uint64(len(s.offsets)-1) }

// Append writes and syncs entries. After a failure the segment is as it was.
func (s *segment) Append(entries []types.LogEntry) error {
	if err := s.prepare(); err != nil {
		return err
	}
	start, buf := s.end(), s.buf[:0]
	offsets := s.offsets // readers never look past their own length
	for i, e := range entries {
		if want := s.nextIndex() + uint64(i); e.Index != want {
			return fmt.Errorf("cannot append entry %d where entry %d belongs", e.Index, want)
		}
		if len(e.Data) > maxFrameData {
			return fmt.Errorf("entry %d has %d bytes, and the limit is %d", e.Index, len(e.Data), maxFrameData)
		}
		buf = appendFrame(buf, s.salt, e.Index, uint32(i), e.Data)
		offsets = append(offsets, start+int64(len(buf)))
	}
	// Large batches would outrun the zeros at once, and only pay for them.
	if ahead := min(growBy, int(s.info.SizeLimit)/4); start+int64(len(buf)) > s.size && len(buf) < ahead/8 {
		buf = append(buf, make([]byte, ahead)...)
	}
	if cap(buf) <= keptBuffer {
		s.buf = buf
	}

	s.dirty = true
	if _, err := s.file.WriteAt(buf, start); err != nil {
		return err
	}
	if err := s.file.Sync(); err != nil {
		return err
	}
	s.dirty, s.size = false, max(s.size, start+int64(len(buf)))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.offsets = offsets
	return nil
}

// prepare cuts off the remains of a failed write, whose later frames could
// otherwise pass for the successors of new entries.
func (s *segment) prepare() error {
	if s.file == nil {
		return s.openFile()
	}
	if !s.dirty {
		return nil
	}
	s.size = max(s.end(), leastSegment)
	if err := s.file.Truncate(s.size); err != nil {
		return err
	}
	// A byte of the failed write would make the next torn one look garbled.
	if s.end() == 0 {
		if _, err := s.file.WriteAt(make([]byte, leastSegment), 0); err != nil {
			return err
		}
	}
	return s.file.Sync()
}

// Sealed asks for a rotation. If that fails, the segment goes on taking entries and asks again.
func (s *segment) Sealed() (sealed bool, indexStart uint64, err error) {
	if s.end() < int64(s.info.SizeLimit) {
		return false, 0, nil
	}
	s.buf = nil
	s.files.expectRotation()
	return true, 0, nil
}

// LastIndex is 0 for an empty segment.
func (s *segment) LastIndex() uint64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if len(s.offsets) == 1 {
		return 0
	}
	return s.nextIndex() - 1
}

func (s *segment) GetLog(index uint64) (*types.PooledBuffer, error) {
	s.mu.RLock()
	file, offsets := s.file, s.offsets
	s.mu.RUnlock()
	i := index - s.info.BaseIndex
	if index < s.info.BaseIndex || i >= uint64(len(offsets)-1) {
		return nil, types.ErrNotFound
	}
	frame := make([]byte, offsets[i+1]-offsets[i])
	if _, err := file.ReadAt(frame, offsets[i]); errors.Is(err, fs.ErrClosed) {
		return nil, types.ErrNotFound // compacted meanwhile
	} else if err != nil {
		return nil, damaged(s.files.dir, s.name, fmt.Errorf("entry %d is unreadable: %w", index, err))
	}
	h, ok := parseHeader(frame, s.salt)
	if !ok || h.index != index || !h.matches(frame[headerSize:]) {
		return nil, damaged(s.files.dir, s.name, fmt.Errorf("entry %d is unreadable", index))
	}
	return &types.PooledBuffer{Bs: frame[headerSize:]}, nil
}

// Close may be repeated.
func (s *segment) Close() error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.file == nil {
		return nil
	}
	if err := s.file.Close(); !errors.Is(err, fs.ErrClosed) {
		return err
	}
	return nil
}
