package command

import (
	"context"
	"flag"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
)

// Completion is the command that completes all the commands, itself included.
func Completion(all func() []Command) Command {
	return Command{
		Name: "completion", Args: "bash|zsh|fish|powershell", Summary: "Print a script that completes commands and options in a shell",
		Help: `The deb and rpm install these. Otherwise, add one line to the shell's start-up file:
  source <(agent completion bash)
  source <(agent completion zsh)
  agent completion fish | source
  agent completion powershell | Out-String | Invoke-Expression`,
		Setup: func(fs *flag.FlagSet) Action {
			name := fs.String("name", "agent", "the `name` that this program is called by, such as consul")
			return func(_ context.Context, env *Env, args []string) error {
				if err := WantArgs(args, 1, 1); err != nil {
					return err
				}
				if !regexp.MustCompile(`^\w[\w.-]*$`).MatchString(*name) {
					return UsageError("-name may hold only letters, digits, '_', '.' and '-'")
				}
				shell, ok := completionShells()[args[0]]
				if !ok {
					return UsageError(fmt.Sprintf("there is no completion for %q", args[0]))
				}
				_, err := io.WriteString(env.Stdout, shell.script(*name, completionPlaces(all(), "")))
				return err
			}
		},
	}
}

// completionPlace is what may be typed after some words, which its path lists as in "/kv/put".
type completionPlace struct {
	path           string
	words, options []completionChoice
}

type completionChoice struct{ text, summary string }

// completionPlaces lists the place named by group, such as "kv ", and all below it.
func completionPlaces(commands []Command, group string) []completionPlace {
	find := func(name string) (Command, bool) {
		i := slices.IndexFunc(commands, func(c Command) bool { return c.Name == name })
		return commands[max(i, 0)], i >= 0
	}
	here, name := completionPlace{path: strings.TrimSuffix(strings.ReplaceAll(" "+group, " ", "/"), "/")}, strings.TrimSpace(group)
	if name == "" {
		name = "agent" // that word may be left out
	}
	if c, ok := find(name); ok {
		fs := flag.NewFlagSet(name, flag.ContinueOnError)
		c.Setup(fs)
		fs.VisitAll(func(f *flag.Flag) {
			_, usage := flag.UnquoteUsage(f)
			here.options = append(here.options, completionChoice{"-" + f.Name, strings.Join(strings.Fields(usage), " ")})
		})
		if regexp.MustCompile(`^[a-z]+(\|[a-z]+)+$`).MatchString(c.Args) {
			for word := range strings.SplitSeq(c.Args, "|") {
				here.words = append(here.words, completionChoice{word, word})
			}
		}
	}
	here.options = append(here.options, completionChoice{"-help", "Show the usage"})
	var below []completionPlace
	for _, word := range nextWords(commands, group) {
		summary := strings.Join(nextWords(commands, group+word+" "), ", ")
		if c, ok := find(group + word); ok {
			summary = c.Summary
		}
		here.words = append(here.words, completionChoice{word, summary})
		below = append(below, completionPlaces(commands, group+word+" ")...)
	}
	return append([]completionPlace{here}, below...)
}

// completionShell is a script around a table of places.
type completionShell struct {
	// frame holds @NAME@, @ID@ (the name as an identifier) and @TABLE@.
	frame string
	// row formats a place's path, words and options.
	row       string
	choice    func(completionChoice) string
	separator string
}

func (s completionShell) script(name string, places []completionPlace) string {
	list := func(choices []completionChoice) string {
		quoted := make([]string, len(choices))
		for i, c := range choices {
			quoted[i] = s.choice(c)
		}
		return strings.Join(quoted, s.separator)
	}
	rows := make([]string, len(places))
	for i, p := range places {
		rows[i] = fmt.Sprintf(s.row, p.path, list(p.words), list(p.options))
	}
	id := strings.NewReplacer(".", "_", "-", "_").Replace(name)
	return strings.NewReplacer("@NAME@", name, "@ID@", id, "@TABLE@", strings.Join(rows, "\n")).Replace(s.frame)
}
