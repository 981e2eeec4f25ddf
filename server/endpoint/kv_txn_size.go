package endpoint

import (
	"context"

	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/state"
)

const (
	// maxTxnTrees bounds what a transaction's get-tree operations return, since its reply is built whole.
	maxTxnTrees = 64 << 20
	// smallTxnTrees is about what a small read returns.
	smallTxnTrees = 512 << 10
	bytesPerRow   = 256
)

// expectReply makes a transaction that returns large trees wait among the large reads, or refuses it.
func expectReply(ctx context.Context, c *dispatch.Context, ops []model.TxnOp) error {
	size := treesSize(c, ops, smallTxnTrees)
	if size <= smallTxnTrees {
		return nil
	}
	if err := c.Expect(ctx, size/bytesPerRow); err != nil {
		return err
	}
	if treesSize(c, ops, maxTxnTrees) > maxTxnTrees {
		return rpc.Errorf(rpc.TooLarge, "the transaction's get-tree operations cover more than %d MiB, which is the limit; read the keys with ?recurse", maxTxnTrees>>20)
	}
	return nil
}

// treesSize stops counting once past limit.
func treesSize(c *dispatch.Context, ops []model.TxnOp, limit int) (size int) {
	for _, op := range ops {
		if op.KV != nil && op.KV.Verb == model.KVGetTree && size <= limit {
			size += state.KVTreeSize(c.View, op.KV.Key, limit-size)
		}
	}
	return size
}
