package kvcmd

import (
	"cmp"
	"context"
	"os"
	"strings"

	"example.com/muster/internal/proc"
)

// run runs the command. Windows has no SIGTERM, so when ctx ends it is killed with its descendants.
func (c lockChild) run(ctx context.Context) error {
	cmd := proc.Command(ctx, c.args)
	if c.shell {
		shell := cmp.Or(os.Getenv("ComSpec"), "cmd.exe")
		cmd = proc.Command(ctx, []string{shell})
		cmd.CommandLine = `"` + shell + `" /d /s /c "` + strings.Join(c.args, " ") + `"`
	}
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = c.env, c.stdin, c.stdout, c.stderr
	cmd.KeepChildren = true
	return cmd.Run()
}
