package diagcmd

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net/url"
	"os"
	"strconv"
	"time"

	"golang.org/x/term"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/internal/model"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/safetext"
)

const topPause = time.Second

func topCommand() command.Command {
	return command.Command{
		Name: "top", Summary: "Show which agents, tokens and kinds of call cost the servers most",
		Help: `Adds up the last 15 to 30 seconds on all servers. On a terminal it redraws until it is interrupted.
Needs no leader, and is not held up by an overload. With ACLs it needs operator:read, and acl:read to describe tokens.`,
		Setup: func(fs *flag.FlagSet) command.Action {
			asJSON := command.FormatFlag(fs)
			once := fs.Bool("once", false, "print one report, even on a terminal")
			limit := fs.Uint("limit", 10, "the `number` of lines in each list, up to 100")
			return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, args []string) error {
				if err := command.WantArgs(args, 0, 0); err != nil {
					return err
				}
				fetch := func() (model.TopReport, error) {
					ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
					defer cancel()
					return apiclient.Get[model.TopReport](ctx, api, "/v1/operator/top", url.Values{"limit": {strconv.FormatUint(uint64(*limit), 10)}})
				}
				report, err := fetch()
				switch file, _ := env.Stdout.(*os.File); {
				case err != nil:
					return err
				case *asJSON:
					return command.PrintJSON(env.Stdout, report)
				case *once || file == nil || !term.IsTerminal(int(file.Fd())):
					return printTop(env.Stdout, report)
				}
				// Later failures are shown and waited out: they are part of what an operator is watching.
				for ; ctx.Err() == nil; report, err = fetch() {
					if fmt.Fprint(env.Stdout, "\x1b[H\x1b[J"); err != nil {
						fmt.Fprintln(env.Stdout, "Error:", safetext.OneLine(err.Error()))
					} else if err := printTop(env.Stdout, report); err != nil {
						return err
					}
					notify.Sleep(ctx, topPause, nil)
				}
				return nil
			})
		},
	}
}

func printTop(w io.Writer, r model.TopReport) error {
	fmt.Fprintf(w, "The last %.0f s on %d servers. Reads waiting now: %d\n", r.Seconds, len(r.Servers), r.Waiting)
	for _, s := range r.Servers {
		if s.Error != "" {
			fmt.Fprintf(w, "Left out %s: %s\n", safetext.OneLine(s.Name), safetext.OneLine(s.Error))
		}
	}
	table := command.NewTable(w)
	for _, list := range []struct {
		heading   string
		consumers []model.Consumer
	}{{"Agent", r.Agents}, {"Token", r.Tokens}, {"Call", r.Calls}} {
		if len(list.consumers) > 0 {
			fmt.Fprintf(table, "\nSeconds\tMB\tCalls\tRefused\t%s\n", list.heading)
		}
		for _, c := range list.consumers {
			name := c.Name
			if c.Description != "" {
				name = fmt.Sprintf("%s (%.60s)", c.Name, c.Description)
			}
			fmt.Fprintf(table, "%.2f\t%.1f\t%d\t%d\t%s\n", c.Seconds, float64(c.Bytes)/1e6, c.Calls, c.Refused, safetext.OneLine(name))
		}
	}
	return table.Flush()
}
