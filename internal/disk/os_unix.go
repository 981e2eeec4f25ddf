//go:build unix

package disk

import (
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// Rename replaces to.
func (OS) Rename(from, to string) error { return os.Rename(from, to) }

// SyncDir makes a folder's names durable.
func (OS) SyncDir(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	// Some shared-folder file systems cannot sync a directory.
	if err := f.Sync(); err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}

// Space leaves out what is reserved for root.
func (OS) Space(path string) (Space, error) {
	var st unix.Statfs_t
	if err := unix.Statfs(path, &st); err != nil {
		return Space{}, &os.PathError{Op: "statfs", Path: path, Err: err}
	}
	block := uint64(st.Bsize)
	return Space{Free: int64(st.Bavail * block), Total: int64(st.Blocks * block)}, nil
}

// IsFull reports whether a write failed for want of room.
func IsFull(err error) bool {
	return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) || errors.Is(err, unix.EFBIG)
}

// IsBroken reports whether the device itself failed.
func IsBroken(err error) bool { return errors.Is(err, unix.EIO) || errors.Is(err, unix.EROFS) }

func whenFree(op func() error) error { return op() }

func (f osFile) inode() string {
	var st unix.Stat_t
	if unix.Fstat(int(f.Fd()), &st) != nil {
		return ""
	}
	return strconv.FormatUint(st.Ino, 10)
}
