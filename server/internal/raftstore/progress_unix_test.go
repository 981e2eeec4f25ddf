//go:build unix

package raftstore

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/datadir"
)

// crashed leaves a founder whose last checkpoint was at entry 5, and whose last write is entry 11.
func crashed(t *testing.T) (path, segment string, last *raft.Log) {
	path, _ = founded(t)
	s, stop := openAt(t, path)
	last = &raft.Log{Index: 11, Term: 1, Data: bytes.Repeat([]byte("last"), 600)}
	must(t, errors.Join(s.Checkpoint(Position{1, 5}), s.Log.StoreLog(last)))
	segment = s.dir.Join(lastLogFile(s.dir))
	stop()
	must(t, os.Remove(filepath.Join(path, endMarkName)))
	return path, segment, last
}

func TestDataThatMayHaveGoneBackIsInDoubt(t *testing.T) {
	for name, c := range map[string]struct {
		harm  func(path, segment string, last *raft.Log) string
		doubt bool
	}{
		"a crash": {func(path, _ string, _ *raft.Log) string { return path }, false},
		"a torn write": {func(path, segment string, last *raft.Log) string {
			data, _ := os.ReadFile(segment)
			at := (bytes.Index(data, last.Data)/sectorSize + 1) * sectorSize
			clear(data[at : at+sectorSize])
			must(t, os.WriteFile(segment, data, 0o600))
			return path
		}, false},
		"a flipped bit in the last write": {func(path, segment string, last *raft.Log) string {
			spoil(t, segment, last, 7)
			return path
		}, true},
		"a copy": {func(path, _ string, _ *raft.Log) string {
			copied := filepath.Join(t.TempDir(), "copy")
			must(t, os.CopyFS(copied, os.DirFS(path)))
			return copied
		}, true},
	} {
		path := c.harm(crashed(t))
		// The doubt outlasts a checkpoint, and a restart.
		for range 2 {
			s, stop := openAt(t, path)
			if (s.Doubt() != "") != c.doubt {
				t.Errorf("%s: the doubt is %q", name, s.Doubt())
			}
			must(t, s.Checkpoint(s.Committed()))
			stop()
		}
	}
}

func TestALogThatHasLostItsOnlyEntryGoesOn(t *testing.T) {
	for _, snapshot := range []uint64{10, 11, 20} {
		path, segment, last := crashed(t)
		s, stop := openAt(t, path)
		snapshotAt(t, s, 10)
		must(t, s.Log.DeleteRange(1, 10))
		stop()
		must(t, os.Remove(filepath.Join(path, endMarkName)))
		spoil(t, segment, last, 7)
		s, stop = openAt(t, path)
		snapshotAt(t, s, snapshot)
		must(t, s.Log.StoreLogs(entries(snapshot+1, 2, 1)))
		stop()
		if s, _ = openAt(t, path); s.End().Index != snapshot+2 {
			t.Errorf("after a snapshot at %d, the log ends at %v", snapshot, s.End())
		}
	}
}

func TestALogMustReachItsCheckpoint(t *testing.T) {
	path, segment, _ := crashed(t)
	must(t, os.Truncate(segment, 0))
	if damage, ok := errors.AsType[*DamageError](openError(t, path)); !ok || damage.File != segment {
		t.Errorf("opening: %v", damage)
	}
}

// The checkpoint lags, so it cannot speak for the entries that the last file held.
func TestAnEmptiedLogFileIsNotTakenForANewOne(t *testing.T) {
	empty := func(s *Store) error { return os.Truncate(s.dir.Join(lastLogFile(s.dir)), 0) }
	for name, c := range map[string]struct {
		format int
		then   func(s *Store) error
		doubt  bool
	}{
		"new":                     {2, func(*Store) error { return nil }, false},
		"new, from release 0.1.0": {1, empty, false},
		"emptied":                 {2, func(s *Store) error { return errors.Join(s.Log.StoreLogs(entries(11, 2, 1)), empty(s)) }, true},
		"emptied, with a snapshot beyond the rest of the log": {2, func(s *Store) error {
			must(t, errors.Join(s.Log.StoreLogs(entries(11, 2, 1)), s.Log.DeleteRange(12, 12), s.Log.StoreLogs(entries(12, 4, 1))))
			snapshotAt(t, s, 13)
			return empty(s)
		}, true},
	} {
		path, _ := founded(t)
		s, stop := openAt(t, path)
		snapshotAt(t, s, 10)
		must(t, errors.Join(s.dir.RaiseVersion(c.format), s.Checkpoint(Position{1, 10}), s.Log.DeleteRange(1, 10)))
		must(t, c.then(s))
		// Neither a second crash nor the end of an upgrade changes the answer.
		for start := range 2 {
			stop()
			must(t, os.RemoveAll(filepath.Join(path, endMarkName)))
			if s, stop = openAt(t, path); (s.Doubt() != "") != c.doubt {
				t.Errorf("%s: at start %d the doubt is %q", name, start, s.Doubt())
			}
			must(t, s.dir.RaiseVersion(datadir.Version))
		}
	}
}

func TestAVoteThatACrashCutShortGoesToNobody(t *testing.T) {
	s, _ := openAt(t, t.TempDir())
	must(t, errors.Join(s.Stable.SetUint64([]byte(voteTermKey), 2), s.Stable.Set([]byte(voteKey), []byte("old")), s.Stable.SetUint64([]byte(voteTermKey), 3)))
	if vote, _ := s.Stable.Get([]byte(voteKey)); vote != nil {
		t.Errorf("term 3's vote is for %q", vote)
	}
}

func TestARenewalKeepsTheClusterAndTwoOldFolders(t *testing.T) {
	path, id := founded(t)
	for i := range 4 {
		dir, err := datadir.Open(path)
		must(t, err)
		must(t, errors.Join(Renew(dir, Renewal{ClusterID: "cluster", At: time.Unix(int64(i), 0)}), dir.Close()))
		s, stop := openAt(t, path)
		state, _ := s.Formation.Load()
		kept, _ := filepath.Glob(filepath.Join(path, asidePrefix+"*", "server.json"))
		if s.ID == id || state.ClusterID != "cluster" || state.Plan != nil || s.End().Index != 0 || len(kept) != min(i+1, asideKept) {
			t.Errorf("renewal %d: %+v at %v, keeping %q", i, state, s.End(), kept)
		}
		id = s.ID
		stop()
	}
}
