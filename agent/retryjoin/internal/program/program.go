// Package program runs a source that is a program, with limits on what it may print.
package program

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"example.com/muster/agent/retryjoin/internal/addrlist"
	"example.com/muster/internal/proc"
	"example.com/muster/internal/textenc"
)

// ShownStderr is how many bytes of standard error a message may hold.
const ShownStderr = 1024

// keptStderr is larger, so that secrets are removed before the text is cut.
const keptStderr = 32 << 10

// Failure is a program that could not start, did not finish or exited with an error.
type Failure struct {
	Program string
	Err     error
	Stderr  string
}

func (f *Failure) Error() string {
	text := fmt.Sprintf("%s: %v", f.Program, f.Err)
	if exit := (*exec.ExitError)(nil); errors.As(f.Err, &exit) && exit.Exited() {
		text = fmt.Sprintf("%s failed with exit code %d", f.Program, exit.ExitCode())
	}
	if f.Stderr != "" {
		text += ": " + f.Stderr
	}
	return text
}

// Output runs argv with env added to the environment. Every error is a *Failure.
func Output(ctx context.Context, argv, env []string) ([]byte, error) {
	ctx, kill := context.WithCancel(ctx)
	defer kill()
	stdout := &capped{limit: addrlist.MaxBytes, onOverflow: kill}
	stderr := &capped{limit: keptStderr, onOverflow: func() {}}
	cmd := proc.Command(ctx, argv)
	cmd.Stdout, cmd.Stderr, cmd.Env = stdout, stderr, append(os.Environ(), env...)

	switch err := cmd.Run(); {
	case stdout.overflowed:
		return nil, &Failure{Program: argv[0], Err: fmt.Errorf("killed for printing more than %d bytes", addrlist.MaxBytes)}
	case err != nil:
		if ctx.Err() != nil {
			err = fmt.Errorf("killed: %w", err)
		}
		text, decodeErr := textenc.Decode(stderr.data)
		if decodeErr != nil {
			text = string(stderr.data)
		}
		return nil, &Failure{Program: argv[0], Err: err, Stderr: strings.TrimSpace(text)}
	}
	return stdout.data, nil
}

// capped keeps the first limit bytes written to it.
type capped struct {
	data       []byte
	limit      int
	overflowed bool
	onOverflow func()
}

func (c *capped) Write(p []byte) (int, error) {
	keep := min(len(p), c.limit-len(c.data))
	c.data = append(c.data, p[:keep]...)
	if keep < len(p) {
		c.overflowed = true
		c.onOverflow()
	}
	return len(p), nil
}
