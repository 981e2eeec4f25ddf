package cluster

import "syscall"

// childAttributes keep a child from outliving a benchmark that was killed, and from seeing Ctrl-C itself.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}
