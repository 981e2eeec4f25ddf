package cli

import (
	"context"
	"flag"
	"fmt"

	"example.com/muster/agent/config"
)

func validateCommand() command {
	return command{
		name: "validate", args: "PATH...", summary: "Check config files and directories, join strings included, offline",
		help: "The paths are read together, in order, as the agent would read them.\n\nExample:\n  agent validate /etc/muster.d",
		setup: func(fs *flag.FlagSet) action {
			quiet := fs.Bool("quiet", false, "print nothing on success")
			format := fs.String("config-format", "", "read every file in this `format`, hcl or json, whatever its extension")
			return func(_ context.Context, env *Env, args []string) error {
				if err := wantArgs(args, 1, -1); err != nil {
					return err
				}
				warnings, err := config.ValidateFormat(args, *format, env.configOptions())
				if err != nil || !*quiet {
					printWarnings(env, warnings)
				}
				if err == nil && !*quiet {
					fmt.Fprintln(env.Stdout, "Configuration is valid!")
				}
				return err
			}
		},
	}
}
