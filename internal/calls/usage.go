package calls

import (
	"example.com/muster/internal/capability"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// OperatorTop gives what callers have lately cost the server that receives it. It is never queued or limited.
var OperatorTop = rpc.NewRead[rpc.None, model.Top]("Operator.Top", capability.V2)
