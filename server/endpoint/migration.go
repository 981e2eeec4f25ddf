package endpoint

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/state"
)

// MigrationOptions configure moves from Consul.
type MigrationOptions struct {
	Datacenter string
	ACL        model.ACLSettings
	Store      *state.Store
	// Restore is that of SnapshotOptions. It must hold back every write from before it reads the state.
	Restore func(*raft.SnapshotMeta, io.Reader) error
}

// RegisterMigration adds the calls behind `agent migrate`. They need what a restore does, since they can do as much.
func RegisterMigration(d *dispatch.Dispatcher, o MigrationOptions) {
	manages := acl.Write(acl.ACL, "")
	dispatch.Live(d, calls.MigrationStatus, dispatch.Always[rpc.None](manages),
		func(_ context.Context, c *dispatch.Context, _ rpc.None) (model.MigrationStatus, error) {
			return model.MigrationStatus{Migration: state.Migration(c.View), Datacenter: o.Datacenter, Index: c.View.Index(), ACL: o.ACL}, nil
		})
	dispatch.Read(d, calls.MigrationCopies, dispatch.Always[rpc.None](manages),
		func(c *dispatch.Context, _ rpc.None) ([]model.CopyVersion, uint64, error) {
			all := state.MigrationCopies(c.View)
			c.Visit(len(all))
			return all, max(state.ACLIndex(c.View), state.QueriesIndex(c.View)), nil
		})
	dispatch.Read(d, calls.MigrationCatalog, dispatch.Always[rpc.None](manages),
		func(c *dispatch.Context, _ rpc.None) ([]*model.WholeNode, uint64, error) {
			all, index := state.WholeCatalog(c.View, c.Visit)
			return all, index, nil
		})
	dispatch.Write(d, calls.MigrationStep, dispatch.Always[model.MigrationStep](manages),
		func(ctx context.Context, c *dispatch.Context, q model.MigrationStep) (*model.Migration, error) {
			for _, e := range q.Mirror {
				if e.Register != nil {
					e.Register.Datacenter = o.Datacenter
				}
			}
			return state.MigrationStep.Run(ctx, c.Log, q)
		})
	dispatch.Write(d, calls.MigrationLift, dispatch.Always[uint64](manages), dispatch.Acting(o.lift))
}

// lift restores the state over itself, which is the only way to make raft skip indexes.
func (o MigrationOptions) lift(_ context.Context, c *dispatch.Context, index uint64) (done rpc.None, err error) {
	if index > maxRestoreIndex || state.Migration(c.View) == nil {
		return done, rpc.Errorf(rpc.Invalid, "the index can be raised only during a migration, and to at most %d", uint64(maxRestoreIndex))
	}
	view := o.Store.View().Untracked()
	if view.Index() > index {
		return done, nil
	}
	var dump bytes.Buffer
	if err := view.Dump(&dump); err != nil {
		return done, err
	}
	meta := &raft.SnapshotMeta{Version: raft.SnapshotVersionMax, Index: index, Size: int64(dump.Len())}
	data := &unlessOvertaken{Reader: &dump, current: func() bool { return o.Store.View().Seq() == view.Seq() }}
	if err = o.Restore(meta, data); data.overtaken.Load() {
		return done, rpc.Errorf(rpc.Conflict, "%v; try again", errOvertaken)
	}
	return done, err
}

var errOvertaken = errors.New("a write came while the index was being raised")

// unlessOvertaken fails if the state has changed since it was dumped, so that restoring it loses no write.
type unlessOvertaken struct {
	io.Reader
	current   func() bool
	overtaken atomic.Bool
}

func (r *unlessOvertaken) Read(p []byte) (int, error) {
	if !r.current() {
		r.overtaken.Store(true)
		return 0, errOvertaken
	}
	return r.Reader.Read(p)
}
