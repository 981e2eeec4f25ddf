// Package cli is Muster's command line: the agent itself and every subcommand.
//
// It is meant for outside programs. A main that calls [Main] with its own list of providers is a
// complete binary.
package cli

import (
	"context"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/cmd/agent/cli/internal/agentcmd"
	"example.com/muster/cmd/agent/cli/internal/catalogcmd"
	"example.com/muster/cmd/agent/cli/internal/clustercmd"
	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/cmd/agent/cli/internal/diagcmd"
	"example.com/muster/cmd/agent/cli/internal/kvcmd"
	"example.com/muster/cmd/agent/cli/internal/migratecmd"
	"example.com/muster/cmd/agent/cli/internal/securitycmd"
	"example.com/muster/cmd/agent/cli/internal/winservice"
)

// Env is a command's surroundings. The streams and Getenv must all be set.
type Env struct {
	Stdin  io.Reader
	Stdout io.Writer
	Stderr io.Writer
	Getenv func(string) string
	// Providers are the address sources linked into this binary.
	Providers retryjoin.Registry
}

func allCommands() []command.Command {
	return slices.Concat(
		agentcmd.Commands(), clustercmd.Commands(), diagcmd.Commands(), kvcmd.Commands(), catalogcmd.Commands(),
		securitycmd.Commands(), migratecmd.Commands(), winservice.Commands(), []command.Command{command.Completion(allCommands)},
	)
}

// Main runs one command line, given without the program's name, and returns the exit code.
// It handles the process's signals while it runs.
func Main(env *Env, args []string) int {
	if len(args) > 0 && strings.HasPrefix(args[0], "-") && !command.IsHelp(args[0]) {
		if slices.Contains([]string{"-v", "-version", "--version"}, args[0]) {
			args = []string{"version"}
		} else {
			args = append([]string{"agent"}, args...)
		}
	}
	if code, ran := winservice.Run((*command.Env)(env), args); ran {
		return code
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// Only the first interrupt is polite.
	context.AfterFunc(ctx, stop)
	return command.Dispatch(ctx, (*command.Env)(env), allCommands(), args)
}
