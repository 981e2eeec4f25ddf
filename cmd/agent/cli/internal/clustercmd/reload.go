package clustercmd

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"strings"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/cmd/agent/cli/internal/command"
)

func reloadCommand() command.Command {
	return command.Command{
		Name: "reload", Summary: "Make the agent read its config again",
		Help: "A bad config leaves the old one in force. Changes that need a restart are named. SIGHUP does the same.",
		Setup: func(fs *flag.FlagSet) command.Action {
			return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, args []string) error {
				if err := command.WantArgs(args, 0, 0); err != nil {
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
