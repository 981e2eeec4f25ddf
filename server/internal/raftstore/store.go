// Package raftstore keeps what a server must not lose, in the data directory's
// raft folder:
//
//	server.json   the raft ID, the log's backend, and the formation state
//	term          raft's term and vote
//	wal/          the log, on Unix
//	log.db        the log, on Windows
//	snapshots/
//	stopped-at    the end of the log, while the server is cleanly stopped
//
// The files are made together and are only meaningful together, so the loss of
// one is reported and never papered over.
package raftstore

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-uuid"
	"github.com/hashicorp/raft"

	"example.com/muster/internal/datadir"
	"example.com/muster/server/formation"
)

// logCacheSize covers one full AppendEntries batch.
const logCacheSize = 512

// Store holds the arguments of raft.NewRaft and formation.NewRunner.
type Store struct {
	// ID is random, and made with the raft data.
	ID        raft.ServerID
	Log       raft.LogStore
	Stable    raft.StableStore
	Snapshots raft.SnapshotStore
	Formation formation.Store

	closers   []io.Closer
	closeOnce sync.Once
}

// access says what opening may do to the directory.
type access int

const (
	readOnly access = iota
	readWrite
	create // the first start, or one after a crash cut the first short
)

type closableLog interface {
	raft.LogStore
	io.Closer
}

// Open opens the raft data in dir, creating it on the first start. For a Dir
// in memory, everything is in memory. Damage is reported as a *DamageError.
func Open(dir *datadir.Dir, logger hclog.Logger) (*Store, error) {
	return open(dir, readWrite, logger)
}

// Close releases the files. Shut raft down first. It leaves the Dir open.
func (s *Store) Close() (err error) {
	s.closeOnce.Do(func() {
		for _, c := range s.closers {
			err = errors.Join(err, c.Close())
		}
	})
	return err
}

func open(dir *datadir.Dir, mode access, logger hclog.Logger) (*Store, error) {
	self, err := loadIdentity(dir)
	if errors.Is(err, fs.ErrNotExist) && mode == readWrite {
		mode = create
		self = &identityFile{dir: dir, identity: identity{LogBackend: logBackend}}
		self.ID, err = uuid.GenerateUUID()
	}
	if err != nil {
		return nil, err
	}
	s := &Store{ID: raft.ServerID(self.ID), Formation: self}
	if dir.Path() == "" {
		memory := raft.NewInmemStore()
		s.Log, s.Stable, s.Snapshots = memory, memory, raft.NewInmemSnapshotStore()
	} else {
		err = s.openFiles(dir, mode, logger)
	}
	if err == nil && mode == create {
		err = s.finishCreating(self)
	}
	if err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Store) openFiles(dir *datadir.Dir, mode access, logger hclog.Logger) error {
	stable, err := openStable(dir, mode)
	if err != nil {
		return err
	}
	s.Stable, s.closers = stable, append(s.closers, stable)

	log, err := openLog(dir, mode, logger)
	if err != nil {
		return err
	}
	s.closers = append(s.closers, log)

	if s.Snapshots, err = openSnapshots(dir, mode, log, logger); err != nil {
		return err
	}
	if err := checkEnd(dir, mode, log); err != nil {
		return err
	}
	if mode != readOnly {
		s.closers = slices.Insert(s.closers, 0, io.Closer(endMark{dir, log}))
	}
	s.Log, err = raft.NewLogCache(logCacheSize, gaplessLog{log, s.Snapshots})
	return err
}

// finishCreating writes the identity last: with it on disk, the other files must exist.
func (s *Store) finishCreating(self *identityFile) error {
	used, err := raft.HasExistingState(s.Log, s.Stable, s.Snapshots)
	if err != nil {
		return err
	}
	if used {
		return damaged(self.dir, identityName, errMissing)
	}
	if err := self.Save(formation.State{}); err != nil {
		return fmt.Errorf("cannot create the raft data: %w", err)
	}
	return nil
}

// gaplessLog mends the one gap that raft can leave. It empties the log after
// installing a snapshot; if a crash or a full disk prevents that, its next
// entry does not follow the last one, and a WAL would refuse it for ever.
type gaplessLog struct {
	raft.LogStore
	snapshots raft.SnapshotStore
}

func (gaplessLog) IsMonotonic() bool { return true }

func (l gaplessLog) StoreLog(entry *raft.Log) error { return l.StoreLogs([]*raft.Log{entry}) }

func (l gaplessLog) StoreLogs(entries []*raft.Log) error {
	last, err := l.LastIndex()
	if err != nil || len(entries) == 0 {
		return err
	}
	if next := entries[0].Index; last != 0 && next > last+1 {
		snapshots, err := l.snapshots.List()
		if err != nil {
			return err
		}
		if len(snapshots) == 0 || snapshots[0].Index+1 < next {
			return fmt.Errorf("entry %d does not follow entry %d or a snapshot", next, last)
		}
		if err := l.DeleteRange(0, last); err != nil {
			return err
		}
	}
	return l.LogStore.StoreLogs(entries)
}

// openFlag is the flag for opening an existing file.
func (a access) openFlag() int {
	if a == readOnly {
		return os.O_RDONLY
	}
	return os.O_RDWR
}
