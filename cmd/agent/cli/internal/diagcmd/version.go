package diagcmd

import (
	"context"
	"flag"
	"fmt"

	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/internal/version"
)

func versionCommand() command.Command {
	return command.Command{
		Name: "version", Summary: "Print Muster's version, and the level of Consul's API that it matches",
		Setup: func(fs *flag.FlagSet) command.Action {
			asJSON := command.FormatFlag(fs)
			return func(_ context.Context, env *command.Env, _ []string) error {
				revision := version.Revision()
				if *asJSON {
					return command.PrintJSON(env.Stdout, struct{ Version, Revision, ConsulAPI string }{version.Muster, revision, version.ConsulAPI})
				}
				fmt.Fprintf(env.Stdout, "Muster v%s\nConsul API v%s\n", version.Muster, version.ConsulAPI)
				if revision != "" {
					fmt.Fprintln(env.Stdout, "Revision", revision)
				}
				return nil
			}
		},
	}
}
