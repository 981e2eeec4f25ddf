// Package kvcmd has the commands for keys, and for locks on them.
package kvcmd

import (
	"slices"

	"example.com/muster/cmd/agent/cli/internal/command"
)

// Commands lists this package's verbs.
func Commands() []command.Command {
	return slices.Concat(kvCommands(), lockCommands())
}
