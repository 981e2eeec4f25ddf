//go:build unix

package kvcmd

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// run runs the command in a process group of its own. When ctx ends, the group gets SIGTERM and
// then SIGKILL, and run returns only when none of it can still be at work.
func (c lockChild) run(ctx context.Context) error {
	argv := c.args
	if c.shell {
		argv = []string{cmp.Or(os.Getenv("SHELL"), "/bin/sh"), "-c", strings.Join(argv, " ")}
	}
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = c.env, c.stdin, c.stdout, c.stderr
	// A background group of this session would be suspended when it read from the terminal.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.WaitDelay = time.Second
	if err := cmd.Start(); err != nil {
		return err
	}
	stopped := make(chan struct{})
	spare := context.AfterFunc(ctx, func() {
		defer close(stopped)
		lockStopGroup(cmd.Process.Pid, c.grace)
	})
	err := cmd.Wait()
	if !spare() {
		<-stopped
	}
	if errors.Is(err, exec.ErrWaitDelay) {
		return nil
	}
	return err
}

// lockStopGroup waits for the whole group, since a shell dies before the programs that it started.
func lockStopGroup(group int, grace time.Duration) {
	deadline := time.After(grace)
	poll := time.Tick(10 * time.Millisecond)
	for err := syscall.Kill(-group, syscall.SIGTERM); err == nil; err = syscall.Kill(-group, 0) {
		select {
		case <-poll:
		case <-deadline:
			_ = syscall.Kill(-group, syscall.SIGKILL)
			return
		}
	}
}
