package clustercmd

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"net/url"
	"strconv"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/cmd/agent/cli/internal/command"
)

func leaveCommand() command.Command {
	return command.Command{
		Name: "leave", Summary: "Take the agent out of the cluster, and stop it",
		Help: "A server also leaves raft, so the cluster needs one vote fewer. To restart one, just stop it.",
		Setup: func(fs *flag.FlagSet) command.Action {
			return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, args []string) error {
				if err := command.WantArgs(args, 0, 0); err != nil {
					return err
				}
				if err := api.Exec(ctx, apiclient.Request{Method: http.MethodPut, Path: "/v1/agent/leave"}); err != nil {
					return err
				}
				fmt.Fprintln(env.Stdout, "Graceful leave complete")
				return nil
			})
		},
	}
}

func forceLeaveCommand() command.Command {
	return command.Command{
		Name: "force-leave", Args: "NODE", Summary: "Declare that a failed member is gone for good",
		Help: "The node leaves the catalog and, if it is a server, raft. One that is in fact alive stays.",
		Setup: func(fs *flag.FlagSet) command.Action {
			prune := fs.Bool("prune", false, "also drop it from the list of members")
			wan := fs.Bool("wan", false, "look only in the WAN pool")
			return command.WithAPI(fs, func(ctx context.Context, _ *command.Env, api *apiclient.Client, args []string) error {
				if err := command.WantArgs(args, 1, 1); err != nil {
					return err
				}
				query := url.Values{"prune": {strconv.FormatBool(*prune)}, "wan": {strconv.FormatBool(*wan)}}
				return api.Exec(ctx, apiclient.Request{Method: http.MethodPut, Path: "/v1/agent/force-leave/" + args[0], Query: query})
			})
		},
	}
}
