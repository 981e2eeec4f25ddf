//go:build unix

package raftstore

import (
	"bytes"
	"errors"
	"os"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"example.com/muster/internal/datadir"
)

func TestALogThatLostItsEntriesIsDamageNotATornWrite(t *testing.T) {
	for name, c := range map[string]struct {
		content []byte
		crashed bool
	}{
		"emptied after a stop":      {nil, false},
		"zeroed after a stop":       {make([]byte, 4096), false},
		"overwritten after a crash": {bytes.Repeat([]byte("garbage"), 99), true},
	} {
		t.Run(name, func(t *testing.T) {
			dir, err := datadir.Open(t.TempDir())
			if err != nil {
				t.Fatal(err)
			}
			defer dir.Close()
			s, err := Open(dir, Limits{}, hclog.NewNullLogger())
			if err != nil {
				t.Fatal(err)
			}
			err = errors.Join(s.Log.StoreLog(&raft.Log{Index: 1, Term: 1}), s.Close())
			if c.crashed {
				err = errors.Join(err, dir.Remove(endMarkName))
			}
			file := dir.Join(lastLogFile(dir))
			if err := errors.Join(err, os.WriteFile(file, c.content, 0o600)); err != nil {
				t.Fatal(err)
			}
			// A start that was refused must not make the next one pass.
			for range 2 {
				_, err := Open(dir, Limits{}, hclog.NewNullLogger())
				if damage, ok := errors.AsType[*DamageError](err); !ok || damage.File != file {
					t.Fatalf("opening: %v", err)
				}
			}
		})
	}
}
