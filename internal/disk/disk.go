// Package disk is the file system as an interface, so that it can be watched and simulated.
package disk

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// FS is what Muster asks of a file system. Nothing is durable until its file, and its folder, have been synced.
type FS interface {
	// Open takes the flags of os.OpenFile. New files and folders are private to their owner.
	Open(path string, flag int) (File, error)
	Mkdir(path string) error
	Stat(path string) (Entry, error)
	// ReadDir sorts by name.
	ReadDir(path string) ([]Entry, error)
	Rename(from, to string) error
	Remove(path string) error
	SyncDir(path string) error
	// Space describes the volume that holds path.
	Space(path string) (Space, error)
}

// File is an open file.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Truncate(size int64) error
	Size() (int64, error)
	// Sync makes the content and the size durable.
	Sync() error
	// Identity survives a rename and a restart, and differs in a copy. It is empty where the system has none.
	Identity() string
}

// Entry is a name in a folder.
type Entry struct {
	Name string
	Type fs.FileMode
}

// Space is the room on a volume, in bytes.
type Space struct{ Free, Total int64 }

// TempPrefix starts the name of a file that Replace has not finished.
const TempPrefix = ".muster-tmp-"

// ReadAll returns a file's content.
func ReadAll(f File) ([]byte, error) {
	size, err := f.Size()
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.NewSectionReader(f, 0, size))
}

// ReadFile returns the content of the file at path.
func ReadFile(fsys FS, path string) ([]byte, error) {
	f, err := fsys.Open(path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return ReadAll(f)
}

// Replace writes a file, creating its folders. When it returns nil the content is on disk; after a crash the
// file is either the old or the new. content is given the new file's Identity.
func Replace(fsys FS, path string, content func(identity string) []byte) error {
	dir := filepath.Dir(path)
	if err := MkdirAll(fsys, dir); err != nil {
		return err
	}
	temp := filepath.Join(dir, TempPrefix+rand.Text()[:10])
	f, err := fsys.Open(temp, os.O_RDWR|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return writeError(path, err)
	}
	if _, err = f.WriteAt(content(f.Identity()), 0); err == nil {
		err = f.Sync()
	}
	if closeErr := f.Close(); err == nil {
		err = closeErr
	}
	if err == nil {
		err = fsys.Rename(temp, path)
	}
	if err != nil {
		_ = fsys.Remove(temp)
		return writeError(path, err)
	}
	return fsys.SyncDir(dir)
}

// writeError names the file that was wanted instead of the temporary one.
func writeError(path string, err error) error {
	if cause := errors.Unwrap(err); cause != nil {
		err = cause
	}
	return &fs.PathError{Op: "write", Path: path, Err: err}
}

// MkdirAll makes a folder and its parents, each durably.
func MkdirAll(fsys FS, dir string) error {
	parent := filepath.Dir(dir)
	if _, err := fsys.Stat(dir); !errors.Is(err, fs.ErrNotExist) || parent == dir {
		return err
	}
	if err := MkdirAll(fsys, parent); err != nil {
		return err
	}
	if err := fsys.Mkdir(dir); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return fsys.SyncDir(parent)
}

// RemoveAll removes a folder with all that is in it. It follows no links.
func RemoveAll(fsys FS, dir string) error {
	if err := fsys.Remove(dir); err == nil || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	entries, err := fsys.ReadDir(dir)
	for _, e := range entries {
		remove := fsys.Remove
		if e.Type.IsDir() {
			remove = func(path string) error { return RemoveAll(fsys, path) }
		}
		err = errors.Join(err, remove(filepath.Join(dir, e.Name)))
	}
	if err != nil {
		return err
	}
	return fsys.Remove(dir)
}
