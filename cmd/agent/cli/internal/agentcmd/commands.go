// Package agentcmd runs the agent under a supervisor, and checks its config.
package agentcmd

import "example.com/muster/cmd/agent/cli/internal/command"

// Commands lists this package's verbs.
func Commands() []command.Command {
	return []command.Command{Agent(nil), demoCommand(), validateCommand()}
}
