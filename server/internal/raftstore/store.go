// Package raftstore keeps what a server must not lose, in the data directory's
// raft folder:
//
//	server.json   the raft ID, the log's backend, and the formation state
//	term          raft's term and vote
//	wal/          the log, on Unix
//	log.db        the log, on Windows
//	snapshots/
//	progress      what was committed a moment ago, in a file that knows whether it is a copy
//	stopped-at    the end of the log, while the server is cleanly stopped
//
// The files are made together and are only meaningful together, so the loss of
// one is reported and never papered over.
package raftstore

import (
	"cmp"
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

// Limits are sizes in bytes. Zero takes the default.
type Limits struct {
	// Segment is when a file of the log is closed, and so the grain of compaction.
	Segment int
	// Log is how much log calls for a snapshot, and how much is kept behind one. Both grow with the snapshot.
	Log int64
	// Brief is the largest command that raft may hold in memory by the hundred.
	Brief int
	// TrustEmptied and SendUnchecked switch a guard off, to show that the simulation notices.
	TrustEmptied, SendUnchecked bool
}

// Store holds the arguments of raft.NewRaft and formation.NewRunner.
type Store struct {
	// ID is random, and made with the raft data.
	ID        raft.ServerID
	Log       *Log
	Stable    raft.StableStore
	Snapshots *Snapshots
	Formation formation.Store

	dir    *datadir.Dir
	limits Limits

	mu       sync.Mutex
	progress progress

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

// openFlag is the flag for opening an existing file.
func (a access) openFlag() int {
	if a == readOnly {
		return os.O_RDONLY
	}
	return os.O_RDWR
}

type closableLog interface {
	raft.LogStore
	io.Closer
	// ending says what opening found at the end of the log.
	ending() ending
}

// Open opens the raft data in dir, creating it on the first start. For a Dir
// in memory, everything is in memory. Damage is reported as a *DamageError.
func Open(dir *datadir.Dir, limits Limits, logger hclog.Logger) (*Store, error) {
	if err := finishRenewal(dir, limits, logger); err != nil {
		return nil, err
	}
	return open(dir, readWrite, limits, logger)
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

func open(dir *datadir.Dir, mode access, limits Limits, logger hclog.Logger) (*Store, error) {
	self, err := loadIdentity(dir)
	if errors.Is(err, fs.ErrNotExist) && mode == readWrite {
		mode = create
		self = &identityFile{dir: dir, identity: identity{LogBackend: logBackend}}
		self.ID, err = uuid.GenerateUUID()
	}
	if err != nil {
		return nil, err
	}
	limits.Segment, limits.Log, limits.Brief = cmp.Or(limits.Segment, 16<<20), cmp.Or(limits.Log, 64<<20), cmp.Or(limits.Brief, 16<<10)
	s := &Store{ID: raft.ServerID(self.ID), Formation: self, dir: dir, limits: limits, Snapshots: &Snapshots{dir: dir, unchecked: limits.SendUnchecked}}
	if dir.Path() == "" {
		memory := raft.NewInmemStore()
		s.Stable, s.Snapshots.memory = memory, raft.NewInmemSnapshotStore()
		s.Log, err = newLog(memory, s.Snapshots, limits.Brief)
	} else {
		err = s.openFiles(mode, logger)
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

func (s *Store) openFiles(mode access, logger hclog.Logger) error {
	stable, err := openStable(s.dir, mode)
	if err != nil {
		return err
	}
	s.Stable, s.closers = stable, append(s.closers, stable)

	log, err := openLog(s.dir, mode, s.limits.Segment, logger)
	if err != nil {
		return err
	}
	s.closers = append(s.closers, log)
	if s.Log, err = newLog(log, s.Snapshots, s.limits.Brief); err != nil {
		return err
	}
	if err := s.Snapshots.load(s.Log); err != nil {
		return err
	}
	if err := cmp.Or(s.checkBootstrap(), s.loadProgress(log.ending()), checkEnd(s.dir, s.End())); err != nil || mode == readOnly {
		return err
	}
	if err := s.settle(); err != nil {
		return fmt.Errorf("cannot prepare the raft data: %w", err)
	}
	s.closers = slices.Insert(s.closers, 0, io.Closer(endMark{s.dir, s.Log}))
	return nil
}

// settle finishes what a killed process may have left half done.
func (s *Store) settle() error {
	// Names that it never synced are about to be relied on.
	for _, folder := range []string{datadir.RaftDir + "/wal", snapshotsName, datadir.RaftDir, "."} {
		if err := s.dir.FS().SyncDir(s.dir.Join(folder)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	// The mark must go before the log can change.
	if err := s.dir.Remove(endMarkName); err != nil {
		return err
	}
	s.Snapshots.reap(true)
	// Raft empties the log after installing a snapshot. What is left otherwise may never have been committed.
	if s.Continuous() {
		return nil
	}
	// That takes the evidence of a doubt along.
	if s.Doubt() != "" {
		if err := s.Checkpoint(s.Committed()); err != nil {
			return err
		}
	}
	return s.Log.DeleteRange(s.Log.bounds())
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
