package cluster

import "syscall"

// ChildAttributes keep a child from outliving a benchmark that was killed, and from seeing Ctrl-C itself.
func ChildAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}

// Pause silences the node, as a host that has lost its power or its network is silent.
func (n *Node) Pause() error { return n.cmd.Process.Signal(syscall.SIGSTOP) }
