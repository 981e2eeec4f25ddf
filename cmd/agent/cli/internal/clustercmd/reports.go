package clustercmd

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"time"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/internal/model"
	"example.com/muster/internal/safetext"
)

func setupAutopilotState(fs *flag.FlagSet) command.Action {
	asJSON := command.FormatFlag(fs)
	return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, args []string) error {
		if err := command.WantArgs(args, 0, 0); err != nil {
			return err
		}
		st, err := apiclient.Get[model.AutopilotState](ctx, api, "/v1/operator/autopilot/state", nil)
		if err != nil {
			return err
		}
		if *asJSON {
			return command.PrintJSON(env.Stdout, st)
		}
		return printAutopilotState(env.Stdout, st)
	})
}

func printAutopilotState(w io.Writer, st model.AutopilotState) error {
	fmt.Fprintf(w, "Healthy:            %t\nFailure Tolerance:  %d\nLeader:             %s\n\n", st.Healthy, st.FailureTolerance, st.Leader)
	servers := slices.SortedFunc(maps.Values(st.Servers), func(a, b model.AutopilotServer) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
	})
	table, problems := command.NewTable(w), st.Problems
	fmt.Fprintln(table, "Name\tID\tAddress\tStatus\tHealthy\tGossip\tRelease\tLastContact\tLag\tDisk")
	for _, s := range servers {
		const unknown = "unknown"
		contact, lag := unknown, unknown
		if s.LastContact >= 0 {
			contact = s.LastContact.Std().Round(time.Millisecond).String()
		}
		if s.Lag != nil {
			lag = strconv.FormatUint(*s.Lag, 10)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%t\t%s\t%s\t%s\t%s\t%s\n", safetext.OneLine(cmp.Or(s.Name, unknown)), s.ID, cmp.Or(s.Address, unknown),
			s.Status, s.Healthy, s.NodeStatus, safetext.OneLine(cmp.Or(s.Version, unknown)), contact, lag, s.Disk)
		for _, p := range s.Troubles {
			if !slices.Contains(problems, p) {
				problems = append(problems, p)
			}
		}
	}
	if err := table.Flush(); err != nil {
		return err
	}
	for _, p := range problems {
		fmt.Fprintf(w, "\n%s\n", safetext.OneLine(fmt.Sprintf("%s: %s; %s", p.Reason, p.Detail, p.Hint)))
	}
	return nil
}

func setupUsage(fs *flag.FlagSet) command.Action {
	asJSON := command.FormatFlag(fs)
	everywhere := fs.Bool("all-datacenters", false, "count every datacenter")
	fs.Bool("billable", false, "accepted from Consul: the billable instances are always shown")
	return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, args []string) error {
		if err := command.WantArgs(args, 0, 0); err != nil {
			return err
		}
		query := url.Values{"global": {strconv.FormatBool(*everywhere)}}
		reply, err := apiclient.Get[struct{ Usage map[string]model.Census }](ctx, api, "/v1/operator/usage", query)
		if err != nil {
			return err
		}
		if *asJSON {
			return command.PrintJSON(env.Stdout, reply)
		}
		table := command.NewTable(env.Stdout)
		fmt.Fprintln(table, "Datacenter\tNodes\tServices\tInstances\tBillable\tKeys\tSessions")
		for _, name := range slices.Sorted(maps.Keys(reply.Usage)) {
			c := reply.Usage[name]
			fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%d\t%d\n",
				safetext.OneLine(name), c.Nodes, c.Services, c.ServiceInstances, c.BillableServiceInstances, c.KVEntries, c.Sessions)
		}
		return table.Flush()
	})
}
