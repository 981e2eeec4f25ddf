package diagcmd

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/term"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/internal/notify"
)

type infoSections = map[string]map[string]string

const infoWatchPause = 250 * time.Millisecond

func infoCommand() command.Command {
	return command.Command{
		Name: "info", Summary: "Show an agent's state, and how its search for the cluster is going",
		Help: `Works with no leader. Under retry_join_lan, reason is empty when all is well; otherwise hint says what
to do next. docs/troubleshooting.md has an entry for each reason.`,
		Setup: func(fs *flag.FlagSet) command.Action {
			asJSON := command.FormatFlag(fs)
			watch := fs.Bool("watch", false, "print everything, and then the join sections again each time they change")
			return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, args []string) error {
				if err := command.WantArgs(args, 0, 0); err != nil {
					return err
				}
				if *watch {
					return watchInfo(ctx, env, api, *asJSON)
				}
				info, err := fetchInfo(ctx, api)
				if info == nil {
					return err
				}
				return cmp.Or(printInfo(env.Stdout, info, *asJSON), err)
			})
		},
	}
}

// fetchInfo may return an error beside sections: those about joining, which the agent's own machine gets with no token.
func fetchInfo(ctx context.Context, api *apiclient.Client) (infoSections, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	self, err := apiclient.Get[struct{ Stats infoSections }](ctx, api, "/v1/agent/self", nil)
	if !apiclient.IsStatus(err, http.StatusForbidden) {
		return self.Stats, err
	}
	sections, whyErr := apiclient.Get[infoSections](ctx, api, "/v1/agent/why", nil)
	switch {
	case whyErr != nil:
		return nil, fmt.Errorf("%w\nOn the agent's own machine, this command says with no token why it has not joined", err)
	case sections["retry_join_lan"]["leader"] == "":
		return sections, errors.New("only the join status is shown: with no leader in reach the agent cannot check a token, unless it is acl.tokens.agent_recovery")
	}
	return sections, fmt.Errorf("only the join status is shown, since the rest needs agent:read: %w", err)
}

func isJoinSection(name string) bool { return strings.HasPrefix(name, "retry_join_") }

func printInfo(w io.Writer, info infoSections, asJSON bool) error {
	if asJSON {
		return command.PrintJSON(w, info)
	}
	for _, name := range slices.Sorted(maps.Keys(info)) {
		fmt.Fprintf(w, "%s:\n", name)
		keys := slices.Sorted(maps.Keys(info[name]))
		if isJoinSection(name) {
			slices.SortStableFunc(keys, compareJoinKeys)
		}
		for _, key := range keys {
			fmt.Fprintf(w, "\t%s = %s\n", key, info[name][key])
		}
	}
	return nil
}

// compareJoinKeys puts the story first, then the sources and notices in numeric order.
func compareJoinKeys(a, b string) int {
	order := retryjoin.StatOrder()
	rank := func(key string) int {
		if i := slices.Index(order, key); i >= 0 {
			return i
		}
		if strings.HasPrefix(key, "source_") {
			return len(order)
		}
		return len(order) + 1
	}
	return cmp.Or(rank(a)-rank(b), len(a)-len(b))
}

// watchInfo outlives restarts of the agent, since those are what an operator watches for.
func watchInfo(ctx context.Context, env *command.Env, api *apiclient.Client, asJSON bool) error {
	file, _ := env.Stdout.(*os.File)
	redraw := file != nil && !asJSON && term.IsTerminal(int(file.Fd()))
	printed := false
	for last := ""; ctx.Err() == nil; notify.Sleep(ctx, infoWatchPause, nil) {
		info, err := fetchInfo(ctx, api)
		if info == nil && err != nil {
			if now := err.Error(); now != last && ctx.Err() == nil {
				last = now
				fmt.Fprintln(env.Stderr, "Error:", err)
			}
			continue
		}
		now := joinStory(info)
		if now == last && !redraw {
			continue
		}
		if redraw || (printed && !asJSON) {
			maps.DeleteFunc(info, func(name string, _ map[string]string) bool { return !isJoinSection(name) })
		}
		if last, printed = now, true; redraw {
			fmt.Fprint(env.Stdout, "\x1b[H\x1b[J")
		}
		if !asJSON {
			fmt.Fprintf(env.Stdout, "--- %s\n", time.Now().Format(time.TimeOnly))
		}
		if err := printInfo(env.Stdout, info, asJSON); err != nil {
			return err
		}
	}
	return nil
}

// joinStory is the join sections without the counters that change at every try.
func joinStory(info infoSections) string {
	story := infoSections{}
	for name, section := range info {
		if isJoinSection(name) {
			story[name] = maps.Clone(section)
			for _, key := range []string{"attempts", "next_attempt_in", "last_error"} {
				delete(story[name], key)
			}
		}
	}
	return fmt.Sprint(story)
}
