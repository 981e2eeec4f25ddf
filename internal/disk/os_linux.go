package disk

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Sync skips the modification time, which spares an overwrite a journal commit.
func (f osFile) Sync() error {
	for {
		switch err := unix.Fdatasync(int(f.Fd())); {
		case err == nil:
			return nil
		case !errors.Is(err, unix.EINTR):
			return &os.PathError{Op: "sync", Path: f.Name(), Err: err}
		}
	}
}

// Identity adds the time of birth where there is one, since the number of a deleted file is soon used again.
func (f osFile) Identity() string {
	var x unix.Statx_t
	if unix.Statx(int(f.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_INO|unix.STATX_BTIME, &x) == nil && x.Mask&unix.STATX_BTIME != 0 {
		return fmt.Sprintf("%d %d.%09d", x.Ino, x.Btime.Sec, x.Btime.Nsec)
	}
	return f.inode()
}
