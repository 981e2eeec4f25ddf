package calls

import (
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

const (
	// TxnRead runs operations that write nothing against one version of the state.
	TxnRead rpc.Read[[]model.TxnOp, model.TxnResponse] = "Txn.Read"
	// TxnApply runs all of the operations or none.
	TxnApply rpc.Write[[]model.TxnOp, model.TxnResponse] = "Txn.Apply"
)
