package consensus

import (
	"bytes"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"
)

// Until it does, that follower gets nothing, even if it is back at another address.
func TestALeaderGivesUpOnASnapshotThatNobodyReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, leader, _ := newWorld(t)
		w.mu.Lock()
		w.deaf = "gone"
		w.mu.Unlock()
		state := make([]byte, 8<<20)
		began, req := time.Now(), &raft.InstallSnapshotRequest{Term: leader.Term(), Size: int64(len(state))}
		err := leader.link.InstallSnapshot("gone", "gone", req, new(raft.InstallSnapshotResponse), bytes.NewReader(state))
		if took := time.Since(began); err == nil || took > drainWait+sendWait {
			t.Errorf("it ended after %v: %v", took, err)
		}
	})
}
