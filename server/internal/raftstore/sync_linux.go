package raftstore

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// syncData skips the modification time, which spares an overwrite a journal commit.
func syncData(f *os.File) error {
	for {
		switch err := unix.Fdatasync(int(f.Fd())); {
		case err == nil:
			return nil
		case !errors.Is(err, unix.EINTR):
			return &os.PathError{Op: "sync", Path: f.Name(), Err: err}
		}
	}
}
