package endpoint

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/capability"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/internal/snapshot"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/state"
)

// maxRestoreIndex leaves raft room to count on from a restored index.
const maxRestoreIndex = 1 << 62

// SnapshotOptions connect backups to raft.
type SnapshotOptions struct {
	// Datacenter is given to the nodes in a snapshot of Consul's.
	Datacenter string
	// Term returns the present raft term.
	Term func() uint64
	// Restore replaces the cluster's state, as raft.Raft's Restore does.
	Restore func(*raft.SnapshotMeta, io.Reader) error
	// TempDir holds transfers under way. It is created when needed; empty means the system's.
	TempDir string
	// Stalled, if set, reports whether that disk has, so that no transfer starts on it.
	Stalled func() bool
}

type snapshots struct {
	SnapshotOptions
	transfers *transfers
}

// RegisterSnapshots adds the calls that save and restore the state. The function returned drops
// the transfers under way, for a server that stops.
func RegisterSnapshots(d *dispatch.Dispatcher, o SnapshotOptions) (stop func()) {
	s := snapshots{o, newTransfers(o.TempDir)}
	dispatch.Live(d, calls.SnapshotSave, managesSnapshots[rpc.None](), s.save)
	dispatch.Live(d, calls.SnapshotFetch, managesSnapshots[calls.SnapshotChunk](), s.fetch)
	dispatch.Write(d, calls.SnapshotBegin, managesSnapshots[rpc.None](), dispatch.Acting(s.begin))
	dispatch.Write(d, calls.SnapshotSend, managesSnapshots[calls.SnapshotChunk](), dispatch.Acting(s.send))
	dispatch.Write(d, calls.SnapshotRestore, managesSnapshots[calls.SnapshotSent](), dispatch.Acting(s.restore))
	dispatch.Live(d, calls.SnapshotClose, managesSnapshots[string](), func(_ context.Context, _ *dispatch.Context, id string) (rpc.None, error) {
		s.transfers.drop(id)
		return rpc.None{}, nil
	})
	return s.transfers.dropAll
}

// managesSnapshots asks for the right to write ACLs, since a snapshot holds every token.
func managesSnapshots[Q any]() dispatch.Rule[Q] { return dispatch.Always[Q](acl.Write(acl.ACL, "")) }

func (s snapshots) save(_ context.Context, c *dispatch.Context, _ rpc.None) (saved calls.SnapshotSaved, err error) {
	if saved.Transfer, err = s.open(); err != nil {
		return saved, err
	}
	err = s.transfers.use(saved.Transfer, func(t *transfer) error {
		err := c.View.Dump(t)
		term, index := s.Term(), c.View.Index()
		saved.Sum, saved.Meta = t.checksum(), snapshot.Meta{
			Version: snapshot.Version, ID: fmt.Sprintf("%d-%d-%d", term, index, time.Now().UnixMilli()),
			Index: index, Term: term, Size: t.size,
		}
		return err
	})
	return saved, err
}

func (s snapshots) fetch(_ context.Context, _ *dispatch.Context, q calls.SnapshotChunk) (data model.Bytes, err error) {
	err = s.transfers.use(q.Transfer, func(t *transfer) error {
		if q.Offset < 0 || q.Offset > t.size {
			return rpc.Errorf(rpc.Invalid, "offset %d is outside the snapshot", q.Offset)
		}
		data = make([]byte, min(calls.SnapshotChunkSize, t.size-q.Offset))
		_, err := t.file.ReadAt(data, q.Offset)
		return err
	})
	return data, err
}

func (s snapshots) begin(context.Context, *dispatch.Context, rpc.None) (string, error) {
	return s.open()
}

func (s snapshots) open() (string, error) {
	if s.Stalled != nil && s.Stalled() {
		return "", errors.New("the server's disk has stalled, and a snapshot needs a temporary file there; 'agent info' says more")
	}
	return s.transfers.open()
}

func (s snapshots) send(_ context.Context, _ *dispatch.Context, q calls.SnapshotChunk) (rpc.None, error) {
	return rpc.None{}, s.transfers.use(q.Transfer, func(t *transfer) error {
		if q.Offset != t.size {
			return rpc.Errorf(rpc.Invalid, "a part of the snapshot came for offset %d in place of %d", q.Offset, t.size)
		}
		if t.size+int64(len(q.Data)) > snapshot.MaxSize {
			return rpc.Errorf(rpc.TooLarge, "the snapshot holds more than %d bytes of state", int64(snapshot.MaxSize))
		}
		_, err := t.Write(q.Data)
		return err
	})
}

func (s snapshots) restore(ctx context.Context, c *dispatch.Context, q calls.SnapshotSent) (rpc.None, error) {
	defer s.transfers.drop(q.Transfer)
	return rpc.None{}, s.transfers.use(q.Transfer, func(t *transfer) error {
		data, sum, err := s.converted(ctx, c, t, q.Sum)
		if err != nil {
			return rpc.Errorf(rpc.Invalid, "%v; nothing was restored", err)
		}
		found, err := rehearseRestore(io.NewSectionReader(data, 0, data.Size()), sum)
		if err != nil {
			return rpc.Errorf(rpc.Invalid, "%v; nothing was restored", err)
		}
		if now := state.Ownership(c.View); now != "" && now != found.ownership {
			return rpc.Errorf(rpc.Invalid, "a migration from Consul is under way, and the snapshot disagrees with it about which keys Consul owns; "+
				"use one saved since the last cut-over, or first run 'agent migrate finish' or 'agent migrate abort'; nothing was restored")
		}
		if err := state.Require(ctx, c.Log, found.level); err != nil {
			return fmt.Errorf("the snapshot is of a cluster that had been upgraded, so %w; nothing was restored", err)
		}
		// An operator who gave up during the rehearsal expects no restore.
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		meta := &raft.SnapshotMeta{Version: raft.SnapshotVersionMax, Index: found.index, Size: data.Size()}
		if err := s.Restore(meta, data); err != nil {
			return fmt.Errorf("restoring the snapshot: %w", err)
		}
		return nil
	})
}

// rehearsal is what a restore needs to know of a snapshot's state.
type rehearsal struct {
	index     uint64
	level     capability.Level
	ownership string
}

// rehearseRestore loads the state into a scratch store, because raft panics if the real one refuses it.
func rehearseRestore(r io.Reader, want [sha256.Size]byte) (rehearsal, error) {
	scratch, sum := state.New(), sha256.New()
	if err := scratch.Restore(io.NopCloser(io.TeeReader(r, sum))); err != nil {
		return rehearsal{}, err
	}
	if _, err := io.Copy(sum, r); err != nil {
		return rehearsal{}, err
	}
	if [sha256.Size]byte(sum.Sum(nil)) != want {
		return rehearsal{}, errors.New("the snapshot changed on its way to the leader")
	}
	v := scratch.View()
	if v.Index() > maxRestoreIndex {
		return rehearsal{}, fmt.Errorf("the snapshot is damaged: it claims index %d", v.Index())
	}
	return rehearsal{v.Index(), state.Level(v), state.Ownership(v)}, nil
}
