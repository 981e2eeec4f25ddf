package disk

import (
	"errors"
	"io/fs"
	"os"
	"sync"
	"time"
)

// Condition is what is wrong with a disk. A higher one outranks a lower.
type Condition uint8

// The conditions. The numbers travel on the wire: only append.
const (
	Sound Condition = iota
	Full
	Stalled
	Failing
)

const (
	// TickEvery is how often Watch.Tick must be called.
	TickEvery = 250 * time.Millisecond
	// StallTime is how long one operation may take.
	StallTime  = 2 * time.Second
	stallTicks = int(StallTime / TickEvery)
)

// Report is a disk's condition, with the error that shows it.
type Report struct {
	Condition Condition
	Err       error
}

var errStalled = errors.New("no answer for over " + StallTime.String())

type operation struct {
	name, path string
	ticks      int
}

// Watch is an FS that notices when it is full, stalled or failing.
//
// After a failed write or sync the kernel may forget the data and the error alike, so a retry would prove nothing.
// A Watch therefore refuses every later change; whoever wants to go on must read the files again through a new one.
type Watch struct {
	FS

	mu      sync.Mutex
	pending map[*operation]struct{}
	// wanted is the size of the largest write that has found no room.
	wanted                int64
	full, stalled, failed error
}

// NewWatch watches the operations that go through it.
func NewWatch(fsys FS) *Watch {
	return &Watch{FS: fsys, pending: map[*operation]struct{}{}}
}

// Report returns the worst condition.
func (w *Watch) Report() Report {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, r := range [...]Report{{Failing, w.failed}, {Stalled, w.stalled}, {Full, w.full}} {
		if r.Err != nil {
			return r
		}
	}
	return Report{}
}

// Stalled reports whether an operation has stalled, whatever else is wrong.
func (w *Watch) Stalled() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.stalled != nil
}

// Tick ages the operations under way. They are timed in ticks so that a pause of this process blames no disk.
func (w *Watch) Tick() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stalled = nil
	for op := range w.pending {
		if op.ticks++; op.ticks > stallTicks {
			w.stalled = &fs.PathError{Op: op.name, Path: op.path, Err: errStalled}
		}
	}
}

// Roomy says that a write has just succeeded with this much to spare. If the writes that failed would fit, the disk is no longer full.
func (w *Watch) Roomy(free int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if free >= w.wanted {
		w.full, w.wanted = nil, 0
	}
}

// Want says that a write which found no room was part of a file of this size, which has been removed again.
func (w *Watch) Want(size int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.wanted = max(w.wanted, size)
}

// Fail makes the Watch refuse every later change.
func (w *Watch) Fail(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.failed == nil {
		w.failed = err
	}
}

// Write watches a write or a sync of size bytes. It is exported for libraries that open their own files.
func (w *Watch) Write(name, path string, size int, do func() error) error {
	err := w.change(name, path, size, do)
	if err != nil && !IsFull(err) {
		w.Fail(err)
	}
	return err
}

// change watches an operation whose ordinary errors, such as a missing file, say nothing about the disk.
func (w *Watch) change(name, path string, size int, do func() error) error {
	if r := w.Report(); r.Condition == Failing {
		return r.Err
	}
	err := w.time(name, path, do)
	if IsBroken(err) {
		w.Fail(err)
	} else if IsFull(err) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.full, w.wanted = err, max(w.wanted, int64(size))
	}
	return err
}

func (w *Watch) time(name, path string, do func() error) error {
	op := &operation{name: name, path: path}
	w.mu.Lock()
	w.pending[op] = struct{}{}
	w.mu.Unlock()
	defer func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.pending, op)
	}()
	return do()
}

// Open opens a file whose operations are watched too.
func (w *Watch) Open(path string, flag int) (File, error) {
	var f File
	open := func() (err error) {
		f, err = w.FS.Open(path, flag)
		return err
	}
	var err error
	if flag&os.O_CREATE != 0 {
		err = w.change("create", path, 0, open)
	} else {
		err = w.time("open", path, open)
	}
	if err != nil {
		return nil, err
	}
	return watchedFile{f, w, path}, nil
}

// Mkdir makes a folder.
func (w *Watch) Mkdir(path string) error {
	return w.change("mkdir", path, 0, func() error { return w.FS.Mkdir(path) })
}

// Rename replaces to.
func (w *Watch) Rename(from, to string) error {
	return w.change("rename", to, 0, func() error { return w.FS.Rename(from, to) })
}

// Remove removes a file or an empty folder.
func (w *Watch) Remove(path string) error {
	return w.change("remove", path, 0, func() error { return w.FS.Remove(path) })
}

// SyncDir makes a folder's names durable.
func (w *Watch) SyncDir(path string) error {
	return w.change("sync", path, 0, func() error { return w.FS.SyncDir(path) })
}

type watchedFile struct {
	File
	watch *Watch
	path  string
}

func (f watchedFile) ReadAt(p []byte, at int64) (n int, err error) {
	err = f.watch.time("read", f.path, func() error {
		n, err = f.File.ReadAt(p, at)
		return err
	})
	return n, err
}

func (f watchedFile) WriteAt(p []byte, at int64) (n int, err error) {
	err = f.watch.Write("write", f.path, len(p), func() error {
		n, err = f.File.WriteAt(p, at)
		return err
	})
	return n, err
}

func (f watchedFile) Truncate(size int64) error {
	return f.watch.Write("truncate", f.path, 0, func() error { return f.File.Truncate(size) })
}

func (f watchedFile) Sync() error { return f.watch.Write("sync", f.path, 0, f.File.Sync) }
