//go:build !linux

package harness

import (
	"os"
	"syscall"
)

// DieWithParent does nothing here: only Linux can tie a child's life to its parent's.
func DieWithParent() *syscall.SysProcAttr { return nil }

func awaitEffect(*os.Process, os.Signal) error { return nil }
