package kvcmd

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/cmd/agent/cli/internal/kvlock"
)

func lockCommands() []command.Command {
	return []command.Command{{
		Name: "lock", Args: "PREFIX COMMAND...", Summary: "Run a command while holding a lock or a semaphore's slot", Setup: lockSetup,
		Help: `If the lock is lost or this program is interrupted, the command and its children get SIGTERM,
and SIGKILL after 5 seconds. On Windows they are ended at once. All users of a prefix must give the same -n.

  agent lock jobs/backup ./backup.sh
  agent lock -n 3 -timeout 1m jobs/deploy ./restart.sh`,
	}}
}

// lockChild is the command to run under a lock.
type lockChild struct {
	args []string
	// shell joins args and gives them to the system's shell.
	shell          bool
	env            []string
	stdin          io.Reader
	stdout, stderr io.Writer
	// grace is the time between asking the command to stop and killing it.
	grace time.Duration
}

func lockSetup(fs *flag.FlagSet) command.Action {
	var o kvlock.Options
	fs.IntVar(&o.Limit, "n", 1, "`number` of holders at once; above 1 makes a semaphore")
	fs.StringVar(&o.Name, "name", "", "`name` of the session (default: made from the command's name and the prefix)")
	fs.IntVar(&o.Retries, "monitor-retry", 3, "`number` of failed checks in a row, a second apart, that the lock survives")
	fs.DurationVar(&o.Timeout, "timeout", 0, "give up if the lock is not free within this `duration` (default: wait for ever)")
	fs.DurationVar(&o.Timeout, "try", 0, "the older name of -timeout")
	childCode := fs.Bool("child-exit-code", false, "exit with 2 if the command fails")
	passStdin := fs.Bool("pass-stdin", false, "give standard input to the command")
	shell := fs.Bool("shell", true, "join the words of COMMAND and give them to the shell")
	verbose := fs.Bool("verbose", false, "say what is being done")
	return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, args []string) error {
		if err := command.WantArgs(args, 2, -1); err != nil {
			return err
		}
		switch {
		case o.Limit < 1:
			return command.UsageError("-n must be at least 1")
		case o.Timeout < 0 || o.Retries < 0:
			return command.UsageError("-timeout and -monitor-retry must not be negative")
		case fs.Lookup("stale").Value.String() == "true":
			return command.UsageError("a lock cannot rest on stale reads; leave out -stale")
		}
		// The command's arguments stay out of the name, since they may hold secrets.
		if o.Prefix = args[0]; o.Name == "" {
			program, _, _ := strings.Cut(args[1], " ")
			program, _, _ = strings.Cut(program, "=")
			o.Name = fmt.Sprintf("Muster lock for '%s' at '%s'", program, o.Prefix)
		}
		child := lockChild{
			args: args[1:], shell: *shell, env: append(os.Environ(), "CONSUL_LOCK_HELD=true"),
			stdout: env.Stdout, stderr: env.Stderr, grace: 5 * time.Second,
		}
		if *passStdin {
			child.stdin = env.Stdin
		}
		steps := io.Discard
		if *verbose {
			steps = env.Stdout
		}
		err := lockAndRun(ctx, api, o, child, steps)
		if _, failed := errors.AsType[*exec.ExitError](err); !failed {
			return err
		}
		if fmt.Fprintln(env.Stderr, "Error running handler:", err); *childCode {
			return command.ExitStatus(2)
		}
		return nil
	})
}

func lockAndRun(ctx context.Context, api *apiclient.Client, o kvlock.Options, child lockChild, steps io.Writer) error {
	fmt.Fprintln(steps, "Attempting lock acquisition")
	held, err := kvlock.Acquire(ctx, api, o)
	switch {
	case err != nil && ctx.Err() != nil:
		return errors.New("interrupted during lock acquisition")
	case err != nil:
		return fmt.Errorf("the lock at %s was not taken: %w", o.Prefix, err)
	}
	fmt.Fprintln(steps, "Starting handler")
	running, stop := context.WithCancel(held.Lost())
	defer stop()
	defer context.AfterFunc(ctx, stop)()
	err = child.run(running)
	if lost := context.Cause(held.Lost()); lost != nil {
		_ = held.Release()
		return fmt.Errorf("the lock was lost, and the command stopped: %w", lost)
	}
	if ctx.Err() != nil {
		// As in Consul, being told to stop is no failure.
		err = nil
	}
	fmt.Fprintln(steps, "Child terminated, releasing lock")
	if failure := held.Release(); failure != nil {
		return fmt.Errorf("the command has ended, but the lock stays held until its session runs out: %w", failure)
	}
	return err
}
