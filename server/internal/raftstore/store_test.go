package raftstore

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"example.com/muster/internal/datadir"
	"example.com/muster/server/formation"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// openAt opens a store, and returns a function that closes it with its directory.
func openAt(t testing.TB, path string) (*Store, func()) {
	t.Helper()
	dir, err := datadir.Open(path)
	must(t, err)
	s, err := Open(dir, Limits{}, hclog.NewNullLogger())
	must(t, err)
	stop := func() { must(t, errors.Join(s.Close(), dir.Close())) }
	t.Cleanup(stop)
	return s, stop
}

func openError(t *testing.T, path string) error {
	t.Helper()
	dir, err := datadir.Open(path)
	must(t, err)
	defer dir.Close()
	s, err := Open(dir, Limits{}, hclog.NewNullLogger())
	if err == nil {
		must(t, s.Close())
	}
	return err
}

// entries makes a run of commands whose content follows from their index and term.
func entries(from, count, term uint64) []*raft.Log {
	var logs []*raft.Log
	for i := from; i < from+count; i++ {
		logs = append(logs, &raft.Log{Index: i, Term: term, Data: bytes.Repeat(fmt.Appendf(nil, "<%d/%d>", i, term), int(1+i%40))})
	}
	return logs
}

func threeFounders(s *Store) formation.Plan {
	self := formation.ServerID(s.ID)
	return formation.Plan{ID: "cluster", Proposer: self, Expect: 3, Members: []formation.Member{{ID: self}, {ID: "x"}, {ID: "y"}}}
}

// founded leaves a stopped founder with ten entries at a new path.
func founded(t *testing.T) (path string, id raft.ServerID) {
	path = t.TempDir()
	s, stop := openAt(t, path)
	defer stop()
	plan := threeFounders(s)
	must(t, s.Formation.Save(formation.State{Plan: &plan, ClusterID: plan.ID}))
	must(t, s.Bootstrap(Voters(plan)))
	must(t, s.Log.StoreLogs(entries(2, 9, 1)))
	return path, s.ID
}

func snapshotAt(t *testing.T, s *Store, index uint64) string {
	_, transport := raft.NewInmemTransport("")
	sink, err := s.Snapshots.Create(1, index, 1, raft.Configuration{}, 1, transport)
	must(t, err)
	_, err = sink.Write([]byte("state"))
	must(t, errors.Join(err, sink.Close()))
	return sink.ID()
}

// A follower stores what it is sent under a checksum of its own, so it must never get the whole of a bad snapshot.
func TestRotAfterASnapshotIsOpenedIsNotPassedOn(t *testing.T) {
	path, _ := founded(t)
	s, _ := openAt(t, path)
	id := snapshotAt(t, s, 5)
	meta, state, err := s.Snapshots.Open(id)
	must(t, err)
	defer state.Close()
	must(t, os.WriteFile(s.dir.Join(snapshotsName+"/"+id+stateName), []byte("stale"), 0o600))
	sent, err := io.Copy(io.Discard, state)
	if _, rotted := errors.AsType[*DamageError](err); !rotted || sent >= meta.Size {
		t.Errorf("%d of %d bytes were read, and then: %v", sent, meta.Size, err)
	}
}

func TestRestartKeepsEverything(t *testing.T) {
	path, id := founded(t)
	s, _ := openAt(t, path)
	must(t, s.Bootstrap(Voters(threeFounders(s))))
	state, err := s.Formation.Load()
	must(t, err)
	last, _ := s.Log.LastIndex()
	term, _ := s.Stable.GetUint64([]byte(termKey))
	if s.ID != id || state.ClusterID != "cluster" || last != 10 || term != 1 {
		t.Errorf("id %s, state %+v, last index %d, term %d", s.ID, state, last, term)
	}
}

func TestWipedServerIsANewServer(t *testing.T) {
	path, id := founded(t)
	must(t, os.RemoveAll(filepath.Join(path, "raft")))
	s, _ := openAt(t, path)
	if state, _ := s.Formation.Load(); s.ID == id || state.ClusterID != "" {
		t.Errorf("id %s, state %+v", s.ID, state)
	}
}

func TestBootstrapSurvivesACrashBetweenItsWrites(t *testing.T) {
	memory, err := Open(datadir.Memory(), Limits{}, hclog.NewNullLogger())
	must(t, err)
	disk, _ := openAt(t, t.TempDir())
	for _, s := range []*Store{memory, disk} {
		must(t, s.Stable.SetUint64([]byte(termKey), 1))
		want := Voters(threeFounders(s))
		must(t, s.Bootstrap(want))
		_, transport := raft.NewInmemTransport("")
		got, err := raft.GetConfiguration(s.offlineConfig(), &raft.MockFSM{}, s.Log, s.Stable, s.Snapshots, transport)
		must(t, err)
		if diff := cmp.Diff(want, got.Servers); diff != "" {
			t.Error(diff)
		}
	}
}

func TestCrashInTheFirstStartBlocksNothing(t *testing.T) {
	path := t.TempDir()
	_, stop := openAt(t, path)
	stop()
	for _, unwritten := range [][]string{{"server.json"}, {"server.json", "wal/segments.json"}} {
		for _, name := range unwritten {
			must(t, os.RemoveAll(filepath.Join(path, "raft", name)))
		}
		must(t, openError(t, path))
		must(t, openError(t, path))
	}
}

func TestDamageNamesTheFileAndTheRemedy(t *testing.T) {
	logFile := map[string]string{"wal": "wal/segments.json", "bolt": "log.db"}[logBackend]
	harms := map[string]func(string) error{
		"missing": os.Remove,
		"empty":   func(p string) error { return os.Truncate(p, 0) },
		"garbage": func(p string) error { return os.WriteFile(p, bytes.Repeat([]byte("junk"), 2048), 0o600) },
	}
	for _, name := range []string{"server.json", "term", logFile} {
		for harm, do := range harms {
			path, _ := founded(t)
			file := filepath.Join(path, "raft", name)
			must(t, do(file))
			for range 2 { // the first try must not hide it
				var damage *DamageError
				if err := openError(t, path); !errors.As(err, &damage) || damage.File != file || !strings.Contains(err.Error(), "move ") {
					t.Errorf("%s %s: %v", name, harm, err)
				}
			}
		}
	}
}

func TestTermSurvivesATornSlot(t *testing.T) {
	for slot := range int64(2) {
		path, _ := founded(t)
		f, err := os.OpenFile(filepath.Join(path, "raft", "term"), os.O_WRONLY, 0)
		must(t, err)
		_, err = f.WriteAt([]byte("torn"), slot*slotSize+20)
		must(t, errors.Join(err, f.Close()))
		s, _ := openAt(t, path)
		if term, err := s.Stable.GetUint64([]byte(termKey)); term != 1 {
			t.Errorf("slot %d: term %d, %v", slot, term, err)
		}
	}
}

func TestOtherSystemsLogIsRefused(t *testing.T) {
	path, _ := founded(t)
	text, _ := encodeRecord(identity{ID: "a", LogBackend: map[string]string{"wal": "bolt", "bolt": "wal"}[logBackend]})
	must(t, os.WriteFile(filepath.Join(path, identityName), text, 0o600))
	if err := openError(t, path); err == nil || !strings.Contains(err.Error(), "the system that wrote it") {
		t.Error(err)
	}
}

func TestDamagedSnapshotMattersOnlyIfItIsNeeded(t *testing.T) {
	path, _ := founded(t)
	s, stop := openAt(t, path)
	snapshotAt(t, s, 4)
	newest := filepath.Join(path, snapshotsName, snapshotAt(t, s, 8))
	must(t, s.Log.DeleteRange(1, 4))
	stop()
	unfinished := filepath.Join(path, snapshotsName, "1-9-1.tmp")
	must(t, os.Mkdir(unfinished, 0o700))
	must(t, os.WriteFile(filepath.Join(newest, "state.bin"), []byte("stale"), 0o600))

	s, stop = openAt(t, path)
	if _, err := os.Stat(unfinished); err == nil {
		t.Error("an unfinished snapshot was kept")
	}
	must(t, s.Log.DeleteRange(5, 6))
	stop()
	var damage *DamageError
	if err := openError(t, path); !errors.As(err, &damage) || damage.File != newest {
		t.Error(err)
	}
}

func TestLogMayJumpOnlyToASnapshot(t *testing.T) {
	path, _ := founded(t)
	s, _ := openAt(t, path)
	if err := s.Log.StoreLogs(entries(101, 1, 1)); err == nil {
		t.Fatal("a gap was accepted")
	}
	snapshotAt(t, s, 100)
	must(t, s.Log.StoreLogs(entries(101, 1, 1)))
	if first, _ := s.Log.FirstIndex(); first != 101 {
		t.Errorf("first index %d", first)
	}
}

func contents(t *testing.T, root string) map[string]string {
	files := map[string]string{}
	must(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		data, _ := os.ReadFile(path)
		files[path] = string(data)
		return err
	}))
	return files
}

func TestRecover(t *testing.T) {
	path, id := founded(t)
	before := contents(t, path)
	plan, err := PlanRecovery(path)
	must(t, err)
	if plan.ServerID != id || plan.ClusterID != "cluster" || plan.LastIndex != 10 || len(plan.Voters) != 3 {
		t.Errorf("%+v", plan)
	}
	if !cmp.Equal(before, contents(t, path)) {
		t.Error("PlanRecovery changed the directory")
	}

	for range 2 {
		must(t, Recover(path, &raft.MockFSM{}))
	}
	if plan, err = PlanRecovery(path); err != nil || len(plan.Voters) != 1 || plan.ClusterID != "cluster" {
		t.Errorf("afterwards: %+v, %v", plan, err)
	}
	s, _ := openAt(t, path)
	fsm := &raft.MockFSM{}
	conf := s.offlineConfig()
	conf.HeartbeatTimeout /= 20
	conf.LeaderLeaseTimeout /= 20
	_, transport := raft.NewInmemTransport("")
	r, err := raft.NewRaft(conf, fsm, s.Log, s.Stable, s.Snapshots, transport)
	must(t, err)
	defer func() { must(t, r.Shutdown().Error()) }()
	<-r.LeaderCh()
	must(t, r.Apply([]byte("new"), 0).Error())
	if logs := fsm.Logs(); len(logs) != 10 || !bytes.Equal(logs[0], entries(2, 1, 1)[0].Data) {
		t.Errorf("the state machine has %q", logs)
	}
}

func TestRecoverRefuses(t *testing.T) {
	empty, unformed := t.TempDir(), t.TempDir()
	_, stop := openAt(t, unformed)
	var inUse *datadir.InUseError
	if err := Recover(unformed, &raft.MockFSM{}); !errors.As(err, &inUse) {
		t.Errorf("in use: %v", err)
	}
	stop()
	for _, path := range []string{empty, filepath.Join(empty, "absent"), unformed} {
		if _, err := PlanRecovery(path); !errors.Is(err, ErrNoData) {
			t.Errorf("%s: %v", path, err)
		}
	}
	if left, _ := os.ReadDir(empty); len(left) != 0 {
		t.Errorf("left %v behind", left)
	}
}

func BenchmarkAppend(b *testing.B) {
	for _, batch := range []uint64{1, 64} {
		b.Run(fmt.Sprint("batch=", batch), func(b *testing.B) {
			s, _ := openAt(b, b.TempDir())
			for next := uint64(1); b.Loop(); next += batch {
				must(b, s.Log.StoreLogs(entries(next, batch, 1)))
			}
		})
	}
}

func BenchmarkOpen(b *testing.B) {
	for _, count := range []uint64{0, 100_000} {
		b.Run(fmt.Sprint("entries=", count), func(b *testing.B) {
			path := b.TempDir()
			s, stop := openAt(b, path)
			must(b, s.Log.StoreLogs(entries(1, count, 1)))
			stop()
			b.ReportAllocs()
			for b.Loop() {
				_, stop := openAt(b, path)
				stop()
			}
		})
	}
}
