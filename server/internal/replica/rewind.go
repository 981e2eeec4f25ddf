package replica

import (
	"context"
	"io"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/capability"
	"example.com/muster/server/internal/consensus"
	"example.com/muster/server/state"
)

// rewind restores a backup in such a way that no write from before is applied a second time.
func (r *Replica) rewind(ctx context.Context, n *consensus.Node, meta raft.SnapshotMeta, data io.Reader) (err error) {
	if r.Level() >= capability.V2 {
		if data, meta.Size, err = state.Rewound(data, meta.Size); err != nil {
			return err
		}
	}
	return n.Restore(ctx, &meta, data)
}
