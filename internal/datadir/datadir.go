// Package datadir owns the agent's data directory: its lock, its format
// version, the node ID, and writes that a crash cannot tear.
package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"example.com/muster/internal/disk"
)

// Dir is an open, locked data directory. It is safe for concurrent use.
// Names are slash-separated and relative to the directory.
type Dir struct {
	path string
	fs   disk.FS
	// consul is the Consul client's directory that path is in, if it is in one.
	consul string
	// overdue counts the changes that have stalled and are still under way.
	overdue atomic.Int32

	mu     sync.RWMutex // held for reading during disk access, so Close waits for it
	closed bool
	lock   *os.File
	memory map[string][]byte // nil for a directory on disk
}

// Open creates the directory if need be, private to its owner, and locks it.
// The mode of an existing directory is left alone. If another agent holds the
// lock, the error is an *InUseError. Given a Consul client's directory, it opens
// a folder in it: see Home.
func Open(path string) (*Dir, error) {
	path, err := absolute(path)
	if err != nil {
		return nil, err
	}
	home := Home(path)
	if err := makeRoot(home); err != nil {
		return nil, fmt.Errorf("cannot create the data directory: %w; set data_dir to a directory that this user may write to", err)
	}
	d, versioned, err := open(home)
	if err != nil {
		return nil, err
	}
	removeLeftovers(home, leftoverDepth)
	if home != path {
		d.consul = path
		err = d.moveIn()
	}
	if err == nil && !versioned {
		err = d.writeVersion(firstVersion)
	}
	if err != nil {
		_ = d.Close()
		return nil, err
	}
	return d, nil
}

// OpenExisting locks a directory that an agent has used before, for offline
// tools. It creates and repairs nothing. If no agent has used the directory,
// the error wraps fs.ErrNotExist.
func OpenExisting(path string) (*Dir, error) {
	path, err := absolute(path)
	if err != nil {
		return nil, err
	}
	path = Home(path)
	if err := refuseConsul(path); err != nil {
		return nil, err
	}
	if _, err := os.Stat(filepath.Join(path, versionFile)); err != nil && !hasRaftData(path) {
		return nil, fmt.Errorf("%s is not an agent's data directory: %w", path, err)
	}
	d, _, err := open(path)
	return d, err
}

// Memory returns a Dir that keeps its files in memory.
func Memory() *Dir {
	return &Dir{memory: map[string][]byte{}}
}

// On returns the directory at path, as seen through fsys. It takes no lock, so it is for watching or simulating
// a directory that the caller holds.
func On(fsys disk.FS, path string) *Dir { return &Dir{path: path, fs: fsys} }

// FS returns the file system that holds the directory, or nil for one in memory.
func (d *Dir) FS() disk.FS { return d.fs }

// Path returns the absolute path of the directory, or "" for one in memory.
func (d *Dir) Path() string { return d.path }

// Close releases the lock. Later calls on d fail with fs.ErrClosed.
func (d *Dir) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return nil
	}
	d.closed = true
	if d.lock == nil {
		return nil
	}
	return releaseLock(d.lock)
}

func open(path string) (d *Dir, versioned bool, err error) {
	// Checked before locking, so that Consul's directory stays as it was.
	if err := refuseConsul(path); err != nil {
		return nil, false, err
	}
	lock, err := acquireLock(path)
	if err != nil {
		return nil, false, err
	}
	d = &Dir{path: path, fs: disk.OS{}, lock: lock}
	if versioned, err = d.checkVersion(); err != nil {
		_ = d.Close()
		return nil, false, err
	}
	return d, versioned, nil
}

func absolute(path string) (string, error) {
	if path == "" {
		return "", errors.New("no data directory is set: pass -data-dir, or set data_dir")
	}
	return filepath.Abs(path)
}

func makeRoot(path string) error {
	info, err := os.Stat(path)
	if err == nil {
		if !info.IsDir() {
			return fmt.Errorf("%s is a file", path)
		}
		return nil
	}
	// Parents stay passable: other programs' directories may come to live there.
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := mkdirPrivate(path); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	_ = disk.OS{}.SyncDir(filepath.Dir(path)) // the parent need not be readable
	return nil
}
