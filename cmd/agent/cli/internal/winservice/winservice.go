// Package winservice installs the agent as a Windows service, and runs it as one.
package winservice

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"example.com/muster/agent/config"
	"example.com/muster/cmd/agent/cli/internal/command"
)

// serviceManager is Windows's service control manager. Each method returns when its work is complete.
type serviceManager interface {
	install(name string, args []string) (logDir string, err error)
	uninstall(ctx context.Context, name string) error
	start(ctx context.Context, name string) error
	stop(ctx context.Context, name string) error
	io.Closer
}

// Commands lists the verbs of "agent service".
func Commands() []command.Command {
	return []command.Command{
		{
			Name: "service install", Summary: "Install the agent as a Windows service that starts at boot",
			Help: `It takes the agent's own options, checks the config that they name, and makes their paths absolute.
The service runs this program from where it is now. Windows restarts it after a failure.

Example:
  agent service install "-config-dir=C:\Program Files\Muster\config"
  agent service start`,
			Setup: winServiceInstall,
		},
		winServiceVerb("uninstall", "Stop and remove the Windows service, and keep its data and logs", "Removed", serviceManager.uninstall),
		winServiceVerb("start", "Start the Windows service, and wait until the agent listens or says why not", "Started", serviceManager.start),
		winServiceVerb("stop", "Stop the Windows service, and wait until its ports and data directory are free", "Stopped", serviceManager.stop),
	}
}

func winServiceName(fs *flag.FlagSet) *string {
	return fs.String("name", "muster", "the service's `name`")
}

func winServiceVerb(verb, summary, done string, do func(serviceManager, context.Context, string) error) command.Command {
	return command.Command{
		Name: "service " + verb, Summary: summary,
		Setup: func(fs *flag.FlagSet) command.Action {
			name, timeout := winServiceName(fs), fs.Duration("timeout", 2*time.Minute, "how long to wait")
			return func(ctx context.Context, env *command.Env, args []string) error {
				if err := command.WantArgs(args, 0, 0); err != nil {
					return err
				}
				manager, err := openServiceManager()
				if err != nil {
					return err
				}
				defer manager.Close()
				ctx, cancel := context.WithTimeout(ctx, *timeout)
				defer cancel()
				if err := do(manager, ctx, *name); err != nil {
					return err
				}
				fmt.Fprintf(env.Stdout, "%s the service %s.\n", done, *name)
				return nil
			}
		},
	}
}

func winServiceInstall(fs *flag.FlagSet) command.Action {
	name, line := winServiceName(fs), newServiceLine(fs)
	return func(_ context.Context, env *command.Env, args []string) error {
		manager, err := openServiceManager()
		if err != nil {
			return err
		}
		defer manager.Close()
		if len(args) > 0 {
			return command.UsageError("arguments follow the options; quote an option that holds a space, and do not end a quoted path with a backslash")
		}
		if err := line.check(env); err != nil {
			return err
		}
		logDir, err := manager.install(*name, append([]string{"agent"}, line.args...))
		if err != nil {
			return err
		}
		fmt.Fprintf(env.Stdout, "Installed the service %s. Unless log_file is set, it logs to %s.\nStart it with: agent service start -name=%[1]s\n", *name, logDir)
		return nil
	}
}

// serviceLine is the command line that a service will be started with.
type serviceLine struct {
	flags config.Flags
	args  []string
}

// newServiceLine puts the agent's flags on fs, and records each use.
func newServiceLine(fs *flag.FlagSet) *serviceLine {
	line, own := &serviceLine{}, flag.NewFlagSet("agent", flag.ContinueOnError)
	line.flags.Register(own)
	own.VisitAll(func(f *flag.Flag) {
		record := func(value string) (err error) {
			if slices.Contains([]string{"config-dir", "config-file", "data-dir", "encrypt-file", "log-file", "pid-file"}, f.Name) {
				if value, err = servicePath(value); err != nil {
					return err
				}
			}
			line.args = append(line.args, "-"+f.Name+"="+value)
			return f.Value.Set(value)
		}
		if b, ok := f.Value.(interface{ IsBoolFlag() bool }); ok && b.IsBoolFlag() {
			fs.BoolFunc(f.Name, f.Usage, record)
		} else {
			fs.Func(f.Name, f.Usage, record)
		}
	})
	return line
}

// servicePath makes a path absolute, because a service starts in System32.
func servicePath(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	// Windows reads the end of "C:\dir\" as a quote.
	if dir, ok := strings.CutSuffix(path, `"`); ok && dir != "" {
		path = dir + string(filepath.Separator)
	}
	abs, err := filepath.Abs(path)
	// To log_file, a final separator means a directory.
	if err == nil && os.IsPathSeparator(path[len(path)-1]) && !os.IsPathSeparator(abs[len(abs)-1]) {
		abs += string(filepath.Separator)
	}
	return abs, err
}

// check loads the config as the service will, which is without this shell's variables.
func (line *serviceLine) check(env *command.Env) error {
	if len(line.args) == 0 {
		return command.UsageError("the service needs a config: give -config-dir, or other options of the agent")
	}
	if slices.ContainsFunc(line.args, func(arg string) bool { return strings.HasPrefix(arg, "-encrypt=") }) {
		return errors.New("every user can read a service's command line: put the gossip key in a file, and give -encrypt-file")
	}
	_, warnings, err := config.Load(line.flags, config.Options{Registry: env.Providers, Getenv: func(string) string { return "" }})
	command.PrintWarnings(env, warnings)
	return err
}
