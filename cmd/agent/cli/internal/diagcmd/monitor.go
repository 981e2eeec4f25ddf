package diagcmd

import (
	"context"
	"errors"
	"flag"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/cmd/agent/cli/internal/command"
)

func monitorCommand() command.Command {
	return command.Command{
		Name: "monitor", Summary: "Stream an agent's log, at any level",
		Setup: func(fs *flag.FlagSet) command.Action {
			level := fs.String("log-level", "info", "the lowest `level` to show: trace, debug, info, warn or error")
			asJSON := fs.Bool("log-json", false, "print JSON lines")
			return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, args []string) error {
				if err := command.WantArgs(args, 0, 0); err != nil {
					return err
				}
				query := url.Values{"loglevel": {*level}, "logjson": {strconv.FormatBool(*asJSON)}}
				resp, err := api.Do(ctx, apiclient.Request{Method: http.MethodGet, Path: "/v1/agent/monitor", Query: query})
				if err != nil {
					return err
				}
				defer resp.Body.Close()
				if _, _ = io.Copy(env.Stdout, resp.Body); ctx.Err() == nil {
					return errors.New("the agent ended the stream: it has stopped, or the token is no longer valid")
				}
				return nil
			})
		},
	}
}
