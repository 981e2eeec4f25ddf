package clustercmd

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

const autopilotPath = "/v1/operator/autopilot/configuration"

func operatorCommands() []command.Command {
	return []command.Command{
		{Name: "operator raft list-peers", Summary: "List the servers in raft, with or without a leader", Setup: setupListPeers},
		{
			Name: "operator raft remove-peer", Summary: "Take a dead server out of raft", Setup: setupRemovePeer,
			Help: "It needs a leader; without one, see 'agent recover'. A server that is still alive is adopted again.",
		},
		{Name: "operator raft transfer-leader", Summary: "Hand leadership to another voter", Setup: setupTransferLeader},
		{Name: "operator autopilot get-config", Summary: "Show the autopilot settings in force", Setup: setupAutopilotGet},
		{Name: "operator autopilot set-config", Summary: "Change autopilot settings; they then outrank the config files", Setup: setupAutopilotSet},
		{Name: "operator autopilot state", Summary: "Show each server's health, release, lag and disk, as the leader sees them", Setup: setupAutopilotState},
		{Name: "operator usage instances", Summary: "Count the nodes, services, instances, keys and sessions", Setup: setupUsage},
	}
}

func setupListPeers(fs *flag.FlagSet) command.Action {
	asJSON := command.FormatFlag(fs)
	return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, _ []string) error {
		c, err := apiclient.Get[model.RaftConfiguration](ctx, api, "/v1/operator/raft/configuration", nil)
		if err != nil {
			return err
		}
		if *asJSON {
			return command.PrintJSON(env.Stdout, c)
		}
		table := command.NewTable(env.Stdout)
		fmt.Fprintln(table, "Node\tID\tAddress\tState\tVoter\tRaftProtocol\tRelease")
		for _, s := range c.Servers {
			state := "follower"
			if s.Leader {
				state = "leader"
			}
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%t\t%s\t%s\n", s.Node, s.ID, cmp.Or(s.Address, "(unknown)"), state, s.Voter, s.ProtocolVersion, cmp.Or(s.Release, "(unknown)"))
		}
		if err := table.Flush(); err != nil {
			return err
		}
		// Scripts read the table, so this goes beside it.
		if slices.ContainsFunc(c.Servers, func(s model.RaftServer) bool { return s.Capability > c.Capability }) {
			fmt.Fprintf(env.Stderr, "An upgrade is unfinished: the cluster works as release %s until every server above runs a later one.\n", c.Capability.Release())
		}
		return nil
	})
}

func setupRemovePeer(fs *flag.FlagSet) command.Action {
	id := fs.String("id", "", "the server's raft `ID` or name")
	address := fs.String("address", "", "the server's RPC `address`")
	return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, args []string) error {
		if (*id == "") == (*address == "") || len(args) > 0 {
			return command.UsageError("give either -id or -address")
		}
		query := url.Values{"id": {*id}, "address": {*address}}
		if err := api.Exec(ctx, apiclient.Request{Method: http.MethodDelete, Path: "/v1/operator/raft/peer", Query: query}); err != nil {
			if strings.Contains(err.Error(), rpc.ErrNoLeader.Error()) {
				return fmt.Errorf("%w\nOnly a leader can remove a peer. 'agent info' names the missing voters; if they are gone for good, see 'agent recover -h'", err)
			}
			return err
		}
		fmt.Fprintf(env.Stdout, "Removed peer %q\n", cmp.Or(*id, *address))
		return nil
	})
}

func setupTransferLeader(fs *flag.FlagSet) command.Action {
	id := fs.String("id", "", "the new leader's raft `ID` or name (default: the voter that is furthest along)")
	return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, args []string) error {
		if err := command.WantArgs(args, 0, 0); err != nil {
			return err
		}
		if err := api.Exec(ctx, apiclient.Request{Method: http.MethodPost, Path: "/v1/operator/raft/transfer-leader", Query: url.Values{"id": {*id}}}); err != nil {
			return err
		}
		fmt.Fprintln(env.Stdout, "Success")
		return nil
	})
}

func setupAutopilotGet(fs *flag.FlagSet) command.Action {
	return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, _ []string) error {
		c, err := apiclient.Get[model.AutopilotConfig](ctx, api, autopilotPath, nil)
		if err == nil {
			fmt.Fprintf(env.Stdout, "CleanupDeadServers = %t\nLastContactThreshold = %s\nMaxTrailingLogs = %d\nMinQuorum = %d\nServerStabilizationTime = %s\n",
				c.CleanupDeadServers, c.LastContactThreshold, c.MaxTrailingLogs, c.MinQuorum, c.ServerStabilizationTime)
		}
		return err
	})
}

func setupAutopilotSet(fs *flag.FlagSet) command.Action {
	var c model.AutopilotConfig
	fs.BoolVar(&c.CleanupDeadServers, "cleanup-dead-servers", false, "remove dead servers")
	fs.DurationVar((*time.Duration)(&c.LastContactThreshold), "last-contact-threshold", 0, "how long a healthy server may go without hearing from the leader")
	fs.Uint64Var(&c.MaxTrailingLogs, "max-trailing-logs", 0, "how many `entries` a healthy server may be behind")
	fs.UintVar(&c.MinQuorum, "min-quorum", 0, "the fewest `voters` that clean-up leaves, if more than bootstrap_expect")
	fs.DurationVar((*time.Duration)(&c.ServerStabilizationTime), "server-stabilization-time", 0, "how long a new server must be healthy before it votes")
	return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, _ []string) (err error) {
		given := map[string]string{}
		fs.Visit(func(f *flag.Flag) { given[f.Name] = f.Value.String() })
		if c, err = apiclient.Get[model.AutopilotConfig](ctx, api, autopilotPath, nil); err != nil {
			return err
		}
		// The flags write into c, so setting them again lays them over what is in force.
		for name, value := range given {
			if err := fs.Set(name, value); err != nil {
				return err
			}
		}
		query := url.Values{"cas": {strconv.FormatUint(c.ModifyIndex, 10)}}
		ok, _, err := apiclient.Call[bool](ctx, api, apiclient.Request{Method: http.MethodPut, Path: autopilotPath, Query: query, Body: apiclient.JSON(c)})
		if err != nil {
			return err
		}
		if !ok {
			return fmt.Errorf("someone else changed the settings meanwhile; run the command again")
		}
		fmt.Fprintln(env.Stdout, "Configuration updated!")
		return nil
	})
}
