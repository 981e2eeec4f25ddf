// Package command is what every subcommand shares: its declaration, dispatch, help, completion and
// the flags that find an agent.
package command

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"example.com/muster/internal/suggest"
)

// Action runs a command with the arguments left after its flags. ctx ends on an interrupt.
type Action func(ctx context.Context, env *Env, args []string) error

// Command is one verb. A name of several words, such as "kv put", makes a group.
type Command struct {
	Name string
	// Args is the usage after the options, such as "KEY [VALUE]".
	Args    string
	Summary string
	// Help adds detail and an example to -h.
	Help string
	// Setup declares the flags and returns what to do once they are parsed.
	Setup func(fs *flag.FlagSet) Action
}

// ExitStatus ends the program with this code and no further message.
type ExitStatus int

func (e ExitStatus) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// UsageError is a mistake in the arguments. The usage line is printed after it.
type UsageError string

func (e UsageError) Error() string { return string(e) }

// WantArgs checks the number of arguments; most < 0 means no upper bound.
func WantArgs(args []string, least, most int) error {
	switch {
	case len(args) < least:
		return UsageError("an argument is missing")
	case most < 0 || len(args) <= most:
		return nil
	case slices.ContainsFunc(args[1:], func(a string) bool { return strings.HasPrefix(a, "-") }):
		return UsageError("too many arguments; options go before them")
	}
	return UsageError("too many arguments")
}

// Dispatch runs the command that args name and returns the exit code.
func Dispatch(ctx context.Context, env *Env, commands []Command, args []string) int {
	group := ""
	for {
		i := slices.IndexFunc(commands, func(c Command) bool { return len(args) > 0 && c.Name == group+args[0] })
		below := len(args) > 0 && len(nextWords(commands, group+args[0]+" ")) > 0
		switch {
		case i >= 0 && (!below || len(args) == 1 || strings.HasPrefix(args[1], "-")):
			return commands[i].run(ctx, env, args[1:])
		case below:
			group, args = group+args[0]+" ", args[1:]
		case len(args) == 0:
			listCommands(env.Stderr, commands, group)
			return 1
		case IsHelp(args[0]):
			listCommands(env.Stdout, commands, group)
			return 0
		case group == "" && slices.Contains(absentCommands(), args[0]):
			fmt.Fprintf(env.Stderr, "Error: Muster does not have Consul's %q command; docs/compatibility.md lists what is absent\n", args[0])
			return 1
		default:
			fmt.Fprintf(env.Stderr, "Error: unknown command %q", group+args[0])
			if near, ok := suggest.Nearest(args[0], nextWords(commands, group)); ok {
				fmt.Fprintf(env.Stderr, "; did you mean %q?", group+near)
			}
			fmt.Fprintf(env.Stderr, "\nRun 'agent %s-h' for the list.\n", group)
			return 1
		}
	}
}

// absentCommands are Consul's verbs that Muster lacks. Suggesting the nearest verb for one would mislead.
func absentCommands() []string {
	return []string{"config", "connect", "exec", "intention", "peering", "resource", "troubleshoot"}
}

// IsHelp reports whether arg asks for the usage.
func IsHelp(arg string) bool { return slices.Contains([]string{"-h", "-help", "--help", "help"}, arg) }

// nextWords lists the words that may follow group.
func nextWords(commands []Command, group string) []string {
	var words []string
	for _, c := range commands {
		if rest, ok := strings.CutPrefix(c.Name, group); ok {
			word, _, _ := strings.Cut(rest, " ")
			words = append(words, word)
		}
	}
	slices.Sort(words)
	return slices.Compact(words)
}

func listCommands(w io.Writer, commands []Command, group string) {
	fmt.Fprintf(w, "Usage: agent %sCOMMAND [options] [arguments]\n\n", group)
	table := NewTable(w)
	for _, word := range nextWords(commands, group) {
		summary := strings.Join(nextWords(commands, group+word+" "), ", ")
		if i := slices.IndexFunc(commands, func(c Command) bool { return c.Name == group+word }); i >= 0 {
			summary = commands[i].Summary
		}
		fmt.Fprintf(table, "  %s\t%s\n", word, summary)
	}
	_ = table.Flush()
	fmt.Fprintf(w, "\nRun 'agent %sCOMMAND -h' for its options.\n", group)
}

// NewTable aligns tab-separated columns as Consul's commands do. Flush it.
func NewTable(w io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(w, 0, 4, 2, ' ', 0) }

func (c Command) usage() string {
	return strings.TrimSpace("Usage: agent " + c.Name + " [options] " + c.Args)
}

func (c Command) run(ctx context.Context, env *Env, args []string) int {
	fs := flag.NewFlagSet(c.Name, flag.ContinueOnError)
	fs.SetOutput(io.Discard)
	act := c.Setup(fs)
	err := fs.Parse(args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		c.printHelp(env.Stdout, fs)
		return 0
	case err != nil:
		err = flagError(fs, err)
	default:
		err = act(ctx, env, fs.Args())
	}
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[ExitStatus](err); ok {
		return int(status)
	}
	fmt.Fprintln(env.Stderr, "Error:", err)
	if _, ok := errors.AsType[UsageError](err); ok {
		fmt.Fprintf(env.Stderr, "%s\nRun 'agent %s -h' for more.\n", c.usage(), c.Name)
	}
	return 1
}

func (c Command) printHelp(w io.Writer, fs *flag.FlagSet) {
	fmt.Fprintf(w, "%s\n\n%s.\n", c.usage(), c.Summary)
	if c.Help != "" {
		fmt.Fprintf(w, "\n%s\n", strings.TrimSpace(c.Help))
	}
	var options strings.Builder
	fs.SetOutput(&options)
	if fs.PrintDefaults(); options.Len() > 0 {
		fmt.Fprintf(w, "\nOptions:\n%s", options.String())
	}
}

func flagError(fs *flag.FlagSet, err error) error {
	name, unknown := strings.CutPrefix(err.Error(), "flag provided but not defined: -")
	if !unknown {
		return UsageError(err.Error())
	}
	var names []string
	fs.VisitAll(func(f *flag.Flag) { names = append(names, f.Name) })
	// A flag and its value that were quoted as one word would otherwise be echoed, secret included.
	name, _, _ = strings.Cut(name, " ")
	if near, ok := suggest.Nearest(name, names); ok {
		return UsageError(fmt.Sprintf("unknown option -%s; did you mean \"-%s\"?", name, near))
	}
	return UsageError("unknown option -" + name)
}

// ListFlag collects every use of a repeatable flag.
type ListFlag []string

func (l *ListFlag) String() string { return strings.Join(*l, ",") }

func (l *ListFlag) Set(v string) error {
	*l = append(*l, v)
	return nil
}
