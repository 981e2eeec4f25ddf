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

// supervisor is whatever started the agent, and is told how it fares: systemd, Windows or a terminal.
type supervisor interface {
	// signals delivers requests to reload (SIGHUP) and to stop, until release is called.
	signals() (requests <-chan os.Signal, release func())
	// adjust fills in the defaults that suit this supervisor, each time the config is loaded.
	adjust(*config.Config)
	// started is called once the agent listens, which may be long before it has joined.
	started(*agent.Agent)
	// reloading returns what to call when the reload is over.
	reloading() (done func())
	stopping()
}

// terminal is the supervisor that only sends signals.
type terminal struct{}

func (terminal) adjust(*config.Config) {}
func (terminal) started(*agent.Agent)  {}
func (terminal) reloading() func()     { return func() {} }
func (terminal) stopping()             {}

func (terminal) signals() (<-chan os.Signal, func()) {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	// A log reader that goes away must not take the agent with it.
	signal.Ignore(syscall.SIGPIPE)
	return signals, func() { signal.Stop(signals) }
}

// agentCommand runs the agent under boss or, if that is nil, under whatever the environment names.
func agentCommand(boss supervisor) command {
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
				if boss == nil {
					return runAgent(ctx, env, flags, findSupervisor(env))
				}
				return runAgent(ctx, env, flags, boss)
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
	return startAgentUnder(ctx, env, flags, terminal{})
}

func startAgentUnder(ctx context.Context, env *Env, flags config.Flags, boss supervisor) (*agent.Agent, error) {
	load := func() (*config.Config, []config.Warning, error) {
		cfg, warnings, err := config.Load(flags, env.configOptions())
		if err == nil {
			boss.adjust(cfg)
		}
		return cfg, warnings, err
	}
	cfg, warnings, err := load()
	if err != nil {
		printWarnings(env, warnings)
		return nil, err
	}
	return agent.Start(ctx, agent.Options{Config: cfg, Warnings: warnings, Providers: env.Providers, Load: load, LogOutput: env.Stdout})
}

func runAgent(ctx context.Context, env *Env, flags config.Flags, boss supervisor) error {
	signals, release := boss.signals()
	defer release()
	a, err := startAgentUnder(ctx, env, flags, boss)
	if err != nil {
		return err
	}
	boss.started(a)
	for {
		select {
		case <-a.Done():
			boss.stopping()
			return errors.Join(a.Err(), a.Close())
		case sig := <-signals:
			if sig == syscall.SIGHUP {
				done := boss.reloading()
				// Reload logs its own outcome.
				_, _ = a.Reload()
				done()
				continue
			}
			boss.stopping()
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
