package securitycmd

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"strings"
	"time"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/safetext"
)

func admissionCommands() []command.Command {
	return []command.Command{
		{
			Name: "join-token create", Summary: "Make a token that lets a machine with no other identity join",
			Help: `It prints the secret alone, once. Put it in the client's auto_config.intro_token_file, or CONSUL_INTRO_TOKEN.

Example:
  agent join-token create -uses=10 -ttl=2h -node='web-*' > join.token`,
			Setup: setupJoinToken,
		},
		tableCommand("join-token list", "List the join tokens", "/v1/operator/join-tokens", "ID\tNode\tUses left\tExpires\tDescription", func(t model.JoinToken) []string {
			return []string{t.ID, t.Node, fmt.Sprint(t.UsesLeft), t.ExpirationTime.Format(time.RFC3339), t.Description}
		}),
		removeCommand("join-token delete", "ID", "Delete a join token; the nodes that it admitted stay", "/v1/operator/join-token/", "Deleted the join token"),
		tableCommand("admission list", "List the nodes that joined by their identity", "/v1/operator/admissions", "Node\tAddress\tMethod\tIdentity", func(a model.Admission) []string {
			return []string{a.Node, a.Address, a.Method, a.Subject}
		}),
		removeCommand("admission revoke", "NODE", "Delete an admitted node's token, and free its name", "/v1/operator/admission/",
			"Revoked. The node gets in again if its proof is still accepted. To take the gossip key from it, shut it out of the network and then rotate that"),
	}
}

func setupJoinToken(fs *flag.FlagSet) command.Action {
	var q calls.JoinTokenRequest
	fs.IntVar(&q.Uses, "uses", 1, "the `number` of machines that it admits")
	ttl := fs.Duration("ttl", time.Hour, "how long it works")
	fs.StringVar(&q.Node, "node", "*", "the `name` that it admits; a final * stands for any text")
	fs.StringVar(&q.Description, "description", "", "`text` for the list")
	asJSON := command.FormatFlag(fs)
	return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, args []string) error {
		if err := command.WantArgs(args, 0, 0); err != nil {
			return err
		}
		if q.TTL = model.Duration(*ttl); q.Uses < 1 || *ttl <= 0 {
			return command.UsageError("-uses and -ttl must be above zero: no join token is endless")
		}
		t, _, err := apiclient.Call[model.NewJoinToken](ctx, api, apiclient.Request{Method: http.MethodPut, Path: "/v1/operator/join-token", Body: apiclient.JSON(q)})
		switch {
		case err != nil:
			return err
		case *asJSON:
			return command.PrintJSON(env.Stdout, t)
		}
		fmt.Fprintf(env.Stderr, "Join token %s: uses: %d; expires: %s\n", t.ID, t.UsesLeft, t.ExpirationTime.Format(time.RFC3339))
		_, err = fmt.Fprintln(env.Stdout, t.Secret)
		return err
	})
}

func tableCommand[T any](name, summary, path, header string, row func(T) []string) command.Command {
	return command.Command{Name: name, Summary: summary, Setup: func(fs *flag.FlagSet) command.Action {
		asJSON := command.FormatFlag(fs)
		return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, args []string) error {
			if err := command.WantArgs(args, 0, 0); err != nil {
				return err
			}
			list, err := apiclient.Get[[]T](ctx, api, path, nil)
			switch {
			case err != nil:
				return err
			case *asJSON:
				return command.PrintJSON(env.Stdout, list)
			}
			table := command.NewTable(env.Stdout)
			fmt.Fprintln(table, header)
			for _, item := range list {
				cells := row(item)
				for i := range cells {
					cells[i] = safetext.OneLine(cells[i])
				}
				fmt.Fprintln(table, strings.Join(cells, "\t"))
			}
			return table.Flush()
		})
	}}
}

func removeCommand(name, arg, summary, path, done string) command.Command {
	return command.Command{Name: name, Args: arg, Summary: summary, Setup: func(fs *flag.FlagSet) command.Action {
		return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, args []string) error {
			if err := command.WantArgs(args, 1, 1); err != nil {
				return err
			}
			if strings.HasPrefix(args[0], model.JoinTokenPrefix) {
				return command.UsageError("that is a join token's secret; 'agent join-token list' shows the IDs")
			}
			if err := api.Exec(ctx, apiclient.Request{Method: http.MethodDelete, Path: path + args[0]}); err != nil {
				return err
			}
			_, err := fmt.Fprintln(env.Stdout, done)
			return err
		})
	}}
}
