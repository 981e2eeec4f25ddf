package bare

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	wal "github.com/hashicorp/raft-wal"
)

// noState applies nothing.
type noState struct{}

func (noState) Apply(*raft.Log) any                 { return nil }
func (noState) Snapshot() (raft.FSMSnapshot, error) { return nil, errors.ErrUnsupported }
func (noState) Restore(io.ReadCloser) error         { return errors.ErrUnsupported }

// startRaft starts three voters that talk over TCP and sync their logs, and returns the leader.
func startRaft(ip string) (leader *raft.Raft, err error) {
	var voters raft.Configuration
	for i := range 3 {
		voters.Servers = append(voters.Servers, raft.Server{ID: raft.ServerID(fmt.Sprint("raft-", i)), Address: raft.ServerAddress(fmt.Sprint(ip, ":", 8300+i))})
	}
	for _, v := range voters.Servers {
		if leader, err = startVoter(v); err != nil {
			return nil, err
		}
	}
	// Only the one that knows the others can stand.
	if err := leader.BootstrapCluster(voters).Error(); err != nil {
		return nil, err
	}
	<-leader.LeaderCh()
	return leader, nil
}

func startVoter(v raft.Server) (*raft.Raft, error) {
	c := raft.DefaultConfig()
	c.LocalID, c.Logger, c.BatchApplyCh, c.MaxAppendEntries, c.SnapshotThreshold = v.ID, hclog.NewNullLogger(), true, 1024, math.MaxUint64
	if err := os.Mkdir(string(v.ID), 0o700); err != nil {
		return nil, err
	}
	store, err := wal.Open(string(v.ID))
	if err != nil {
		return nil, err
	}
	logs, err := raft.NewLogCache(4096, store)
	if err != nil {
		return nil, err
	}
	transport, err := raft.NewTCPTransportWithLogger(string(v.Address), nil, 3, 10*time.Second, c.Logger)
	if err != nil {
		return nil, err
	}
	return raft.NewRaft(c, noState{}, logs, store, raft.NewDiscardSnapshotStore(), transport)
}
