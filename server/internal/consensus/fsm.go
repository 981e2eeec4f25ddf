package consensus

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/notify"
	"example.com/muster/server/state"
)

const (
	// batchBytes bounds the entries that are in memory for one apply, or for one message to a follower.
	batchBytes = 4 << 20
	// checksumsKept covers a few seconds of the heaviest writing.
	checksumsKept = 1 << 15
)

// ErrUnloadable halts a node whose snapshot the state refuses.
var ErrUnloadable = errors.New("cannot load the snapshot")

// Checksum is the state's, as of the command at Index.
type Checksum struct {
	Index, Sum uint64
	// Base is the snapshot that the state was last loaded from, and Committed what the server knew to be
	// committed. A restore makes indexes repeat, so two checksums compare only if each has reached the other's Base.
	Base, Committed uint64
}

type checkpoint struct{ index, sum uint64 }

// fsm stands between raft and the state.
type fsm struct {
	node *Node
	// writing is held by whoever changes the state.
	writing notify.Mutex
	// staged is the index of a snapshot that is loaded and not yet known to be committed, or 0.
	staged  atomic.Uint64
	batches atomic.Uint64

	mu      sync.Mutex
	base    uint64
	history []checkpoint
}

func (f *fsm) Apply(entry *raft.Log) any { return f.ApplyBatch([]*raft.Log{entry})[0] }

// ApplyBatch gives a nil outcome to what it leaves undone because the node has halted.
func (f *fsm) ApplyBatch(entries []*raft.Log) []any {
	n := f.node
	outcomes := make([]any, 0, len(entries))
	for len(outcomes) < len(entries) && n.running.Err() == nil {
		batch, err := n.wholeEntries(entries[len(outcomes):])
		if i := slices.IndexFunc(batch, func(e *raft.Log) bool { return !n.opts.FSM.Knows(e) }); i >= 0 {
			// Skipping it would leave the state silently different.
			err = fmt.Errorf("raft entry %d %w", batch[i].Index, state.ErrLaterRelease)
		}
		if err != nil {
			n.Halt(err)
			break
		}
		outcomes = append(outcomes, f.apply(batch)...)
	}
	return outcomes[:len(entries)]
}

// wholeEntries fills in as many of the entries as make one batch, and at least one.
func (n *Node) wholeEntries(entries []*raft.Log) ([]*raft.Log, error) {
	batch, size := make([]*raft.Log, 0, len(entries)), 0
	for _, e := range entries {
		whole, err := n.opts.Store.Log.Whole(e)
		if err != nil {
			return nil, err
		}
		batch = append(batch, whole)
		if size += len(whole.Data); size >= batchBytes {
			break
		}
	}
	return batch, nil
}

func (f *fsm) apply(batch []*raft.Log) []any {
	f.writing.Lock()
	defer f.writing.Unlock()
	// A committed entry proves the snapshot before it, which the store now reveals.
	f.staged.Store(0)
	outcomes := f.node.opts.FSM.ApplyBatch(batch)
	f.batches.Add(1)
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.history) >= checksumsKept {
		f.history = slices.Delete(f.history, 0, checksumsKept/4)
	}
	for i, outcome := range outcomes {
		if out, ok := outcome.(state.Outcome); ok {
			f.history = append(f.history, checkpoint{batch[i].Index, out.Checksum})
		}
	}
	return outcomes
}

func (f *fsm) Snapshot() (raft.FSMSnapshot, error) {
	if f.staged.Load() != 0 || f.node.running.Err() != nil {
		return nil, raft.ErrNothingNewToSnapshot
	}
	f.writing.Lock()
	defer f.writing.Unlock()
	return f.node.opts.FSM.Snapshot()
}

// Restore keeps the snapshot from readers. A leader restores a user's snapshot, and sends it on, before it knows
// whether a majority will take it.
func (f *fsm) Restore(r io.ReadCloser) error {
	defer r.Close()
	n := f.node
	f.writing.Lock()
	defer f.writing.Unlock()
	if n.running.Err() != nil {
		return nil
	}
	base := n.opts.Store.Snapshots.Newest().Index
	index, sum, err := n.opts.FSM.Stage(r)
	if err != nil {
		// Raft would panic. Nothing that a halted node says leaves it.
		n.Halt(fmt.Errorf("%w of entry %d: %w", ErrUnloadable, base, err))
		return nil
	}
	if n.opts.Trial.Has(GuardStaging) {
		f.staged.Store(base)
	} else {
		n.opts.FSM.Reveal()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.base, f.history = base, []checkpoint{{index, sum}}
	return nil
}

// confirm reveals a snapshot that has turned out to be committed.
func (f *fsm) confirm(committed uint64) {
	proven := func() bool {
		staged := f.staged.Load()
		return staged != 0 && staged <= committed
	}
	if !proven() {
		return
	}
	f.writing.Lock()
	defer f.writing.Unlock()
	if proven() {
		f.node.opts.FSM.Reveal()
		f.staged.Store(0)
	}
}

// Checksum returns the state's newest. Its Index is 0 if there is none.
func (n *Node) Checksum() Checksum {
	c, f := Checksum{Committed: n.Committed().Index}, n.fsm
	f.mu.Lock()
	defer f.mu.Unlock()
	if c.Base = f.base; len(f.history) > 0 {
		c.Index, c.Sum = f.history[len(f.history)-1].index, f.history[len(f.history)-1].sum
	}
	return c
}

// Compare says whether this server's state was the same as another's, if it can tell.
func (n *Node) Compare(other Checksum) (same, known bool) {
	committed, f := n.Committed().Index, n.fsm
	f.mu.Lock()
	defer f.mu.Unlock()
	if other.Index == 0 || other.Committed < f.base || committed < other.Base {
		return false, false
	}
	i, found := slices.BinarySearchFunc(f.history, other.Index, func(c checkpoint, index uint64) int { return cmp.Compare(c.index, index) })
	if !found {
		// A command between two of this server's is one that it never had.
		return false, i > 0 && i < len(f.history)
	}
	return f.history[i].sum == other.Sum, true
}
