package datadir

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	tempPrefix = ".muster-tmp-"
	// leftoverDepth bounds the clean-up, in case data_dir holds a large foreign tree.
	leftoverDepth = 3
)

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
	if info, err := os.Stat(d.Join(name)); err == nil && !info.Mode().IsRegular() {
		return nil, &fs.PathError{Op: "read", Path: d.Join(name), Err: ErrNotFile}
	}
	err = whenFree(func() error {
		data, err = os.ReadFile(d.Join(name))
		return err
	})
	return data, err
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
	clearWay(d.path, name)
	return writeAtomic(d.Join(name), data)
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
	path := d.Join(name)
	switch err := whenFree(func() error { return os.Remove(path) }); {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	}
	return syncDir(filepath.Dir(path))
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
	entries, err := os.ReadDir(d.Join(subdir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, e := range entries {
		if !e.IsDir() && !strings.HasPrefix(e.Name(), tempPrefix) {
			names = append(names, e.Name())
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

func writeAtomic(path string, data []byte) error {
	dir := filepath.Dir(path)
	if err := mkdirSynced(dir); err != nil {
		return err
	}
	f, err := os.CreateTemp(dir, tempPrefix)
	if err != nil {
		return writeError(path, err)
	}
	if _, err = f.Write(data); err == nil {
		err = f.Sync()
	}
	if closeErr := f.Close(); err == nil {
		err = closeErr
	}
	if err == nil {
		err = replaceFile(f.Name(), path)
	}
	if err != nil {
		_ = os.Remove(f.Name())
		return writeError(path, err)
	}
	return syncDir(dir)
}

// writeError names the file that was wanted instead of the temporary one.
func writeError(path string, err error) error {
	if cause := errors.Unwrap(err); cause != nil {
		err = cause
	}
	return &fs.PathError{Op: "write", Path: path, Err: err}
}

// mkdirSynced is os.MkdirAll that also makes each new entry durable.
func mkdirSynced(dir string) error {
	parent := filepath.Dir(dir)
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || parent == dir {
		return err
	}
	if err := mkdirSynced(parent); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncDir(parent)
}

// removeLeftovers deletes the temporary files of writes that a crash cut short.
func removeLeftovers(dir string, depth int) {
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		switch {
		case e.IsDir() && depth > 1:
			removeLeftovers(filepath.Join(dir, e.Name()), depth-1)
		case strings.HasPrefix(e.Name(), tempPrefix):
			_ = os.Remove(filepath.Join(dir, e.Name()))
		}
	}
}
