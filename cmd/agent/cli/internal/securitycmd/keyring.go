package securitycmd

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"flag"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/internal/model"
)

const keyringPath = "/v1/operator/keyring"

func keygenCommand() command.Command {
	return command.Command{
		Name: "keygen", Summary: "Print a new gossip key, for the encrypt setting",
		Setup: func(*flag.FlagSet) command.Action {
			return func(_ context.Context, env *command.Env, args []string) error {
				if err := command.WantArgs(args, 0, 0); err != nil {
					return err
				}
				key := make([]byte, 32)
				_, _ = rand.Read(key)
				_, err := fmt.Fprintln(env.Stdout, base64.StdEncoding.EncodeToString(key))
				return err
			}
		},
	}
}

func keyringCommand() command.Command {
	return command.Command{
		Name: "keyring", Summary: "List or change the gossip keys of every member",
		Help: "To rotate: -install the new key, -use it, then -remove the old one. Each step is safe to repeat.",
		Setup: func(fs *flag.FlagSet) command.Action {
			list := fs.Bool("list", false, "show the keys, and how many members have each")
			primary := fs.Bool("list-primary", false, "show the keys that members encrypt with")
			changes := []struct {
				key          *string
				method, done string
			}{
				{fs.String("install", "", "add this `key`"), http.MethodPost, "Installed the key on every member"},
				{fs.String("use", "", "encrypt with this `key`, which must be installed"), http.MethodPut, "Every member now encrypts with the key"},
				{fs.String("remove", "", "drop this `key`, which must not be in use"), http.MethodDelete, "Removed the key from every member"},
			}
			local := fs.Bool("local-only", false, "list only this datacenter's LAN pool")
			relay := fs.Uint("relay-factor", 0, "have each member also answer through this `many` others")
			return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, args []string) error {
				query := url.Values{"local-only": {strconv.FormatBool(*local)}, "relay-factor": {fmt.Sprint(*relay)}}
				var steps []func() error
				if *list || *primary {
					steps = append(steps, func() error { return listKeys(ctx, env, api, query, *primary) })
				}
				for _, c := range changes {
					if *c.key != "" {
						steps = append(steps, func() error {
							err := api.Exec(ctx, apiclient.Request{Method: c.method, Path: keyringPath, Query: query, Body: apiclient.JSON(struct{ Key string }{*c.key})})
							if err == nil {
								fmt.Fprintln(env.Stdout, c.done)
							}
							return err
						})
					}
				}
				if len(steps) != 1 || len(args) > 0 {
					return command.UsageError("give exactly one of -list, -list-primary, -install, -use and -remove")
				}
				return steps[0]()
			})
		},
	}
}

func listKeys(ctx context.Context, env *command.Env, api *apiclient.Client, query url.Values, primary bool) error {
	rings, err := apiclient.Get[[]model.Keyring](ctx, api, keyringPath, query)
	for _, ring := range rings {
		name, keys := ring.Datacenter+" (LAN)", ring.Keys
		if ring.WAN {
			name = "WAN"
		}
		if primary {
			keys = ring.PrimaryKeys
		}
		fmt.Fprintf(env.Stdout, "%s:\n", name)
		for _, key := range slices.Sorted(maps.Keys(keys)) {
			fmt.Fprintf(env.Stdout, "  %s [%d/%d]\n", key, keys[key], ring.NumNodes)
		}
	}
	return err
}
