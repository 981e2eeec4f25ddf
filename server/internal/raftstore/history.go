package raftstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/hashicorp/raft"
)

// Position names a raft entry.
type Position struct{ Term, Index uint64 }

// Compare orders the ends of logs as an election does.
func (p Position) Compare(o Position) int {
	return cmp.Or(cmp.Compare(p.Term, o.Term), cmp.Compare(p.Index, o.Index))
}

// End returns the last entry that the log or a snapshot holds. It does not touch the disk.
func (s *Store) End() Position {
	snapshot, end, continuous := s.extent()
	if continuous && end.Index > snapshot.Index {
		return end
	}
	return snapshot
}

// extent gives the snapshot and the log as they were at one instant.
func (s *Store) extent() (snapshot, end Position, continuous bool) {
	for {
		snapshot = s.Snapshots.Newest()
		if end, continuous = s.Log.after(snapshot); snapshot == s.Snapshots.Newest() {
			return snapshot, end, continuous
		}
	}
}

// TermAt returns an entry's term, unless it has been compacted or is yet to come. It does not touch the disk.
func (s *Store) TermAt(index uint64) (uint64, bool) {
	if snapshot := s.Snapshots.Newest(); snapshot.Index == index {
		return snapshot.Term, true
	}
	return s.Log.termAt(index)
}

// Continuous reports whether the log is empty, or goes on from the newest snapshot.
func (s *Store) Continuous() bool {
	_, _, continuous := s.extent()
	return continuous
}

// Configuration is a set of servers, and the entry that made it.
type Configuration struct {
	raft.Configuration
	Index uint64
}

// Configuration returns the latest configuration, committed or not.
func (s *Store) Configuration() (Configuration, error) {
	snapshot := s.Snapshots.newestMeta()
	index := s.Log.lastConfiguration()
	if index <= snapshot.Index || !s.Continuous() {
		return Configuration{snapshot.Configuration, snapshot.ConfigurationIndex}, nil
	}
	var entry raft.Log
	if err := s.Log.GetLog(index, &entry); err != nil {
		return Configuration{}, fmt.Errorf("cannot read raft entry %d: %w", index, err)
	}
	return Configuration{raft.DecodeConfiguration(entry.Data), index}, nil
}

// Configured returns the index of the latest configuration. It does not touch the disk.
func (s *Store) Configured() uint64 {
	snapshot := s.Snapshots.newestMeta()
	if index := s.Log.lastConfiguration(); index > snapshot.Index {
		return index
	}
	return snapshot.ConfigurationIndex
}

// budget grows with the state, so that snapshots never cost more than the writes between them.
func (s *Store) budget() int64 { return max(s.limits.Log, s.Snapshots.newestMeta().Size) }

// SnapshotDue reports whether the log since the last snapshot has outgrown its budget.
func (s *Store) SnapshotDue() bool { return s.Log.bytesAfter(s.Snapshots.Newest().Index) > s.budget() }

// Trim drops the log from before the last snapshot, beyond what the budget keeps for followers that lag.
func (s *Store) Trim() error {
	snapshot := s.Snapshots.Newest().Index
	first, _ := s.Log.bounds()
	// The snapshot's own entry stays, to show that it was committed.
	if keep := s.Log.reach(snapshot, s.budget()); first != 0 && keep > first {
		return s.Log.DeleteRange(first, keep-1)
	}
	return nil
}

// Size returns the bytes of the log and of the newest snapshot.
func (s *Store) Size() (log, snapshot int64) {
	return s.Log.bytesAfter(0), s.Snapshots.newestMeta().Size
}

// Scrub reads back all that a restart would need, and returns a *DamageError for the first that has rotted.
func (s *Store) Scrub(ctx context.Context) error {
	if s.dir.Path() == "" {
		return nil
	}
	if _, err := loadIdentity(s.dir); errors.Is(err, fs.ErrNotExist) {
		return damaged(s.dir, identityName, errMissing)
	} else if err != nil {
		return err
	}
	if id := s.Snapshots.newestMeta().ID; id != "" {
		if err := s.Snapshots.verify(id); err != nil && id == s.Snapshots.newestMeta().ID {
			return err
		}
	}
	first, last := s.Log.bounds()
	for index := max(first, 1); index <= last && ctx.Err() == nil; index++ {
		if err := s.Log.backend.GetLog(index, new(raft.Log)); err != nil && !errors.Is(err, raft.ErrLogNotFound) {
			return err
		}
	}
	return nil
}
