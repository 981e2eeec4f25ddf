package clustercmd

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/cmd/agent/cli/internal/command"
)

const defaultLANPort, defaultWANPort = 8301, 8302

func discoverCommand() command.Command {
	return command.Command{
		Name: "discover", Args: "SOURCE...", Summary: "Run join sources once and print the addresses that they find",
		Help: `Prints sorted, distinct host:port lines; the default port is 8301. What was skipped, and why, goes
to standard error. Exits 1 if a source fails or nothing is found. No agent is needed.

Example:
  agent discover 'provider=aws tag_key=Role tag_value=server'`,
		Setup: func(*flag.FlagSet) command.Action { return runDiscover },
	}
}

// parseSources reads every entry before any is run.
func parseSources(env *command.Env, entries []string) ([]*retryjoin.Source, error) {
	sources := make([]*retryjoin.Source, len(entries))
	for i, entry := range entries {
		source, err := env.Providers.Parse(entry)
		if err != nil {
			return nil, fmt.Errorf("source %d: %w", i+1, err)
		}
		for _, w := range source.Warnings() {
			fmt.Fprintf(env.Stderr, "Warning: source %d: %s\n", i+1, w)
		}
		sources[i] = source
	}
	return sources, nil
}

func runDiscover(ctx context.Context, env *command.Env, args []string) error {
	if err := command.WantArgs(args, 1, -1); err != nil {
		return err
	}
	sources, err := parseSources(env, args)
	if err != nil {
		return err
	}
	found, errs := make([]retryjoin.Found, len(sources)), make([]error, len(sources))
	var wg sync.WaitGroup
	for i, source := range sources {
		wg.Go(func() { found[i], errs[i] = source.Lookup(ctx, defaultLANPort) })
	}
	wg.Wait()
	var addrs []netip.AddrPort
	failed := false
	for i, source := range sources {
		addrs = append(addrs, found[i].Addrs...)
		reportLookup(env, source, found[i], errs[i])
		if e, ok := errors.AsType[*retryjoin.Error](errs[i]); ok && e.Reason != retryjoin.ReasonNoAddresses {
			failed = true
		}
	}
	slices.SortFunc(addrs, netip.AddrPort.Compare)
	for _, addr := range slices.Compact(addrs) {
		fmt.Fprintln(env.Stdout, addr)
	}
	if failed || len(addrs) == 0 {
		return command.ExitStatus(1)
	}
	return nil
}

func reportLookup(env *command.Env, source *retryjoin.Source, found retryjoin.Found, err error) {
	for _, skip := range found.Skipped {
		fmt.Fprintf(env.Stderr, "skipped %s: %s\n", skip.Name, skip.Why)
	}
	if e, ok := errors.AsType[*retryjoin.Error](err); ok {
		fmt.Fprintf(env.Stderr, "%s: %s: %v\n", source, e.Reason, e)
		if e.Hint != "" {
			fmt.Fprintf(env.Stderr, "  hint: %s\n", e.Hint)
		}
	}
}
