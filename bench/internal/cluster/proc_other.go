//go:build !linux

package cluster

import "syscall"

// ChildAttributes is nil: only Linux can tie a process to its parent.
func ChildAttributes() *syscall.SysProcAttr { return nil }
