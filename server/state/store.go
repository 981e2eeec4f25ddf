// Package state is the replicated state: its tables, the commands that change them, and snapshots.
// It reads no clock and draws no random numbers, so every server computes the same thing.
//
// It is not meant for outside programs.
package state

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/codec"
	"example.com/muster/server/internal/db"
)

// domain is one subject's share of the schema.
type domain struct {
	tables   []db.AnyTable
	commands []anyCommand
}

func domains() []domain {
	return []domain{kvDomain(), catalogDomain(), aclDomain(), operatorDomain(), admissionDomain(), backupDomain(), writesDomain()}
}

// ErrLaterRelease is wrapped by the error for data that this release is too old to read.
var ErrLaterRelease = db.ErrLaterRelease

// Store is the state machine that raft drives.
type Store struct {
	db       *db.DB
	commands map[byte]anyCommand
}

var _ raft.BatchingFSM = (*Store)(nil)

// New returns an empty store.
func New() *Store {
	s := &Store{commands: map[byte]anyCommand{}}
	var tables []db.AnyTable
	for _, d := range domains() {
		tables = append(tables, d.tables...)
		for _, c := range d.commands {
			if s.commands[c.id()] != nil {
				panic(fmt.Sprintf("state: two commands have code %d", c.id()))
			}
			s.commands[c.id()] = c
		}
	}
	s.db = db.New(tables...)
	return s
}

// View returns the newest version of the state.
func (s *Store) View() *db.View { return s.db.View() }

// AwaitIndex waits until the state includes a raft index, and reports false if ctx ends first.
func (s *Store) AwaitIndex(ctx context.Context, index uint64) bool {
	for {
		published := s.db.Published()
		if s.View().Index() >= index {
			return true
		}
		select {
		case <-published:
		case <-ctx.Done():
			return false
		}
	}
}

// Apply applies one entry and returns its Outcome.
func (s *Store) Apply(entry *raft.Log) any { return s.ApplyBatch([]*raft.Log{entry})[0] }

// ApplyBatch applies entries, publishes them together and returns an Outcome for each command.
func (s *Store) ApplyBatch(entries []*raft.Log) []any {
	outcomes := make([]any, len(entries))
	tx := s.db.Begin()
	for i, entry := range entries {
		if entry.Type != raft.LogCommand || len(entry.Data) == 0 {
			continue
		}
		command := s.commands[entry.Data[0]]
		if command == nil {
			// Skipping it would leave this server's state silently different from the others'.
			panic(fmt.Sprintf("raft entry %d has command %d, which a later release wrote; upgrade this server", entry.Index, entry.Data[0]))
		}
		var out Outcome
		// The leader's copy of the time has a monotonic reading that the followers' copies lack.
		now := time.Unix(0, entry.AppendedAt.UnixNano()).UTC()
		_ = tx.Step(entry.Index, now, func() error {
			out = command.execute(tx, entry.Data[1:])
			return out.err
		})
		out.Checksum = tx.Checksum()
		outcomes[i] = out
	}
	tx.Commit()
	return outcomes
}

// Snapshot captures the present version without blocking later writes.
func (s *Store) Snapshot() (raft.FSMSnapshot, error) { return snapshot{s.View()}, nil }

// Restore replaces the state with a snapshot. A damaged one changes nothing.
func (s *Store) Restore(r io.ReadCloser) error {
	defer r.Close()
	_, _, err := s.Stage(r)
	if err == nil {
		s.Reveal()
	}
	return err
}

// Stage loads a snapshot and returns its index and checksum. Readers see the old state until Reveal or the next entry.
// Like Reveal and Clear, it must not run beside another writer.
func (s *Store) Stage(r io.Reader) (index, checksum uint64, err error) {
	return s.db.Stage(r, func(staged db.Reader) error {
		if level := Level(staged); level > capability.Current {
			return fmt.Errorf("the snapshot %w (capability %d); use that release, or a later one", ErrLaterRelease, level)
		}
		return nil
	})
}

// Reveal shows readers the staged snapshot, if there is one.
func (s *Store) Reveal() { s.db.Reveal() }

// Clear empties the state.
func (s *Store) Clear() { s.db.Clear() }

// Knows reports whether this release can apply an entry.
func (s *Store) Knows(entry *raft.Log) bool {
	if entry.Type != raft.LogCommand || len(entry.Data) == 0 {
		return true
	}
	var level capability.Level
	if entry.Data[0] == levelRaise.code && codec.Decode(entry.Data[1:], &level) == nil {
		return level <= capability.Current
	}
	return s.commands[entry.Data[0]] != nil
}

type snapshot struct{ view *db.View }

func (s snapshot) Persist(sink raft.SnapshotSink) error {
	if err := s.view.Dump(sink); err != nil {
		_ = sink.Cancel()
		return err
	}
	return sink.Close()
}

func (snapshot) Release() {}
