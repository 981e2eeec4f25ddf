//go:build unix

package proc

import (
	"os/exec"
	"syscall"
)

// runTree runs cmd as the leader of a new session and process group.
func (c *Cmd) runTree(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error {
		// List first: once their parents are dead, strays cannot be traced.
		for _, pid := range append(descendants(cmd.Process.Pid), -cmd.Process.Pid) {
			_ = syscall.Kill(pid, syscall.SIGKILL) // it may have exited already
		}
		return nil
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	err := cmd.Wait()
	if !c.KeepChildren {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // the group is usually empty
	}
	return err
}
