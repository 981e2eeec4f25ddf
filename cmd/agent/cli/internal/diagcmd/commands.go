// Package diagcmd has the commands that tell how an agent fares, and why.
package diagcmd

import "example.com/muster/cmd/agent/cli/internal/command"

// Commands lists this package's verbs.
func Commands() []command.Command {
	return []command.Command{infoCommand(), doctorCommand(), topCommand(), waitCommand(), debugCommand(), monitorCommand(), versionCommand()}
}
