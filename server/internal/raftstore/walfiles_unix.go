//go:build unix

package raftstore

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"

	"github.com/hashicorp/raft-wal/types"

	"example.com/muster/internal/datadir"
	"example.com/muster/internal/notify"
)

const (
	walName       = datadir.RaftDir + "/wal"
	listName      = walName + "/segments.json"
	segmentFormat = "%020d-%016x.wal"
)

// walFiles is raft-wal's MetaStore and SegmentFiler. A segment's file is made
// before the list names it. So only CommitState can fail, which the library
// survives, and a listed file that is missing is certainly lost.
type walFiles struct {
	dir      *datadir.Dir
	mode     access
	rotating sync.WaitGroup // from a segment's saying that it is full, to the end of CommitState

	ending ending // set while opening

	mu       notify.Mutex
	list     types.PersistentState // the last that was committed
	doubtful bool                  // a failed commit may have reached the disk
	awaited  bool                  // rotating is held
	open     map[uint64]*segment
	unlisted []string
}

func segmentName(base, id uint64) string { return walName + "/" + fmt.Sprintf(segmentFormat, base, id) }

func (w *walFiles) Load(string) (types.PersistentState, error) {
	text, err := w.dir.ReadFile(listName)
	if errors.Is(err, fs.ErrNotExist) && w.mode == create && !w.holdsEntries() {
		return w.list, nil
	} else if err != nil {
		return w.list, cannotOpen(w.dir, listName, err)
	}
	if w.list, err = decodeRecord[types.PersistentState](text); err != nil {
		return w.list, damaged(w.dir, listName, err)
	}
	return w.list, nil
}

// holdsEntries guards against opening with no list, which deletes every segment.
func (w *walFiles) holdsEntries() bool {
	found, _ := w.List()
	for id, base := range found {
		if data, err := w.dir.ReadFile(segmentName(base, id)); err != nil || len(data) > leastSegment {
			return true
		}
	}
	return false
}

func (w *walFiles) CommitState(next types.PersistentState) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.awaited {
		w.awaited = false
		defer w.rotating.Done()
	}
	if tail := next.Segments[len(next.Segments)-1]; tail.ID >= w.list.NextSegmentID {
		if err := w.dir.WriteFile(segmentName(tail.BaseIndex, tail.ID), make([]byte, leastSegment)); err != nil {
			return err
		}
	}
	return w.writeList(next)
}

// settle must succeed before an append, in case the disk has a list by which that segment is closed.
func (w *walFiles) settle() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.doubtful {
		return nil
	}
	return w.writeList(w.list)
}

func (w *walFiles) writeList(list types.PersistentState) error {
	text, err := encodeRecord(list)
	if err == nil {
		err = w.dir.WriteFile(listName, text)
	}
	if w.doubtful = err != nil; err == nil {
		w.list = list
	}
	return err
}

// expectRotation is called when a segment tells the library that it is full.
func (w *walFiles) expectRotation() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.awaited = true
	w.rotating.Add(1)
}

// The term and vote are in stableFile.
func (*walFiles) GetStable([]byte) ([]byte, error) { return nil, errors.ErrUnsupported }
func (*walFiles) SetStable(_, _ []byte) error      { return errors.ErrUnsupported }

func (w *walFiles) Close() (err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, s := range w.open {
		err = errors.Join(err, s.Close())
	}
	clear(w.open)
	return err
}

func (w *walFiles) Create(info types.SegmentInfo) (types.SegmentWriter, error) {
	return w.track(info), nil
}

func (w *walFiles) RecoverTail(info types.SegmentInfo) (types.SegmentWriter, error) {
	s := w.track(info)
	return s, s.load()
}

func (w *walFiles) Open(info types.SegmentInfo) (types.SegmentReader, error) {
	return w.RecoverTail(info)
}

func (w *walFiles) track(info types.SegmentInfo) *segment {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.open[info.ID] = newSegment(w, info)
	return w.open[info.ID]
}

func (w *walFiles) List() (map[uint64]uint64, error) {
	names, err := w.dir.List(walName)
	found := map[uint64]uint64{}
	for _, name := range names {
		var base, id uint64
		if _, err := fmt.Sscanf(name, segmentFormat, &base, &id); err == nil && walName+"/"+name == segmentName(base, id) {
			found[id] = base
		}
	}
	return found, err
}

// Delete leaves the file for sweep. The library calls it under its lock, or on whichever reader is the last to finish.
func (w *walFiles) Delete(base, id uint64) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	// After a crash in the first start, the library takes the segment that it
	// has just made again for a leftover.
	if !slices.ContainsFunc(w.list.Segments, func(s types.SegmentInfo) bool { return s.ID == id }) && w.mode != readOnly {
		delete(w.open, id)
		w.unlisted = append(w.unlisted, segmentName(base, id))
	}
	return nil
}

// sweep removes the files that the list no longer names. One that stays is found again at the next start.
func (w *walFiles) sweep() {
	w.mu.Lock()
	names := w.unlisted
	w.unlisted = nil
	w.mu.Unlock()
	for _, name := range names {
		_ = w.dir.Remove(name)
	}
}
