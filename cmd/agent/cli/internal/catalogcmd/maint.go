package catalogcmd

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/internal/model"
)

func maintCommands() []command.Command {
	return []command.Command{{
		Name:    "maint",
		Summary: "Show or change maintenance mode of this node or one of its services",
		Help: `Maintenance mode takes the node or service out of DNS and healthy results until
it is disabled, across restarts too. With no options, lists what is in maintenance.

  agent maint -enable -service web -reason "deploying v2"`,
		Setup: maintSetup,
	}}
}

func maintSetup(fs *flag.FlagSet) command.Action {
	enable := fs.Bool("enable", false, "turn maintenance mode on")
	disable := fs.Bool("disable", false, "turn maintenance mode off")
	reason := fs.String("reason", "", "`text` that says why, with -enable")
	service := fs.String("service", "", "`ID` of the service (default: the whole node)")
	return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, args []string) error {
		switch err := command.WantArgs(args, 0, 0); {
		case err != nil:
			return err
		case *enable && *disable:
			return command.UsageError("give only one of -enable and -disable")
		case *reason != "" && !*enable:
			return command.UsageError("-reason needs -enable")
		case *service != "" && !*enable && !*disable:
			return command.UsageError("-service needs -enable or -disable")
		case !*enable && !*disable:
			return maintList(ctx, env, api)
		}
		state := "disabled"
		if *enable {
			state = "enabled"
		}
		path, done := "/v1/agent/maintenance", "Node maintenance is now "+state
		if *service != "" {
			path, done = "/v1/agent/service/maintenance/"+*service, fmt.Sprintf("Service maintenance is now %s for %q", state, *service)
		}
		query := url.Values{"enable": {strconv.FormatBool(*enable)}, "reason": {*reason}}
		if err := api.Exec(ctx, apiclient.Request{Method: http.MethodPut, Path: path, Query: query}); err != nil {
			return err
		}
		fmt.Fprintln(env.Stdout, done)
		return nil
	})
}

func maintList(ctx context.Context, env *command.Env, api *apiclient.Client) error {
	checks, err := apiclient.Get[map[string]model.HealthCheck](ctx, api, "/v1/agent/checks", nil)
	if err != nil {
		return err
	}
	for _, id := range slices.Sorted(maps.Keys(checks)) {
		switch c := checks[id]; {
		case id == model.NodeMaintCheckID:
			fmt.Fprintf(env.Stdout, "Node:\n  Name:   %s\n  Reason: %s\n\n", c.Node, c.Notes)
		case strings.HasPrefix(id, model.ServiceMaintCheckPrefix):
			fmt.Fprintf(env.Stdout, "Service:\n  ID:     %s\n  Reason: %s\n\n", c.ServiceID, c.Notes)
		}
	}
	return nil
}
