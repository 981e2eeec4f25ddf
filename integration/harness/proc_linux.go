package harness

import "syscall"

// DieWithParent keeps a child from outliving a test that was killed or timed out.
func DieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
