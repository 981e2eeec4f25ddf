package agentcmd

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
	"example.com/muster/cmd/agent/cli/internal/command"
)

// Supervisor is whatever started the agent, and is told how it fares: systemd, Windows or a terminal.
type Supervisor interface {
	// Signals delivers requests to reload (SIGHUP) and to stop, until release is called.
	Signals() (requests <-chan os.Signal, release func())
	// Adjust fills in the defaults that suit this supervisor, each time the config is loaded.
	Adjust(*config.Config)
	// Started is called once the agent listens, which may be long before it has joined.
	Started(*agent.Agent)
	// Reloading returns what to call when the reload is over.
	Reloading() (done func())
	Stopping()
}

// Terminal is the supervisor that only sends signals.
type Terminal struct{}

func (Terminal) Adjust(*config.Config) {}
func (Terminal) Started(*agent.Agent)  {}
func (Terminal) Reloading() func()     { return func() {} }
func (Terminal) Stopping()             {}

func (Terminal) Signals() (<-chan os.Signal, func()) {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	// A log reader that goes away must not take the agent with it.
	signal.Ignore(syscall.SIGPIPE)
	return signals, func() { signal.Stop(signals) }
}

// Agent runs the agent under boss or, if that is nil, under whatever the environment names.
func Agent(boss Supervisor) command.Command {
	return command.Command{
		Name: "agent", Summary: "Run a server or a client (the word may be left out: agent -server ...)",
		Help: `Examples:
  agent -dev
  agent -server -bootstrap-expect=3 -data-dir=/var/lib/muster -retry-join="provider=aws tag_key=Role tag_value=server"
  agent -config-dir=/etc/muster.d

SIGHUP reloads the config. docs/configuration.md lists every key.`,
		Setup: func(fs *flag.FlagSet) command.Action {
			var flags config.Flags
			flags.Register(fs)
			return func(ctx context.Context, env *command.Env, args []string) error {
				if len(args) > 0 {
					// The stray word is not echoed: it may be the secret half of a join string that lost its quotes.
					return command.UsageError(fmt.Sprintf("%d arguments follow the options; quote a join string as one argument, and write switches as -flag=false", len(args)))
				}
				if boss == nil {
					return runAgent(ctx, env, flags, findSupervisor(env))
				}
				return runAgent(ctx, env, flags, boss)
			}
		},
	}
}

// startAgent loads the config and starts a node from it.
func startAgent(ctx context.Context, env *command.Env, flags config.Flags) (*agent.Agent, error) {
	return startAgentUnder(ctx, env, flags, Terminal{})
}

func startAgentUnder(ctx context.Context, env *command.Env, flags config.Flags, boss Supervisor) (*agent.Agent, error) {
	load := func() (*config.Config, []config.Warning, error) {
		cfg, warnings, err := config.Load(flags, env.ConfigOptions())
		if err == nil {
			boss.Adjust(cfg)
		}
		return cfg, warnings, err
	}
	cfg, warnings, err := load()
	if err != nil {
		command.PrintWarnings(env, warnings)
		return nil, err
	}
	return agent.Start(ctx, agent.Options{Config: cfg, Warnings: warnings, Providers: env.Providers, Load: load, LogOutput: env.Stdout})
}

func runAgent(ctx context.Context, env *command.Env, flags config.Flags, boss Supervisor) error {
	signals, release := boss.Signals()
	defer release()
	a, err := startAgentUnder(ctx, env, flags, boss)
	if err != nil {
		return err
	}
	boss.Started(a)
	if env.Getenv("GOGC") == "" {
		pacing, stop := context.WithCancel(ctx)
		defer stop()
		go paceCollector(pacing)
	}
	for {
		select {
		case <-a.Done():
			boss.Stopping()
			return errors.Join(a.Err(), a.Close())
		case sig := <-signals:
			if sig == syscall.SIGHUP {
				done := boss.Reloading()
				// Reload logs its own outcome.
				_, _ = a.Reload()
				done()
				continue
			}
			boss.Stopping()
			leave := a.Config().Leave
			return stopAgent(env, a, (sig == os.Interrupt && !leave.SkipOnInterrupt) || (sig == syscall.SIGTERM && leave.OnTerminate), signals)
		}
	}
}

// stopAgent returns when the ports and the data directory are free, or at once on a second signal.
func stopAgent(env *command.Env, a *agent.Agent, leave bool, signals <-chan os.Signal) error {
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
