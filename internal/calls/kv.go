package calls

import (
	"example.com/muster/internal/capability"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// KVKeysRequest asks for the keys under Prefix, each cut after the first Separator that follows it.
type KVKeysRequest struct {
	Prefix    string
	Separator string
}

// KVChangesRequest asks what has happened under Prefix after Since, which is the Meta.AsOf of an earlier read.
type KVChangesRequest struct {
	Prefix string
	Since  uint64
}

var (
	// KVChanges returns the keys written and deleted, in order, or fails with rpc.Gone. A stale read may fail so by mistake.
	KVChanges = rpc.NewRead[KVChangesRequest, []model.KVChange]("KV.Changes", capability.V2)
	// KVGet returns one key, or nil.
	KVGet = rpc.NewRead[string, *model.KVEntry]("KV.Get", capability.V1)
	// KVList returns the entries under a prefix, in order.
	KVList = rpc.NewRead[string, []*model.KVEntry]("KV.List", capability.V1)
	// KVKeys returns the names under a prefix, in order.
	KVKeys = rpc.NewRead[KVKeysRequest, []string]("KV.Keys", capability.V1)
	// KVApply runs one writing verb, and reports whether its condition held.
	KVApply = rpc.NewWrite[model.KVOp, bool]("KV.Apply", capability.V1)
)
