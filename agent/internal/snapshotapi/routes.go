// Package snapshotapi serves /v1/snapshot. It packs and unpacks the archive, and moves the state
// inside to or from a server one chunk at a time.
package snapshotapi

import (
	"context"
	"crypto/sha256"
	"errors"
	"hash"
	"io"
	"net/http"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/agent/httpapi"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/rpc"
	"example.com/muster/internal/snapshot"
)

const (
	// chunkTime is how long a client may take over one chunk. The whole request has no deadline.
	chunkTime = 2 * time.Minute
	closeTime = 2 * time.Second
)

// Options configure the routes.
type Options struct {
	// Server says that this agent is a server, and so can give a stale snapshot of its own state.
	Server bool
	// Logger is required.
	Logger hclog.Logger
}

// Routes returns the routes.
func Routes(o Options) []httpapi.Route {
	return []httpapi.Route{
		{Method: http.MethodGet, Path: "/v1/snapshot", Access: httpapi.ByServer(), Handle: o.save},
		{Method: http.MethodPut, Path: "/v1/snapshot", Access: httpapi.ByServer(), Handle: o.restore},
	}
}

func (o Options) save(c *httpapi.Call) error {
	opts, err := c.ReadOptions()
	if err != nil {
		return err
	}
	opts.MinIndex, opts.MaxWait = 0, 0
	// Every call must reach the same server. That is certain only of the leader and of this very one.
	stale := opts.Consistency == rpc.Stale && opts.MaxStale == 0
	if opts.Consistency == rpc.Stale && (!stale || !o.Server || opts.Datacenter != "") {
		opts.Consistency = rpc.Default
	}
	saved, meta, err := calls.SnapshotSave.Call(c.Context(), c.RPC, opts, rpc.None{})
	if stale && rpc.Is(err, rpc.NoLeader) {
		opts.Consistency = rpc.Stale
		saved, meta, err = calls.SnapshotSave.Call(c.Context(), c.RPC, opts, rpc.None{})
	}
	if err != nil {
		return err
	}
	defer closeTransfer(c, opts, saved.Transfer)
	c.SetMeta(opts, meta)
	c.Writer.Header().Set("Content-Type", "application/x-gzip")
	if err := snapshot.Write(c.Writer, saved.Meta, &download{call: c, opts: opts, saved: saved, sum: sha256.New()}); err != nil {
		o.Logger.Warn("a snapshot was not sent in full", "error", err)
		// The status has been sent, so only a broken connection can tell the client.
		panic(http.ErrAbortHandler)
	}
	return nil
}

// closeTransfer frees the server's file, even when the client has gone. Failing that, the server times it out.
func closeTransfer(c *httpapi.Call, opts rpc.Options, id string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.Context()), closeTime)
	defer cancel()
	_, _, _ = calls.SnapshotClose.Call(ctx, c.RPC, opts, id)
}

// download reads a saved state from its server.
type download struct {
	call    *httpapi.Call
	opts    rpc.Options
	saved   calls.SnapshotSaved
	sum     hash.Hash
	fetched int64
	pending []byte
}

func (d *download) Read(p []byte) (int, error) {
	if len(d.pending) == 0 {
		if err := d.fetch(); err != nil {
			return 0, err
		}
	}
	n := copy(p, d.pending)
	d.pending = d.pending[n:]
	return n, nil
}

func (d *download) fetch() (err error) {
	if d.fetched < d.saved.Meta.Size {
		chunk := calls.SnapshotChunk{Transfer: d.saved.Transfer, Offset: d.fetched}
		if d.pending, _, err = calls.SnapshotFetch.Call(d.call.Context(), d.call.RPC, d.opts, chunk); err != nil {
			return err
		}
	}
	_ = http.NewResponseController(d.call.Writer).SetWriteDeadline(time.Now().Add(chunkTime))
	d.fetched += int64(len(d.pending))
	d.sum.Write(d.pending)
	switch {
	case len(d.pending) > 0:
		return nil
	case [sha256.Size]byte(d.sum.Sum(nil)) != d.saved.Sum:
		return errors.New("the snapshot changed on its way from the server")
	}
	return io.EOF
}

func (o Options) restore(c *httpapi.Call) error {
	ctx, opts := c.Context(), c.Options()
	id, err := calls.SnapshotBegin.Call(ctx, c.RPC, opts, rpc.None{})
	if err != nil {
		return err
	}
	sum := sha256.New()
	meta, err := snapshot.Read(c.Request.Body, func(size int64, state io.Reader) error {
		return upload(c, id, size, io.TeeReader(state, sum))
	})
	if err != nil {
		closeTransfer(c, opts, id)
		if _, bad := errors.AsType[*snapshot.Error](err); bad {
			return httpapi.BadRequest("%v; nothing was restored", err)
		}
		return err
	}
	_ = http.NewResponseController(c.Writer).SetReadDeadline(time.Time{})
	sent := calls.SnapshotSent{Transfer: id, Sum: [sha256.Size]byte(sum.Sum(nil))}
	if _, err := calls.SnapshotRestore.Call(ctx, c.RPC, opts, sent); err != nil {
		return err
	}
	o.Logger.Info("restored a snapshot", "id", meta.ID, "index", meta.Index, "bytes", meta.Size)
	return nil
}

func upload(c *httpapi.Call, id string, size int64, state io.Reader) error {
	buf := make([]byte, min(size, calls.SnapshotChunkSize))
	for offset := int64(0); offset < size; offset += int64(len(buf)) {
		_ = http.NewResponseController(c.Writer).SetReadDeadline(time.Now().Add(chunkTime))
		buf = buf[:min(size-offset, int64(len(buf)))]
		if _, err := io.ReadFull(state, buf); err != nil {
			return err
		}
		chunk := calls.SnapshotChunk{Transfer: id, Offset: offset, Data: buf}
		if _, err := calls.SnapshotSend.Call(c.Context(), c.RPC, c.Options(), chunk); err != nil {
			return err
		}
	}
	return nil
}
