// Package migratecmd moves a live Consul cluster into Muster, through the HTTP APIs of both.
//
// The commands keep no state. What has moved is in Muster's replicated state, which also enforces it, and each
// round compares the two clusters afresh, so any of them can be killed and run again, or run twice at once.
package migratecmd

import (
	"cmp"
	"context"
	"flag"
	"time"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/cmd/agent/cli/internal/command"
)

// Commands returns the commands.
func Commands() []command.Command {
	return []command.Command{
		{Name: "migrate", Summary: "Move a live Consul cluster into this one", Setup: followCommand,
			Help: "It reports what will and will not move, and copies it. It then keeps the catalog mirrored both ways, and\n" +
				"has keys, ACLs and queries follow Consul, until the migration ends. It can be stopped and run again.\n" +
				"Its subcommands are status, hold, cutover, finish and abort. docs/migrating.md has the steps.\n\n" +
				"  agent migrate -consul-addr old.example:8500 -consul-token-file consul.token"},
		{Name: "migrate status", Summary: "Show what has moved, and writes that still reach Consul", Setup: statusCommand,
			Help: "It exits with 2 if keys that Muster owns have been written in Consul."},
		{Name: "migrate hold", Args: "NODE", Summary: "Keep a machine's services in both catalogs while its agent is replaced", Setup: holdCommand,
			Help: "Run it just before stopping Consul on that machine. Until Muster starts there, or the time is up, its\nservices keep their last health."},
		{Name: "migrate cutover", Args: "[PREFIX]", Summary: "Make Muster the owner of the keys under a prefix, or of everything", Setup: cutoverCommand,
			Help: "Stop what writes or locks those keys in Consul first. It is refused while one is locked or being written.\n\n" +
				"  agent migrate cutover -consul-addr old.example:8500 app/web/"},
		{Name: "migrate finish", Summary: "End the migration, and remove the mirrored entries", Setup: finishCommand,
			Help: "External services become Muster's own."},
		{Name: "migrate abort", Summary: "Give the migration up, and remove the mirrored entries and copied keys", Setup: abortCommand,
			Help: "Prefixes that have been cut over stay in Muster, and so do the copied ACLs and queries."},
	}
}

// action runs a command that talks to both clusters.
type action func(ctx context.Context, env *command.Env, m *mover, args []string) error

// withClusters adds the flags that find Consul to those that find Muster.
func withClusters(fs *flag.FlagSet, act action) command.Action {
	addr := fs.String("consul-addr", "", "`address` of Consul's HTTP API, best a server's (MIGRATE_CONSUL_ADDR)")
	tokenFile := fs.String("consul-token-file", "", "`file` that holds Consul's management token (or the token in MIGRATE_CONSUL_TOKEN)")
	caFile := fs.String("consul-ca-file", "", "CA `file` for HTTPS to Consul")
	cert := fs.String("consul-client-cert", "", "client certificate `file` for HTTPS to Consul")
	key := fs.String("consul-client-key", "", "client key `file` for HTTPS to Consul")
	serverName := fs.String("consul-tls-server-name", "", "`name` to expect in Consul's certificate")
	return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, args []string) (err error) {
		o := apiclient.Options{
			Addr: cmp.Or(*addr, env.Getenv("MIGRATE_CONSUL_ADDR")), Token: env.Getenv("MIGRATE_CONSUL_TOKEN"),
			HTTPS: *caFile != "" || *cert != "", CertFile: *cert, KeyFile: *key, ServerName: *serverName,
		}
		if o.Addr == "" {
			return command.UsageError("name Consul with -consul-addr or MIGRATE_CONSUL_ADDR")
		}
		if *caFile != "" {
			o.CAFiles = []string{*caFile}
		}
		if *tokenFile != "" {
			if o.Token, err = command.ChooseToken(env, "", *tokenFile); err != nil {
				return err
			}
		}
		consul, err := apiclient.New(o)
		if err != nil {
			return err
		}
		return act(ctx, env, &mover{consul: side{"Consul", consul}, muster: side{"Muster", api}}, args)
	})
}

func followCommand(fs *flag.FlagSet) command.Action {
	dryRun := fs.Bool("dry-run", false, "only report what would move")
	var keep command.ListFlag
	fs.Var(&keep, "keep", "`prefix` of keys that Muster owns from the start, and that are not copied (repeatable)")
	return withClusters(fs, func(ctx context.Context, env *command.Env, m *mover, args []string) error {
		if err := command.WantArgs(args, 0, 0); err != nil {
			return err
		}
		if err := m.start(ctx, env.Stdout, keep, *dryRun); err != nil || *dryRun {
			return err
		}
		return m.follow(ctx, newProgress(env.Stdout, env.Stderr))
	})
}

func statusCommand(fs *flag.FlagSet) command.Action {
	asJSON := command.FormatFlag(fs)
	return withClusters(fs, func(ctx context.Context, env *command.Env, m *mover, args []string) error {
		if err := command.WantArgs(args, 0, 0); err != nil {
			return err
		}
		return m.printStatus(ctx, env.Stdout, *asJSON)
	})
}

func holdCommand(fs *flag.FlagSet) command.Action {
	length := fs.Duration("for", 5*time.Minute, "longest `time` that the machine may be without an agent")
	return withClusters(fs, func(ctx context.Context, env *command.Env, m *mover, args []string) error {
		if err := command.WantArgs(args, 1, 1); err != nil {
			return err
		}
		if *length < time.Second || *length > time.Hour {
			return command.UsageError("-for must be between 1s and 1h")
		}
		return m.hold(ctx, env.Stdout, args[0], time.Now().Add(*length))
	})
}

func cutoverCommand(fs *flag.FlagSet) command.Action {
	all := fs.Bool("all", false, "cut over every key that is left, and the ACLs and queries")
	quiet := fs.Duration("quiet", 2*time.Second, "`time` for which nothing may write the keys in Consul")
	return withClusters(fs, func(ctx context.Context, env *command.Env, m *mover, args []string) error {
		if err := command.WantArgs(args, 0, 1); err != nil {
			return err
		}
		prefix := ""
		if len(args) == 1 {
			prefix = args[0]
		}
		if *all != (prefix == "") {
			return command.UsageError("give either a prefix or -all")
		}
		if err := checkPrefix(prefix); err != nil {
			return err
		}
		return m.cutOver(ctx, env.Stdout, prefix, *quiet)
	})
}

func finishCommand(fs *flag.FlagSet) command.Action {
	force := fs.Bool("force", false, "finish although Consul's agents still have services, or keys were written there after their cut-over")
	gone := fs.Bool("consul-is-gone", false, "take every copy as it is; only if Consul has stopped for good")
	return withClusters(fs, func(ctx context.Context, env *command.Env, m *mover, args []string) error {
		if err := command.WantArgs(args, 0, 0); err != nil {
			return err
		}
		if *gone {
			return m.seize(ctx, env.Stdout)
		}
		return m.finish(ctx, env.Stdout, *force)
	})
}

func abortCommand(fs *flag.FlagSet) command.Action {
	return withClusters(fs, func(ctx context.Context, env *command.Env, m *mover, args []string) error {
		if err := command.WantArgs(args, 0, 0); err != nil {
			return err
		}
		return m.abort(ctx, env.Stdout)
	})
}
