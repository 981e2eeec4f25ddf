package cli

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"net/url"
	"strconv"

	"example.com/muster/internal/apiclient"
)

func leaveCommand() command {
	return command{
		name: "leave", summary: "Take the agent out of the cluster, and stop it",
		help: "A server also leaves raft, so the cluster needs one vote fewer. To restart one, just stop it.",
		setup: func(fs *flag.FlagSet) action {
			return withAPI(fs, func(ctx context.Context, env *Env, api *apiclient.Client, args []string) error {
				if err := wantArgs(args, 0, 0); err != nil {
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

func forceLeaveCommand() command {
	return command{
		name: "force-leave", args: "NODE", summary: "Declare that a failed member is gone for good",
		help: "The node leaves the catalog and, if it is a server, raft. One that is in fact alive stays.",
		setup: func(fs *flag.FlagSet) action {
			prune := fs.Bool("prune", false, "also drop it from the list of members")
			wan := fs.Bool("wan", false, "look only in the WAN pool")
			return withAPI(fs, func(ctx context.Context, _ *Env, api *apiclient.Client, args []string) error {
				if err := wantArgs(args, 1, 1); err != nil {
					return err
				}
				query := url.Values{"prune": {strconv.FormatBool(*prune)}, "wan": {strconv.FormatBool(*wan)}}
				return api.Exec(ctx, apiclient.Request{Method: http.MethodPut, Path: "/v1/agent/force-leave/" + args[0], Query: query})
			})
		},
	}
}
