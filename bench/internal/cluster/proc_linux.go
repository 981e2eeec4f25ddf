package cluster

import "syscall"

// ChildAttributes keep a child from outliving a benchmark that was killed, and from seeing Ctrl-C itself.
func ChildAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}
