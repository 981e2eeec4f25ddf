// Package proc runs a program so that nothing it started outlives its deadline.
package proc

import (
	"context"
	"errors"
	"io"
	"os/exec"
	"time"
)

// pipeGrace is how long Run waits for output that a child of the finished program holds open.
const pipeGrace = 500 * time.Millisecond

// Cmd is a program to run once. Its exported fields mean what they mean in exec.Cmd.
type Cmd struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Env            []string
	Dir            string
	// KeepChildren lets background processes live on after the program has exited by itself.
	KeepChildren bool
	// CommandLine, on Windows, is passed verbatim in place of the quoted arguments, as cmd.exe needs.
	CommandLine string

	ctx  context.Context
	argv []string
}

// Command prepares argv, with no shell. When ctx ends, the program and its descendants are killed.
func Command(ctx context.Context, argv []string) *Cmd {
	return &Cmd{ctx: ctx, argv: argv}
}

// Run starts the program and waits for it. It returns ctx's error if the program was killed for
// that reason, and an *exec.ExitError for a non-zero exit.
func (c *Cmd) Run() error {
	if len(c.argv) == 0 || c.argv[0] == "" {
		return errors.New("no program to run")
	}
	cmd := exec.CommandContext(c.ctx, c.argv[0], c.argv[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = c.Stdin, c.Stdout, c.Stderr
	cmd.Env, cmd.Dir = withoutAgentSecrets(c.Env), c.Dir
	cmd.WaitDelay = pipeGrace

	err := c.runTree(cmd)
	switch {
	case err == nil, errors.Is(err, exec.ErrWaitDelay):
		return nil
	case c.ctx.Err() != nil:
		return c.ctx.Err()
	}
	return err
}
