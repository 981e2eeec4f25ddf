package keeper

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"example.com/muster/internal/backup"
	"example.com/muster/internal/snapshot"
	"example.com/muster/server/internal/db"
	"example.com/muster/server/state"
)

// slowestTransfer is the fewest bytes a second that an archive is expected to move at.
const slowestTransfer = 256 << 10

func transferContext(ctx context.Context, size int64) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, time.Minute+time.Duration(size/slowestTransfer)*time.Second)
}

func (k *Keeper) list(ctx context.Context) ([]backup.Archive, error) {
	ctx, cancel := transferContext(ctx, 0)
	defer cancel()
	return backup.Archives(ctx, k.opts.Store)
}

// damage is a fault in the stored bytes, which trying again would not mend.
type damage struct{ error }

// errUnusable is wrapped by the error for an archive that is as it was saved, and yet cannot be read here.
var errUnusable = errors.New("it is not damaged")

// fetch downloads and verifies an archive, and passes its state to use on the way.
func (k *Keeper) fetch(ctx context.Context, a backup.Archive, keys backup.Keys, use func(io.Reader) error) (meta snapshot.Meta, err error) {
	spool, err := backup.NewSpool(k.opts.TempDir)
	if err != nil {
		return meta, err
	}
	defer spool.Close()
	ctx, cancel := transferContext(ctx, a.Size)
	defer cancel()
	switch err := k.opts.Store.Get(ctx, a.Name, spool); {
	case err != nil:
		return meta, err
	case spool.Reader().Size() != a.Size:
		return meta, fmt.Errorf("%d bytes of %s arrived in place of %d", spool.Reader().Size(), a.Name, a.Size)
	case a.Serial > 0 && spool.CRC() != a.CRC:
		return meta, damage{errors.New("its checksum does not match")}
	}
	file := &fileReader{ctx: ctx, from: spool.Reader()}
	plain, err := keys.Unseal(file)
	if err == nil {
		meta, err = snapshot.Read(plain, func(_ int64, r io.Reader) error { return use(r) })
	}
	switch {
	case file.err != nil:
		return meta, file.err
	case err == nil, errors.Is(err, backup.ErrKey):
		return meta, err
	case a.Serial > 0, errors.Is(err, state.ErrLaterRelease):
		return meta, fmt.Errorf("%w, but %w", errUnusable, err)
	}
	return meta, damage{err}
}

// fileReader ends with its context, and remembers a failure that is no fault of the archive.
type fileReader struct {
	ctx  context.Context
	from io.Reader
	err  error
}

func (r *fileReader) Read(p []byte) (int, error) {
	if r.err = context.Cause(r.ctx); r.err != nil {
		return 0, r.err
	}
	n, err := r.from.Read(p)
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		r.err = fmt.Errorf("cannot read a temporary file: %w", failed.Err)
	}
	return n, err
}

// verify reads an archive back as a restore would, with the key that new ones are saved under.
func (k *Keeper) verify(ctx context.Context, a backup.Archive) error {
	_, err := k.fetch(ctx, a, k.opts.Keys.First(), func(r io.Reader) error {
		_, err := state.Inspect(r)
		return err
	})
	return err
}

// pack writes an archive of one version of the state, which later writes do not wait for.
func (k *Keeper) pack(ctx context.Context, v *db.View, serial uint64, to io.Writer) error {
	return v.Stream(ctx, func(size int64, r io.Reader) error {
		meta := snapshot.Meta{Version: snapshot.Version, ID: fmt.Sprintf("backup-%d", serial), Index: v.Index(), Term: k.node.Term(), Size: size}
		out := bufio.NewWriterSize(to, 256<<10)
		if err := k.opts.Keys.Seal(out, func(w io.Writer) error { return snapshot.Write(w, meta, r) }); err != nil {
			return err
		}
		return out.Flush()
	})
}
