package cli

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"strings"

	"example.com/muster/internal/apiclient"
)

func reloadCommand() command {
	return command{
		name: "reload", summary: "Make the agent read its config again",
		help: "A bad config leaves the old one in force. Changes that need a restart are named. SIGHUP does the same.",
		setup: func(fs *flag.FlagSet) action {
			return withAPI(fs, func(ctx context.Context, env *Env, api *apiclient.Client, args []string) error {
				if err := wantArgs(args, 0, 0); err != nil {
					return err
				}
				result, _, err := apiclient.Call[struct{ NeedRestart []string }](ctx, api, apiclient.Request{Method: http.MethodPut, Path: "/v1/agent/reload"})
				if err != nil {
					return err
				}
				fmt.Fprintln(env.Stdout, "Configuration reloaded")
				if len(result.NeedRestart) > 0 {
					fmt.Fprintln(env.Stdout, "These changes need a restart:", strings.Join(result.NeedRestart, ", "))
				}
				return nil
			})
		},
	}
}
