// Package securitycmd has the commands for ACLs, certificates and gossip keys.
package securitycmd

import (
	"slices"

	"example.com/muster/cmd/agent/cli/internal/command"
)

// Commands lists this package's verbs.
func Commands() []command.Command {
	return slices.Concat(
		[]command.Command{keygenCommand(), keyringCommand()},
		aclCommands(), tlsCommands(), secretCommands(), admissionCommands(),
	)
}
