package agentcmd

import (
	"context"
	"errors"
	"flag"
	"fmt"

	"example.com/muster/agent/config"
	"example.com/muster/cmd/agent/cli/internal/command"
)

func validateCommand() command.Command {
	return command.Command{
		Name: "validate", Args: "PATH...", Summary: "Check config files and directories, join strings included, offline",
		Help: "The paths are read together, in order, as the agent would read them.\n\nExample:\n  agent validate /etc/muster.d",
		Setup: func(fs *flag.FlagSet) command.Action {
			quiet := fs.Bool("quiet", false, "print nothing on success")
			strict := fs.Bool("strict", false, "fail on any warning, such as a setting that is ignored")
			format := fs.String("config-format", "", "read every file in this `format`, hcl or json, whatever its extension")
			return func(_ context.Context, env *command.Env, args []string) error {
				if err := command.WantArgs(args, 1, -1); err != nil {
					return err
				}
				warnings, err := config.ValidateFormat(args, *format, env.ConfigOptions())
				if err == nil && *strict && len(warnings) > 0 {
					err = errors.New("-strict allows no warnings; correct or remove the settings above")
				}
				if err != nil || !*quiet {
					command.PrintWarnings(env, warnings)
				}
				if err == nil && !*quiet {
					fmt.Fprintln(env.Stdout, "Configuration is valid!")
				}
				return err
			}
		},
	}
}
