package datadir

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"example.com/muster/internal/disk"
)

// leftoverDepth bounds the clean-up, in case data_dir holds a large foreign tree.
const leftoverDepth = 3

// ReadFile returns a file's content. For a missing file the error wraps fs.ErrNotExist.
func (d *Dir) ReadFile(name string) (data []byte, err error) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if err := d.check("read", name); err != nil {
		return nil, err
	}
	if d.memory != nil {
		data, ok := d.memory[name]
		if !ok {
			return nil, &fs.PathError{Op: "read", Path: name, Err: fs.ErrNotExist}
		}
		return bytes.Clone(data), nil
	}
	// Opening a pipe would block for ever.
	if e, err := d.fs.Stat(d.Join(name)); err == nil && !e.Type.IsRegular() {
		return nil, &fs.PathError{Op: "read", Path: d.Join(name), Err: ErrNotFile}
	}
	return disk.ReadFile(d.fs, d.Join(name))
}

// WriteFile replaces a file, creating its folders. When it returns nil the
// content is on disk; after a crash the file is either the old or the new.
func (d *Dir) WriteFile(name string, data []byte) error {
	defer d.lockForWrite()()
	if err := d.check("write", name); err != nil {
		return err
	}
	if d.memory != nil {
		d.memory[name] = bytes.Clone(data)
		return nil
	}
	return d.inTime("write", name, func() error {
		clearWay(d.fs, d.path, name)
		return disk.Replace(d.fs, d.Join(name), func(string) []byte { return data })
	})
}

// writeWait is how long a request may wait for the agent's own files.
const writeWait = 10 * time.Second

var errStalled = errors.New("the disk has not answered for " + writeWait.String() + "; check that volume")

// inTime gives up on a change that stalls. It may yet happen, so later ones are refused until it has.
// A Dir from On waits, since its user has a watch of its own.
func (d *Dir) inTime(op, name string, change func() error) error {
	if d.lock == nil {
		return change()
	}
	stalled := &fs.PathError{Op: op, Path: d.Join(name), Err: errStalled}
	if d.overdue.Load() > 0 {
		return stalled
	}
	done := make(chan error, 1)
	go func() { done <- change() }()
	select {
	case err := <-done:
		return err
	case <-time.After(writeWait):
	}
	d.overdue.Add(1)
	go func() {
		<-done
		d.overdue.Add(-1)
	}()
	return stalled
}

// Remove deletes a file. A missing file is not an error.
func (d *Dir) Remove(name string) error {
	defer d.lockForWrite()()
	if err := d.check("remove", name); err != nil {
		return err
	}
	if d.memory != nil {
		delete(d.memory, name)
		return nil
	}
	return d.inTime("remove", name, func() error {
		switch err := d.fs.Remove(d.Join(name)); {
		case errors.Is(err, fs.ErrNotExist):
			return nil
		case err != nil:
			return err
		}
		return d.fs.SyncDir(filepath.Dir(d.Join(name)))
	})
}

// List returns the sorted base names of the files directly in subdir. A
// missing folder is empty.
func (d *Dir) List(subdir string) ([]string, error) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if err := d.check("list", subdir); err != nil {
		return nil, err
	}
	var names []string
	if d.memory != nil {
		prefix := strings.TrimPrefix(subdir+"/", "./")
		for name := range d.memory {
			if base, ok := strings.CutPrefix(name, prefix); ok && !strings.Contains(base, "/") {
				names = append(names, base)
			}
		}
		slices.Sort(names)
		return names, nil
	}
	entries, err := d.fs.ReadDir(d.Join(subdir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, e := range entries {
		if !e.Type.IsDir() && !strings.HasPrefix(e.Name, disk.TempPrefix) {
			names = append(names, e.Name)
		}
	}
	return names, nil
}

// Join returns the path of name on disk, for messages and for libraries that
// open their own files. For a Dir in memory it returns "".
func (d *Dir) Join(name string) string {
	if d.path == "" {
		return ""
	}
	return filepath.Join(d.path, filepath.FromSlash(name))
}

// lockForWrite lets writes to disk run side by side; only the map needs exclusion.
func (d *Dir) lockForWrite() (unlock func()) {
	if d.memory != nil {
		d.mu.Lock()
		return d.mu.Unlock
	}
	d.mu.RLock()
	return d.mu.RUnlock
}

func (d *Dir) check(op, name string) error {
	switch {
	case d.closed:
		return &fs.PathError{Op: op, Path: name, Err: fs.ErrClosed}
	case !fs.ValidPath(name) || strings.ContainsAny(name, `\:`) || !filepath.IsLocal(name):
		return &fs.PathError{Op: op, Path: name, Err: fs.ErrInvalid}
	}
	return nil
}

// removeLeftovers deletes the temporary files of writes that a crash cut short.
func removeLeftovers(dir string, depth int) {
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		switch {
		case e.IsDir() && depth > 1:
			removeLeftovers(filepath.Join(dir, e.Name()), depth-1)
		case strings.HasPrefix(e.Name(), disk.TempPrefix):
			_ = os.Remove(filepath.Join(dir, e.Name()))
		}
	}
}
