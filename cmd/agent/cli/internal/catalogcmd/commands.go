// Package catalogcmd has the commands for nodes and services, and for watches and events.
package catalogcmd

import (
	"slices"

	"example.com/muster/cmd/agent/cli/internal/command"
)

// Commands lists this package's verbs.
func Commands() []command.Command {
	return slices.Concat(catalogCommands(), servicesCommands(), maintCommands(), watchCommands(), eventCommands())
}
