package datadir

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestWhatIsInTheWayIsMovedAsideExceptInRaft(t *testing.T) {
	root := t.TempDir()
	err := os.WriteFile(filepath.Join(root, "serf"), []byte("mine"), 0o600)
	for _, folder := range []string{"lock", "node-id", "raft/term"} {
		err = errors.Join(err, os.MkdirAll(filepath.Join(root, folder), 0o700))
	}
	if err := errors.Join(err, os.WriteFile(filepath.Join(root, versionFile), []byte("1"), 0o600)); err != nil {
		t.Fatal(err)
	}
	d, err := Open(root)
	if err != nil {
		t.Fatal(err)
	}
	defer d.Close()
	if _, err := d.ReadFile("node-id"); !errors.Is(err, ErrNotFile) {
		t.Errorf("reading a folder: %v", err)
	}
	if err := errors.Join(d.WriteFile("node-id", nil), d.WriteFile("serf/local.servers", nil)); err != nil {
		t.Error(err)
	}
	if aside, _ := filepath.Glob(filepath.Join(root, "*.damaged-*")); len(aside) != 3 {
		t.Errorf("kept aside: %q", aside)
	}
	if d.WriteFile("raft/term", nil) == nil {
		t.Error("raft's data was moved")
	}
}
