package harness

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// DieWithParent keeps a child from outliving a test that was killed or timed out.
func DieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }

// awaitEffect returns once a SIGSTOP has stopped every thread. Until the one that takes the signal gets to run, the others go on serving.
func awaitEffect(p *os.Process, sig os.Signal) error {
	if sig != syscall.SIGSTOP {
		return nil
	}
	return Await(func() error {
		var info unix.Siginfo
		err := unix.Waitid(unix.P_PID, p.Pid, &info, unix.WSTOPPED|unix.WNOHANG|unix.WNOWAIT, nil)
		return Expect(err == nil && info.Signo != 0, "it has not stopped (%v)", err)
	})
}
