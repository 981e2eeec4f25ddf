package calls

import (
	"example.com/muster/internal/capability"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// The operator's reports.
var (
	AutopilotState = rpc.NewRead[rpc.None, model.AutopilotState]("Operator.AutopilotState", capability.V2)
	OperatorUsage  = rpc.NewRead[rpc.None, model.DatacenterCensus]("Operator.Usage", capability.V2)
)
