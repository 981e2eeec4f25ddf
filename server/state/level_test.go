package state_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"testing"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/servertest"
	"example.com/muster/server/state"
)

// closedGate is a log whose servers are not all upgraded.
type closedGate struct{ state.Log }

var errBehind = errors.New("s2 runs 0.1.0")

func (closedGate) Require(context.Context, capability.Level) error { return errBehind }

func TestNothingNewIsProposedPastAClosedGate(t *testing.T) {
	s := servertest.New(nil)
	if _, err := state.LockDelaysEnd.Run(t.Context(), closedGate{s}, nil); !errors.Is(err, errBehind) {
		t.Errorf("a new command: %v", err)
	}
	if _, err := state.LockDelaysEnd.Run(t.Context(), struct{ state.Log }{s}, nil); !rpc.Is(err, rpc.Unsupported) {
		t.Errorf("with no gate at all: %v", err)
	}
	if index := s.Store.View().Index(); index != 0 {
		t.Errorf("entry %d was appended", index)
	}
	if _, err := state.SessionsEnd.Run(t.Context(), closedGate{s}, nil); err != nil {
		t.Errorf("an old command: %v", err)
	}
}

func TestDataFromALaterReleaseIsRecognised(t *testing.T) {
	s := servertest.New(nil)
	var dump bytes.Buffer
	if err := errors.Join(state.RaiseLevel(t.Context(), s, capability.Current+1), s.Store.View().Dump(&dump)); err != nil {
		t.Fatal(err)
	}
	if err := state.New().Restore(io.NopCloser(&dump)); !errors.Is(err, state.ErrLaterRelease) {
		t.Errorf("its snapshot: %v", err)
	}
	for _, c := range []struct {
		entry []byte
		known bool
	}{{[]byte{1}, true}, {[]byte{250}, false}, {[]byte{61, byte(capability.Current)}, true}, {[]byte{61, byte(capability.Current + 1)}, false}} {
		if s.Store.Knows(&raft.Log{Data: c.entry}) != c.known {
			t.Errorf("entry %v: want known = %t", c.entry, c.known)
		}
	}
}
