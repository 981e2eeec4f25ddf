// Package clustercmd has the operator's commands: membership, raft, recovery and snapshots.
package clustercmd

import (
	"slices"

	"example.com/muster/cmd/agent/cli/internal/command"
)

// Commands lists this package's verbs.
func Commands() []command.Command {
	return slices.Concat(
		[]command.Command{discoverCommand(), joinCommand(), membersCommand(), leaveCommand(), forceLeaveCommand(), reloadCommand(), recoverCommand()},
		operatorCommands(), snapshotCommands(),
	)
}
