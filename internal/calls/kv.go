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

var (
	// KVGet returns one key, or nil.
	KVGet = rpc.NewRead[string, *model.KVEntry]("KV.Get", capability.V1)
	// KVList returns the entries under a prefix, in order.
	KVList = rpc.NewRead[string, []*model.KVEntry]("KV.List", capability.V1)
	// KVKeys returns the names under a prefix, in order.
	KVKeys = rpc.NewRead[KVKeysRequest, []string]("KV.Keys", capability.V1)
	// KVApply runs one writing verb, and reports whether its condition held.
	KVApply = rpc.NewWrite[model.KVOp, bool]("KV.Apply", capability.V1)
)
