package cli

import (
	"context"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
)

func allCommands() []command {
	return slices.Concat(
		[]command{
			agentCommand(nil), demoCommand(), validateCommand(), discoverCommand(), waitCommand(), membersCommand(),
			joinCommand(), leaveCommand(), forceLeaveCommand(), reloadCommand(), recoverCommand(),
			keygenCommand(), keyringCommand(), versionCommand(), completionCommand(),
		},
		diagnosisCommands(), supportCommands(), operatorCommands(), kvCommands(), lockCommands(), snapshotCommands(), catalogCommands(), servicesCommands(),
		maintCommands(), watchCommands(), eventCommands(), aclCommands(), tlsCommands(), winServiceCommands(),
	)
}

// Main runs one command line and returns the exit code.
func Main(env *Env, args []string) int {
	if len(args) > 0 && strings.HasPrefix(args[0], "-") && !isHelp(args[0]) {
		if slices.Contains([]string{"-v", "-version", "--version"}, args[0]) {
			args = []string{"version"}
		} else {
			args = append([]string{"agent"}, args...)
		}
	}
	if code, ran := runAsService(env, args); ran {
		return code
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// Only the first interrupt is polite.
	context.AfterFunc(ctx, stop)
	return dispatch(ctx, env, allCommands(), args)
}
