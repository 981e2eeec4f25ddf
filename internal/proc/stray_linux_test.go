package proc

import "syscall"

// strayAttr starts a process outside its parent's session.
func strayAttr(stray bool) *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: stray} }
