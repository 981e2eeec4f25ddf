package consensus

import (
	"errors"
	"io"
	"runtime"
	"slices"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/disk"
	"example.com/muster/server/internal/raftstore"
)

// ErrUnsure halts a node whose raft remembers something that its disk does not hold. Raft does not undo
// its bookkeeping after a failed write, so the cure is to start it again from the disk.
var ErrUnsure = errors.New("a write failed half-way, and raft must read its data again")

// abort halts the node and ends one of raft's goroutines, where raft would answer the error with a panic.
func (n *Node) abort(err error) {
	n.Halt(err)
	runtime.Goexit()
}

type logSeam struct {
	*raftstore.Log
	node *Node
}

func (s logSeam) GetLog(index uint64, entry *raft.Log) error {
	err := s.GetBrief(index, entry)
	if err == nil || errors.Is(err, raft.ErrLogNotFound) {
		return err
	}
	if r := s.node.Raft(); r == nil || index > r.AppliedIndex() {
		s.node.abort(err)
	}
	// The state in memory is still good, and may be the only good copy.
	s.node.SetRot(err)
	return err
}

func (s logSeam) StoreLog(entry *raft.Log) error { return s.StoreLogs([]*raft.Log{entry}) }

func (s logSeam) StoreLogs(entries []*raft.Log) error {
	if skew, r := s.node.opts.Trial.Skew, s.node.Raft(); skew != nil && r != nil && r.State() == raft.Leader {
		for _, e := range entries {
			e.AppendedAt = e.AppendedAt.Add(skew())
		}
	}
	err := s.Log.StoreLogs(entries)
	// Raft's own complaint is hushed, since it repeats, and a bad disk is reported elsewhere.
	if n, odd := s.node, err != nil && s.node.opts.Disk.Report().Condition == disk.Sound; !n.refusing.Swap(odd) && odd {
		n.opts.Logger.Error("the log takes no entries, though the disk is sound; if this lasts, restart the server", "error", err)
	}
	// A leader takes on its new configuration even if it could not store it.
	if err != nil && slices.ContainsFunc(entries, func(e *raft.Log) bool { return e.Type == raft.LogConfiguration }) && s.node.leads(entries[0].Term) {
		s.node.Halt(ErrUnsure)
	}
	return err
}

// IsMonotonic is what raft asks first after it has restored a snapshot.
func (s logSeam) IsMonotonic() bool {
	s.node.restored()
	return true
}

type stableSeam struct {
	raft.StableStore
	node *Node
}

func (s stableSeam) SetUint64(key []byte, value uint64) error {
	if string(key) == voteTermKey {
		if err := s.node.outlastBacking(value); err != nil {
			return err
		}
	}
	if err := s.StableStore.SetUint64(key, value); err != nil {
		s.node.abort(err)
	}
	return nil
}

type snapshotSeam struct {
	*raftstore.Snapshots
	node *Node
}

// Open leaves a failure to whoever reads: the state machine halts the node, and the link sends nothing.
func (s snapshotSeam) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	meta, content, err := s.Snapshots.Open(id)
	if err != nil {
		return &raft.SnapshotMeta{ID: id}, unreadable{id, err}, nil
	}
	return meta, content, nil
}

type unreadable struct {
	id  string
	err error
}

func (u unreadable) Read([]byte) (int, error) { return 0, u.err }
func (unreadable) Close() error               { return nil }
