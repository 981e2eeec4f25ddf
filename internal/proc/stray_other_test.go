//go:build !linux

package proc

import "syscall"

// strayAttr changes nothing: a job has no way out, and other Unix systems do not trace strays.
func strayAttr(bool) *syscall.SysProcAttr { return nil }
