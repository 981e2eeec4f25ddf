package diagcmd

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"time"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/internal/notify"
)

func waitCommand() command.Command {
	return command.Command{
		Name: "wait", Summary: "Wait until the agent has joined and has a leader",
		Help: `Exits 0 as soon as it has. At the timeout it exits 1 and says why not. It also waits for an agent
that has not started yet, and needs no token.

Example:
  agent wait -timeout=2m && agent kv put ready yes`,
		Setup: func(fs *flag.FlagSet) command.Action {
			timeout := fs.Duration("timeout", time.Minute, "how long to wait; 0 is for ever")
			return command.WithAPI(fs, func(ctx context.Context, _ *command.Env, api *apiclient.Client, args []string) error {
				if err := command.WantArgs(args, 0, 0); err != nil {
					return err
				}
				if *timeout < 0 {
					return command.UsageError("-timeout must not be negative; 0 waits for ever")
				}
				return WaitReady(ctx, api, *timeout)
			})
		},
	}
}

// WaitReady polls until the agent is ready. A timeout of zero means no limit.
func WaitReady(ctx context.Context, api *apiclient.Client, timeout time.Duration) error {
	waitCtx := ctx
	if timeout > 0 {
		var cancel context.CancelFunc
		waitCtx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	var last error
	for {
		err := api.Exec(waitCtx, apiclient.Request{Method: http.MethodGet, Path: "/v1/agent/ready"})
		if err == nil {
			return nil
		}
		if last == nil || waitCtx.Err() == nil {
			last = err
		}
		if !notify.Sleep(waitCtx, 50*time.Millisecond, nil) {
			break
		}
	}
	if ctx.Err() != nil {
		return errors.New("interrupted before the agent was ready")
	}
	infoCtx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	info, err := apiclient.Get[infoSections](infoCtx, api, "/v1/agent/why", nil)
	if err != nil {
		info, _ = fetchInfo(infoCtx, api)
	}
	if info == nil {
		return fmt.Errorf("not ready after %s: %w", timeout, last)
	}
	join := info["retry_join_lan"]
	message := fmt.Sprintf("not ready after %s: state = %s", timeout, join["state"])
	for _, key := range []string{"reason", "detail", "waiting_for", "hint"} {
		if join[key] != "" {
			message += fmt.Sprintf("\n\t%s = %s", key, join[key])
		}
	}
	return errors.New(message)
}
