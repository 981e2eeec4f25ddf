//go:build !linux

package cluster

import (
	"errors"
	"syscall"
)

// ChildAttributes is nil: only Linux can tie a process to its parent.
func ChildAttributes() *syscall.SysProcAttr { return nil }

// Pause needs Linux, as the whole benchmark does.
func (n *Node) Pause() error { return errors.ErrUnsupported }
