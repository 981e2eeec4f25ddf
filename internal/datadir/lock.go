package datadir

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"example.com/muster/internal/disk"
)

// lockFile is never deleted: two agents could then lock two different files.
const lockFile = "lock"

var errLocked = errors.New("locked")

// InUseError reports that another agent holds the directory's lock.
type InUseError struct {
	Path string
	PID  int // 0 if the holder could not record it
}

func (e *InUseError) Error() string {
	holder := "another agent"
	if e.PID != 0 {
		holder += fmt.Sprintf(" (pid %d)", e.PID)
	}
	return fmt.Sprintf("the data directory %s is in use by %s: stop that agent, or give each agent its own data_dir", e.Path, holder)
}

func acquireLock(dir string) (*os.File, error) {
	clearWay(disk.OS{}, dir, lockFile)
	f, err := os.OpenFile(filepath.Join(dir, lockFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("cannot write to the data directory: %w; give this user the directory, or set another data_dir", err)
	}
	if err := tryLock(f); err != nil {
		defer f.Close()
		if !errors.Is(err, errLocked) {
			return nil, fmt.Errorf("cannot lock %s: %w; put data_dir on a file system that supports locks", f.Name(), err)
		}
		text, _ := io.ReadAll(io.LimitReader(f, 32))
		pid, _ := strconv.Atoi(strings.TrimSpace(string(text)))
		return nil, &InUseError{Path: dir, PID: pid}
	}
	// The pid only improves a message, so a full disk must not stop the start.
	_ = f.Truncate(0)
	_, _ = fmt.Fprintln(f, os.Getpid())
	return f, nil
}

func releaseLock(f *os.File) error {
	_ = f.Truncate(0)
	return errors.Join(unlock(f), f.Close())
}
