package cli

import (
	"context"
	"flag"
	"fmt"

	"example.com/muster/internal/version"
)

func versionCommand() command {
	return command{
		name: "version", summary: "Print Muster's version, and the level of Consul's API that it matches",
		setup: func(fs *flag.FlagSet) action {
			asJSON := formatFlag(fs)
			return func(_ context.Context, env *Env, _ []string) error {
				revision := version.Revision()
				if *asJSON {
					return printJSON(env.Stdout, struct{ Version, Revision, ConsulAPI string }{version.Muster, revision, version.ConsulAPI})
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
