package calls

import (
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// KVKeysRequest asks for the keys under Prefix, each cut after the first Separator that follows it.
type KVKeysRequest struct {
	Prefix    string
	Separator string
}

const (
	// KVGet returns one key, or nil.
	KVGet rpc.Read[string, *model.KVEntry] = "KV.Get"
	// KVList returns the entries under a prefix, in order.
	KVList rpc.Read[string, []*model.KVEntry] = "KV.List"
	// KVKeys returns the names under a prefix, in order.
	KVKeys rpc.Read[KVKeysRequest, []string] = "KV.Keys"
	// KVApply runs one writing verb, and reports whether its condition held.
	KVApply rpc.Write[model.KVOp, bool] = "KV.Apply"
)
