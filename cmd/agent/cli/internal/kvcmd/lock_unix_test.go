//go:build unix

package kvcmd

import (
	"bufio"
	"context"
	"io"
	"os"
	"testing"
	"time"
)

func TestLockStopsTheWholeCommand(t *testing.T) {
	for name, c := range map[string]struct {
		script, want string
		grace        time.Duration
	}{
		"a child of the shell is asked first": {`(trap 'echo asked; exit' TERM; echo ready; while :; do sleep 0.05; done) & trap '' TERM; wait`, "asked\n", time.Minute},
		"and killed if it stays":              {`(trap '' TERM; echo ready; sleep 600; echo survived) & wait`, "", 50 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			r, w, err := os.Pipe()
			if err != nil {
				t.Fatal(err)
			}
			defer r.Close()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			go func() {
				defer w.Close()
				_ = lockChild{args: []string{"/bin/sh", "-c", c.script}, stdout: w, grace: c.grace}.run(ctx)
			}()
			out := bufio.NewReader(r)
			if line, err := out.ReadString('\n'); line != "ready\n" {
				t.Fatalf("got %q, %v", line, err)
			}
			cancel()
			// The pipe ends only when every process that holds it has.
			if rest, _ := io.ReadAll(out); string(rest) != c.want {
				t.Errorf("got %q, want %q", rest, c.want)
			}
		})
	}
}
