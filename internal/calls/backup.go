package calls

import (
	"example.com/muster/internal/capability"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// BackupStatus asks how the scheduled backups are doing.
var BackupStatus = rpc.NewRead[rpc.None, model.BackupStatus]("Operator.BackupStatus", capability.V2)
