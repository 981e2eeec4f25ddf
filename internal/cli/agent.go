package cli

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"example.com/muster/agent"
	"example.com/muster/agent/config"
)

func agentCommand() command {
	return command{
		name: "agent", summary: "Run a server or a client (the word may be left out: agent -server ...)",
		help: `Examples:
  agent -dev
  agent -server -bootstrap-expect=3 -data-dir=/var/lib/muster -retry-join="provider=aws tag_key=Role tag_value=server"
  agent -config-dir=/etc/muster.d

SIGHUP reloads the config. docs/configuration.md lists every key.`,
		setup: func(fs *flag.FlagSet) action {
			var flags config.Flags
			flags.Register(fs)
			return func(ctx context.Context, env *Env, args []string) error {
				if len(args) > 0 {
					// The stray word is not echoed: it may be the secret half of a join string that lost its quotes.
					return usageError(fmt.Sprintf("%d arguments follow the options; quote a join string as one argument, and write switches as -flag=false", len(args)))
				}
				return runAgent(ctx, env, flags)
			}
		},
	}
}

func (env *Env) configOptions() config.Options {
	return config.Options{Registry: env.Providers, Getenv: env.Getenv}
}

func printWarnings(env *Env, warnings []config.Warning) {
	for _, w := range warnings {
		fmt.Fprintln(env.Stderr, "Warning:", w)
	}
}

// startAgent loads the config and starts a node from it.
func startAgent(ctx context.Context, env *Env, flags config.Flags) (*agent.Agent, error) {
	load := func() (*config.Config, []config.Warning, error) { return config.Load(flags, env.configOptions()) }
	cfg, warnings, err := load()
	if err != nil {
		printWarnings(env, warnings)
		return nil, err
	}
	return agent.Start(ctx, agent.Options{Config: cfg, Warnings: warnings, Providers: env.Providers, Load: load, LogOutput: env.Stdout})
}

func runAgent(ctx context.Context, env *Env, flags config.Flags) error {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer signal.Stop(signals)
	// A log reader that goes away must not take the agent with it.
	signal.Ignore(syscall.SIGPIPE)
	a, err := startAgent(ctx, env, flags)
	if err != nil {
		return err
	}
	for {
		select {
		case <-a.Done():
			return errors.Join(a.Err(), a.Close())
		case sig := <-signals:
			if sig == syscall.SIGHUP {
				// Reload logs its own outcome.
				_, _ = a.Reload()
				continue
			}
			leave := a.Config().Leave
			return stopAgent(env, a, (sig == os.Interrupt && !leave.SkipOnInterrupt) || (sig == syscall.SIGTERM && leave.OnTerminate), signals)
		}
	}
}

// stopAgent returns when the ports and the data directory are free, or at once on a second signal.
func stopAgent(env *Env, a *agent.Agent, leave bool, signals <-chan os.Signal) error {
	stopped := make(chan error, 1)
	go func() {
		if leave {
			if err := a.Leave(); err != nil {
				fmt.Fprintln(env.Stderr, "Warning:", err)
			}
		}
		stopped <- a.Close()
	}()
	for {
		select {
		case err := <-stopped:
			return err
		case sig := <-signals:
			if sig != syscall.SIGHUP {
				return errors.New("stopped at once by a second signal")
			}
		}
	}
}
