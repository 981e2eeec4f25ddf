package catalogcmd

import (
	"context"
	"flag"
	"fmt"
	"strconv"
	"strings"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/agent/watch"
	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/internal/model"
)

func watchCommands() []command.Command {
	return []command.Command{{
		Name:    "watch",
		Args:    "[COMMAND...]",
		Summary: "Run a command whenever a key, a service or the like changes",
		Help: `COMMAND runs at once and after each change, with the result as JSON on its
standard input and the index in CONSUL_INDEX. The watch ends if COMMAND fails.
With no COMMAND, prints the current result.

  agent watch -type service -service web -passingonly true ./update-proxy`,
		Setup: watchSetup,
	}}
}

func watchSetup(fs *flag.FlagSet) command.Action {
	var def model.WatchDefinition
	fs.StringVar(&def.Type, "type", "", "`what` to watch: key, keyprefix, services, nodes, service, checks or event")
	fs.StringVar(&def.Key, "key", "", "the `key`, for type key")
	fs.StringVar(&def.Prefix, "prefix", "", "the `prefix`, for type keyprefix")
	fs.BoolVar(&def.Changes, "changes", false, "after the first run, pass only the keys written and deleted, for type keyprefix")
	fs.StringVar(&def.Service, "service", "", "service `name`, for types service and checks")
	fs.Var((*command.ListFlag)(&def.Tags), "tag", "a `tag` that instances must have, for type service; may be repeated")
	// As in Consul this takes a value, so that "-passingonly true" does not run the program true.
	fs.Func("passingonly", "`true` to leave out unhealthy instances, for type service", func(v string) (err error) {
		if def.PassingOnly, err = strconv.ParseBool(v); err != nil {
			return fmt.Errorf("write -passingonly true or -passingonly false")
		}
		return nil
	})
	fs.StringVar(&def.State, "state", "", "check `state`, for type checks")
	fs.StringVar(&def.Name, "name", "", "event `name`, for type event")
	fs.StringVar(&def.Filter, "filter", "", "filter `expression`, for types services, nodes, service and checks")
	shell := fs.Bool("shell", true, "join the words of COMMAND and give them to the shell")
	return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, args []string) error {
		if err := def.ValidateQuery(); err != nil {
			return command.UsageError(err.Error())
		}
		// Later failures are waited out, but a wrong address or token should not be.
		current, err := watch.Fetch(ctx, api, &def)
		if err != nil {
			return err
		}
		if len(args) == 0 {
			return command.PrintJSON(env.Stdout, current.JSON)
		}
		if *shell {
			def.Handler = strings.Join(args, " ")
		} else {
			def.Args = args
		}
		log := hclog.New(&hclog.LoggerOptions{Output: env.Stderr})
		return watch.Follow(ctx, api, &def, log, func(ctx context.Context, update watch.Update) error {
			if err := watch.Handle(ctx, &def, update, env.Stdout, env.Stderr); err != nil {
				return fmt.Errorf("the handler failed: %w", err)
			}
			return nil
		})
	})
}
