package raftstore

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"example.com/muster/internal/datadir"
)

var errMissing = errors.New("it is missing")

// DamageError reports raft data that cannot be trusted.
type DamageError struct {
	File    string
	RaftDir string
	Cause   error
}

func (e *DamageError) Error() string {
	return fmt.Sprintf("the raft data in %s is damaged: %v. If the other servers have a leader, move %s away and start again: this server rejoins as a new one and copies their data. Otherwise keep that folder, and restore from a backup or run `agent recover` on another server",
		e.File, e.Cause, e.RaftDir)
}

func (e *DamageError) Unwrap() error { return e.Cause }

func damaged(dir *datadir.Dir, name string, cause error) error {
	return &DamageError{File: dir.Join(name), RaftDir: dir.Join(datadir.RaftDir), Cause: cause}
}

// cannotOpen tells a lost file from one that is merely out of reach, whose data must not be discarded.
func cannotOpen(dir *datadir.Dir, name string, err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return damaged(dir, name, errMissing)
	case errors.Is(err, datadir.ErrNotFile), errors.Is(err, syscall.EISDIR), errors.Is(err, syscall.ENOTDIR):
		return damaged(dir, name, datadir.ErrNotFile)
	case errors.Is(err, syscall.EIO):
		return damaged(dir, name, err)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("cannot open the raft data: %w; run as the user who owns %s, or give this user all of it", err, dir.Path())
	}
	return fmt.Errorf("cannot open the raft data: %w", err)
}
