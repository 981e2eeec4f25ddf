//go:build unix

package raftstore

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"golang.org/x/sys/unix"

	"example.com/muster/internal/datadir"
)

// testWAL is a WAL with tiny segments, beside the entries that it should hold.
type testWAL struct {
	closableLog
	t    *testing.T
	dir  *datadir.Dir
	want []*raft.Log
	next uint64
	term uint64
}

func newTestWAL(t *testing.T) *testWAL {
	dir, err := datadir.Open(t.TempDir())
	must(t, err)
	w := &testWAL{t: t, dir: dir, next: 1}
	must(t, w.open(create))
	t.Cleanup(func() { must(t, errors.Join(w.Close(), dir.Close())) })
	return w
}

func (w *testWAL) open(mode access) error {
	log, err := openLog(w.dir, mode, 4096, hclog.NewNullLogger())
	if err == nil {
		w.closableLog = log
	}
	return err
}

func (w *testWAL) restart() {
	must(w.t, w.Close())
	must(w.t, w.open(readWrite))
}

func (w *testWAL) add(count int) error {
	w.term++
	logs := entries(w.next, uint64(count), w.term)
	err := w.StoreLogs(logs)
	if err == nil {
		w.want, w.next = append(w.want, logs...), w.next+uint64(count)
	}
	return err
}

func (w *testWAL) verify() {
	w.t.Helper()
	var wantFirst, wantLast uint64
	if len(w.want) > 0 {
		wantFirst, wantLast = w.want[0].Index, w.next-1
	}
	first, _ := w.FirstIndex()
	last, _ := w.LastIndex()
	if first != wantFirst || last != wantLast {
		w.t.Fatalf("holds %d to %d, want %d to %d", first, last, wantFirst, wantLast)
	}
	for _, want := range w.want {
		var got raft.Log
		if err := w.GetLog(want.Index, &got); err != nil || got.Term != want.Term || !bytes.Equal(got.Data, want.Data) {
			w.t.Fatalf("entry %d: %+v, %v", want.Index, got, err)
		}
	}
	if err := w.GetLog(w.next, new(raft.Log)); !errors.Is(err, raft.ErrLogNotFound) {
		w.t.Fatalf("past the end: %v", err)
	}
}

func (w *testWAL) segment(i int) string {
	names, _ := filepath.Glob(w.dir.Join(walName + "/*.wal"))
	return names[(i+len(names))%len(names)]
}

// underSizeLimit runs op while writes past limit bytes of any file fail, as on a full disk.
func underSizeLimit(t *testing.T, limit int, op func() error) error {
	var old unix.Rlimit
	must(t, unix.Getrlimit(unix.RLIMIT_FSIZE, &old))
	must(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: uint64(limit), Max: old.Max}))
	err := op()
	must(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &old))
	return err
}

func TestWALAgreesWithASlice(t *testing.T) {
	// The size limit binds the whole process, and so would break the test runner's own files.
	const child = "RAFTSTORE_TEST_CHILD"
	if os.Getenv(child) == "" {
		cmd := exec.Command(os.Args[0], "-test.run=^TestWALAgreesWithASlice$")
		cmd.Env = append(os.Environ(), child+"=1")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	failures := 0
	for seed := range uint64(6) {
		rng := rand.New(rand.NewPCG(seed, 0))
		w := newTestWAL(t)
		for range 80 {
			op := func() error { return w.add(1 + rng.IntN(12)) }
			switch roll, n := rng.IntN(10), len(w.want); {
			case roll == 0 && n > 0:
				op = func() (err error) {
					cut := rng.IntN(n)
					if err = w.DeleteRange(w.want[0].Index, w.want[cut].Index); err == nil {
						w.want = w.want[cut+1:]
					}
					return err
				}
			case roll <= 2 && n > 0:
				op = func() (err error) {
					keep := max(n-1-rng.IntN(20), 0)
					if err = w.DeleteRange(w.want[keep].Index, w.next-1); err == nil {
						w.next, w.want = w.want[keep].Index, w.want[:keep]
					}
					return err
				}
			}
			if rng.IntN(4) > 0 {
				must(t, op())
			} else if underSizeLimit(t, rng.IntN(6000), op) != nil {
				failures++
				w.verify()
				must(t, w.add(1)) // resumes with no restart
			}
			if rng.IntN(5) == 0 {
				w.restart()
			}
			w.verify()
		}
	}
	if failures < 10 {
		t.Errorf("only %d writes failed", failures)
	}
}

func TestFailedRotationIsRetried(t *testing.T) {
	for _, restart := range []bool{false, true} {
		w := newTestWAL(t)
		// A folder in the way of the next segment.
		obstacle := w.dir.Join(segmentName(61, 1))
		must(t, os.MkdirAll(filepath.Join(obstacle, "x"), 0o700))
		must(t, w.add(60))
		must(t, os.RemoveAll(obstacle))
		if w.segment(0) != w.segment(-1) {
			t.Fatal("the rotation did not fail")
		}
		if restart {
			w.restart()
		}
		must(t, w.add(1))
		if w.segment(0) == w.segment(-1) {
			t.Error("the rotation was not retried")
		}
		w.restart()
		w.verify()
	}
}

func spoil(t *testing.T, path string, entry *raft.Log, offset int) {
	data, err := os.ReadFile(path)
	must(t, err)
	data[bytes.Index(data, entry.Data)+offset] ^= 1
	must(t, os.WriteFile(path, data, 0o600))
}

func TestTornBatchIsDroppedAndNeverReturns(t *testing.T) {
	w := newTestWAL(t)
	must(t, w.add(2))
	must(t, w.add(3))
	spoil(t, w.segment(0), w.want[2], 0) // entries 4 and 5 reached the disk, and 3 did not
	w.want, w.next = w.want[:2], 3
	w.restart()
	w.verify()
	must(t, w.add(1)) // as long as the old entry 3, so the old entry 4 would follow it
	w.restart()
	w.verify()
}

func TestAFailedFirstWriteLeavesTheFileAsNew(t *testing.T) {
	w := newTestWAL(t)
	must(t, os.WriteFile(w.segment(0), []byte("torn"), 0o600))
	w.restart()
	must(t, w.closableLog.(*walLog).files.open[0].prepare())
	if data, _ := os.ReadFile(w.segment(0)); !bytes.Equal(data, make([]byte, leastSegment)) {
		t.Errorf("the file holds %q", data)
	}
}

func TestDamagedSegmentIsNotTakenForTheEnd(t *testing.T) {
	for name, harm := range map[string]func(w *testWAL) string{
		"old entry":    func(w *testWAL) string { spoil(t, w.segment(0), w.want[9], 0); return w.segment(0) },
		"recent entry": func(w *testWAL) string { spoil(t, w.segment(1), w.want[60], 0); return w.segment(1) },
		"cut short":    func(w *testWAL) string { must(t, os.Truncate(w.segment(0), 500)); return w.segment(0) },
		"lost tail":    func(w *testWAL) string { p := w.segment(1); must(t, os.Remove(p)); return p },
	} {
		w := newTestWAL(t)
		must(t, errors.Join(w.add(60), w.add(1), w.add(1), w.Close()))
		file := harm(w)
		var damage *DamageError
		if err := w.open(readWrite); !errors.As(err, &damage) || damage.File != file {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func FuzzScanFrames(f *testing.F) {
	f.Add(appendFrame(appendFrame(nil, 7, 1, 0, []byte("one")), 7, 2, 0, nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		file, size := bytes.NewReader(data), int64(len(data))
		offsets, err := scanFrames(file, size, 7, 1)
		must(t, err)
		end := offsets[len(offsets)-1]
		dirty, _, err := scanRemains(file, end, size, 7, uint64(len(offsets)))
		if want := len(bytes.Trim(data[end:], "\x00")) > 0; err != nil || dirty != want {
			t.Errorf("dirty = %v, %v", dirty, err)
		}
	})
}
