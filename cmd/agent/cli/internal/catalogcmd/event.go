package catalogcmd

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/internal/model"
)

func eventCommands() []command.Command {
	return []command.Command{{
		Name: "event", Args: "[PAYLOAD]", Summary: "Fire a user event",
		Help: `
The event is gossiped to every agent of the datacenter. An agent keeps it if it
matches the filters, which are regular expressions.

  agent event -name deploy -service '^web$' v1.4.2`,
		Setup: setupEvent,
	}}
}

func setupEvent(fs *flag.FlagSet) command.Action {
	var e model.UserEvent
	fs.StringVar(&e.Name, "name", "", "`name` of the event (required)")
	fs.StringVar(&e.NodeFilter, "node", "", "only for nodes whose name matches this `regexp`")
	fs.StringVar(&e.ServiceFilter, "service", "", "only for nodes with a service that matches this `regexp`")
	fs.StringVar(&e.TagFilter, "tag", "", "with -service: the service must have a tag that matches this `regexp`")
	asJSON := command.FormatFlag(fs)
	return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, args []string) error {
		if err := command.WantArgs(args, 0, 1); err != nil {
			return err
		}
		if e.Name == "" {
			return command.UsageError("the event needs a -name")
		}
		if err := e.Validate(); err != nil {
			return command.UsageError(err.Error())
		}
		fired, _, err := apiclient.Call[model.UserEvent](ctx, api, apiclient.Request{
			Method: http.MethodPut, Path: "/v1/event/fire/" + e.Name,
			Query: url.Values{"node": {e.NodeFilter}, "service": {e.ServiceFilter}, "tag": {e.TagFilter}},
			Body:  strings.NewReader(strings.Join(args, "")),
		})
		if err != nil {
			return err
		}
		if *asJSON {
			return command.PrintJSON(env.Stdout, fired)
		}
		_, err = fmt.Fprintln(env.Stdout, "Event ID:", fired.ID)
		return err
	})
}
