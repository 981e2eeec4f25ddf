package consensus

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/disk"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/state"
)

const (
	// writeRoom bounds the bytes of the writes in progress, each of which counts writeOverhead more.
	writeRoom     = 16 << 20
	writeOverhead = 1 << 10

	// A leader that has work and finishes none takes no more after StuckAfter, and fails what it has after abandonAfter.
	StuckAfter   = 3 * time.Second
	abandonAfter = 7 * time.Second
	restoreWait  = time.Minute
)

// ErrStuck refuses a write, with no effect, because earlier ones are not being committed.
var ErrStuck = rpc.Errorf(rpc.NoLeader, "%v that can commit writes", rpc.ErrNoLeader)

// propose hands raft one request and waits for it, for a bounded time. Its error says whether it may still take effect.
func (n *Node) propose(ctx context.Context, size int, submit func(*raft.Raft) raft.Future) error {
	weight := min(int64(size+writeOverhead), writeRoom)
	if err := n.enter(ctx, weight); err != nil {
		return err
	}
	defer n.room.Release(weight)
	return translate(n.futures.commit(submit(n.Raft())))
}

// enter takes room for a write that may go ahead.
func (n *Node) enter(ctx context.Context, weight int64) error {
	if !n.room.TryAcquire(weight) {
		limited, cancel := context.WithTimeout(ctx, abandonAfter)
		defer cancel()
		if err := n.writable(); err != nil {
			return err
		}
		if n.room.Acquire(limited, weight) != nil {
			return cmp.Or(ctx.Err(), ErrStuck)
		}
	}
	err := cmp.Or(ctx.Err(), n.writable())
	if err != nil {
		n.room.Release(weight)
	}
	return err
}

func (n *Node) writable() error {
	switch {
	case !n.leads(n.Term()):
		return rpc.ErrNoLeader
	case n.opts.Trial.Has(GuardDeadline) && (n.Stuck() > 0 || n.opts.Disk.Report().Condition == disk.Stalled):
		return ErrStuck
	}
	return nil
}

// Append replicates one entry.
func (n *Node) Append(ctx context.Context, entry []byte) (state.Outcome, error) {
	var future raft.ApplyFuture
	err := n.propose(ctx, len(entry), func(r *raft.Raft) raft.Future {
		future = r.Apply(entry, abandonAfter)
		return future
	})
	if err != nil {
		return state.Outcome{}, err
	}
	out, applied := future.Response().(state.Outcome)
	if !applied {
		return out, translate(raft.ErrRaftShutdown)
	}
	return out, nil
}

// Barrier commits an entry that changes nothing, which shows that writes work.
func (n *Node) Barrier(ctx context.Context) error {
	return n.propose(ctx, 0, func(r *raft.Raft) raft.Future { return r.Barrier(abandonAfter) })
}

// Change is one of raft's methods that change the configuration, such as (*raft.Raft).AddVoter.
type Change func(r *raft.Raft, id raft.ServerID, address raft.ServerAddress, index uint64, timeout time.Duration) raft.IndexFuture

// Remove is the Change that takes a server out.
func Remove(r *raft.Raft, id raft.ServerID, _ raft.ServerAddress, index uint64, timeout time.Duration) raft.IndexFuture {
	return r.RemoveServer(id, index, timeout)
}

// Reconfigure applies a Change to one server.
func (n *Node) Reconfigure(ctx context.Context, change Change, id string) error {
	return n.propose(ctx, 0, func(r *raft.Raft) raft.Future {
		return change(r, raft.ServerID(id), raft.ServerAddress(id), 0, StuckAfter)
	})
}

// Restore replaces the cluster's state with a snapshot. Readers see it only once a majority has it.
func (n *Node) Restore(ctx context.Context, meta *raft.SnapshotMeta, data io.Reader) error {
	// Raft erases this server's log first, so a leader that has already lost its majority must not start.
	// And with no write in progress, none is left in doubt.
	if n.Barrier(ctx) != nil || n.enter(ctx, writeRoom) != nil {
		return rpc.Errorf(rpc.Internal, "nothing was restored, since the leader could not reach a majority (%v)", rpc.ErrNoLeader)
	}
	defer n.room.Release(writeRoom)
	r, done := n.Raft(), make(chan error, 1)
	n.restores.Add(1)
	go func() {
		defer n.restores.Add(-1)
		err := r.Restore(meta, &restoreReader{Reader: data, node: n}, restoreWait)
		// Raft goes on as if it had emptied its log.
		if n.restored(); !n.opts.Store.Continuous() {
			n.Halt(ErrUnsure)
		}
		done <- err
	}()
	return n.awaitRestore(done, meta.Size)
}

// slowestCopy is the fewest bytes a second at which a snapshot is expected to reach a majority.
const slowestCopy = 1 << 20

func (n *Node) awaitRestore(done <-chan error, size int64) (err error) {
	limit := time.NewTimer(2*abandonAfter + time.Duration(size/slowestCopy)*time.Second)
	defer limit.Stop()
	select {
	case err = <-done:
	case <-limit.C:
		// This server can commit nothing else until they do. The others still have the old state, and can go on from that.
		n.abdicate(n.Voters())
		err = errors.New("no majority has taken the snapshot in time")
	case <-n.running.Done():
		err = raft.ErrRaftShutdown
	}
	if err != nil {
		// Even "not the leader" may come after the snapshot has been stored.
		return rpc.Errorf(rpc.Interrupted, "%v; the snapshot may or may not have been restored", err)
	}
	n.fsm.confirm(n.Committed().Index)
	return nil
}

// restoreReader keeps raft from being shut down between reading a snapshot and loading it, which it would answer with a panic.
type restoreReader struct {
	io.Reader
	node *Node
}

func (r *restoreReader) Read(p []byte) (int, error) {
	count, err := r.Reader.Read(p)
	if n := r.node; errors.Is(err, io.EOF) {
		n.restoring.Lock()
		if n.inRestore.Store(true); n.running.Err() != nil {
			n.restored()
			return count, raft.ErrRaftShutdown
		}
	}
	return count, err
}

func (n *Node) restored() {
	if n.inRestore.Swap(false) {
		n.restoring.Unlock()
	}
}

// translate gives a raft error the code that says whether a retry is safe.
func translate(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, raft.ErrNotLeader), errors.Is(err, raft.ErrEnqueueTimeout):
		return rpc.ErrNoLeader
	case errors.Is(err, raft.ErrRaftShutdown):
		err = errors.New("the leader could not commit it")
	}
	return rpc.Errorf(rpc.Interrupted, "%v; the write may or may not have been applied", err)
}
