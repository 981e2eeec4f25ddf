package calls

import (
	"example.com/muster/internal/capability"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

var (
	// TxnRead runs operations that write nothing against one version of the state.
	TxnRead = rpc.NewRead[[]model.TxnOp, model.TxnResponse]("Txn.Read", capability.V1)
	// TxnApply runs all of the operations or none.
	TxnApply = rpc.NewWrite[[]model.TxnOp, model.TxnResponse]("Txn.Apply", capability.V1)
)
