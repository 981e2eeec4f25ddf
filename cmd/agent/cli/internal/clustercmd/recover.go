package clustercmd

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"strings"

	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/internal/datadir"
	"example.com/muster/server"
)

func recoverCommand() command.Command {
	return command.Command{
		Name: "recover", Summary: "After a loss of quorum, make one stopped server the only voter",
		Help: `Without -yes it only shows what it would do. Stop every survivor, run that on each, and recover
only the one with the highest last term and, among those, the highest last index.
Use it only if a majority of the servers' data is gone for good.

Example:
  agent recover -data-dir=/var/lib/muster -yes`,
		Setup: func(fs *flag.FlagSet) command.Action {
			dir := fs.String("data-dir", "", "the survivor's data `directory`")
			yes := fs.Bool("yes", false, "do it")
			return func(_ context.Context, env *command.Env, args []string) error {
				if err := command.WantArgs(args, 0, 0); err != nil {
					return err
				}
				if *dir == "" {
					return command.UsageError("-data-dir is required")
				}
				return runRecover(env, *dir, *yes)
			}
		},
	}
}

func runRecover(env *command.Env, dir string, yes bool) error {
	plan, err := server.PlanRecovery(dir)
	if busy, ok := errors.AsType[*datadir.InUseError](err); ok {
		return fmt.Errorf("%s is in use by a running agent (pid %d); stop it first", busy.Path, busy.PID)
	}
	if err != nil {
		return err
	}
	fmt.Fprintf(env.Stdout, "Cluster:     %s\nLast term:   %d\nLast index:  %d\nOnly voter:  %s\nDropped:     %s\n\n",
		plan.ClusterID, plan.LastTerm, plan.LastIndex, plan.Survivor, cmp.Or(strings.Join(plan.Dropped, ", "), "none"))
	if plan.Doubt != "" {
		fmt.Fprintf(env.Stdout, "Warning: this folder may lack writes that the server acknowledged: %s.\n", plan.Doubt)
	}
	if !yes {
		fmt.Fprintln(env.Stdout, "Nothing was changed. Writes that only the dropped servers had would be lost.\n"+
			"Run it again with -yes on the survivor with the highest last term; if several have it, on the one with the highest last index.")
		return nil
	}
	if err := server.Recover(dir); err != nil {
		return err
	}
	fmt.Fprintln(env.Stdout, "Recovered. Start this server; it will adopt fresh servers as they join.\nDelete the data directory of each dropped server before it starts again, or it is refused.")
	return nil
}
