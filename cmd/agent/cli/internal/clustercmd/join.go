package clustercmd

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"

	"golang.org/x/sync/errgroup"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/cmd/agent/cli/internal/command"
)

func joinCommand() command.Command {
	return command.Command{
		Name: "join", Args: "SOURCE...", Summary: "Tell the agent to join others, once",
		Help: `A source is anything that retry_join takes. The agent looks it up, with its own credentials. One that
runs a program, reads a file or names an endpoint is looked up by this command instead.

Example:
  agent join 10.0.1.5 'provider=aws tag_key=Role tag_value=server'`,
		Setup: func(fs *flag.FlagSet) command.Action {
			wan := fs.Bool("wan", false, "join this server to the servers of another datacenter")
			return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, args []string) error {
				if err := command.WantArgs(args, 1, -1); err != nil {
					return err
				}
				return runJoin(ctx, env, api, args, *wan)
			})
		},
	}
}

func runJoin(ctx context.Context, env *command.Env, api *apiclient.Client, args []string, wan bool) error {
	sources, err := parseSources(env, args)
	if err != nil {
		return err
	}
	port := uint16(defaultLANPort)
	if wan {
		port = defaultWANPort
	}
	joined := 0
	for i, source := range sources {
		entries := args[i : i+1]
		if _, err := env.Providers.ParseRemote(args[i]); errors.Is(err, retryjoin.ErrLocalOnly) {
			found, err := source.Lookup(ctx, port)
			reportLookup(env, source, found, err)
			entries = nil
			for _, addr := range found.Addrs {
				entries = append(entries, addr.String())
			}
		}
		counts, errs := joinEach(ctx, api, entries, wan)
		for k, err := range errs {
			if _, ok := errors.AsType[*apiclient.UnreachableError](err); ok {
				return err
			}
			if joined += counts[k]; err != nil {
				fmt.Fprintf(env.Stderr, "Error joining %s: %v\n", source, err)
			} else if counts[k] == 0 {
				fmt.Fprintf(env.Stderr, "%s: %s: that is this agent's own address\n", source, retryjoin.ReasonOnlySelf)
			}
		}
	}
	if joined == 0 {
		return errors.New("failed to join any nodes")
	}
	fmt.Fprintf(env.Stdout, "Successfully joined cluster by contacting %d nodes.\n", joined)
	return nil
}

// joinEach sends the entries side by side, since each silent address costs seconds.
func joinEach(ctx context.Context, api *apiclient.Client, entries []string, wan bool) ([]int, []error) {
	counts, errs := make([]int, len(entries)), make([]error, len(entries))
	var calls errgroup.Group
	calls.SetLimit(16)
	for i, entry := range entries {
		calls.Go(func() error {
			result, _, err := apiclient.Call[struct{ Joined int }](ctx, api, apiclient.Request{
				Method: http.MethodPut, Path: "/v1/agent/join/", Query: wanQuery(wan),
				Body: apiclient.JSON(struct{ Source string }{entry}),
			})
			counts[i], errs[i] = result.Joined, err
			return nil
		})
	}
	_ = calls.Wait() // each entry has its own error
	return counts, errs
}
