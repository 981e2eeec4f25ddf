//go:build unix

package disk

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func TestAFailedSyncIsNeverTriedAgain(t *testing.T) {
	w, path := NewWatch(OS{}), filepath.Join(t.TempDir(), "file")
	_ = w.Write("sync", path, 0, func() error { return syscall.EIO })
	tried := false
	err := w.Write("sync", path, 0, func() error {
		tried = true
		return nil
	})
	if tried || err == nil || Replace(w, path, func(string) []byte { return nil }) == nil || w.Report().Condition != Failing {
		t.Errorf("tried: %t, error: %v, report: %+v", tried, err, w.Report())
	}
}

func TestADiskIsFullUntilTheFailedWriteWouldFit(t *testing.T) {
	w := NewWatch(OS{})
	_ = w.Write("write", "file", 400, func() error { return syscall.ENOSPC })
	for _, c := range []struct {
		free int64
		want Condition
	}{{399, Full}, {400, Sound}} {
		if w.Roomy(c.free); w.Report().Condition != c.want {
			t.Errorf("with %d bytes free: %+v", c.free, w.Report())
		}
	}
}

func TestAnOperationStallsAfterItsTicks(t *testing.T) {
	w := NewWatch(OS{})
	_ = w.Write("sync", "file", 0, func() error {
		for tick := 1; tick <= stallTicks+1; tick++ {
			if w.Tick(); w.Stalled() != (tick > stallTicks) {
				t.Errorf("after %d ticks: %+v", tick, w.Report())
			}
		}
		return nil
	})
	if w.Tick(); w.Report().Condition != Sound {
		t.Errorf("afterwards: %+v", w.Report())
	}
}

func TestAnIdentitySurvivesARenameAndNoCopy(t *testing.T) {
	dir := t.TempDir()
	identity := func(path string) string {
		f, err := OS{}.Open(path, os.O_RDONLY)
		if err != nil {
			t.Fatal(err)
		}
		defer f.Close()
		return f.Identity()
	}
	var written string
	if err := Replace(OS{}, dir+"/a/file", func(id string) []byte {
		written = id
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(os.CopyFS(dir+"/copy", os.DirFS(dir+"/a")), os.Rename(dir+"/a", dir+"/moved")); err != nil {
		t.Fatal(err)
	}
	if moved, copied := identity(dir+"/moved/file"), identity(dir+"/copy/file"); moved != written || copied == written {
		t.Errorf("written to %q, moved to %q, copied to %q", written, moved, copied)
	}
}
