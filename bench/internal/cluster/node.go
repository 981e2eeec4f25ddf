package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"example.com/muster/bench/internal/load"
)

// Node is one process, with a loopback address of its own.
type Node struct {
	Name string
	IP   string
	// Dir holds its config, log and data.
	Dir string

	argv []string
	cmd  *exec.Cmd
}

// HTTP is the node's API.
func (n *Node) HTTP() load.Target { return load.Target{Network: "tcp", Addr: n.IP + ":8500"} }

// DNS is the node's DNS port.
func (n *Node) DNS() load.Target { return load.Target{Network: "udp", Addr: n.IP + ":8600"} }

// Start launches the process and does not wait for it.
func (n *Node) Start() error {
	log, err := os.OpenFile(filepath.Join(n.Dir, "log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(n.argv[0], n.argv[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = n.Dir, log, log, ChildAttributes()
	// Nothing is inherited: no proxy, credential or Go runtime setting.
	cmd.Env = []string{"HOME=" + n.Dir, "CHECKPOINT_DISABLE=1", "AWS_EC2_METADATA_DISABLED=true"}
	if err := cmd.Start(); err != nil {
		return err
	}
	n.cmd = cmd
	return nil
}

// Kill is kill -9 of each running node. It returns when all are gone.
func Kill(nodes ...*Node) {
	for _, n := range nodes {
		if n.cmd != nil {
			_ = n.cmd.Process.Kill()
		}
	}
	for _, n := range nodes {
		if n.cmd != nil {
			_ = n.cmd.Wait()
			n.cmd = nil
		}
	}
}

// PID is zero for a node that is not running.
func (n *Node) PID() int {
	if n.cmd == nil {
		return 0
	}
	return n.cmd.Process.Pid
}

// Usage is zero for a node that is not running.
func (n *Node) Usage() Usage {
	if n.cmd == nil {
		return Usage{}
	}
	u, _ := UsageOf(n.cmd.Process.Pid)
	return u
}

// Ask makes a request without a body and decodes the reply.
func Ask[R any](ctx context.Context, n *Node, method, path string) (reply R, err error) {
	body, err := n.HTTP().Once(ctx, load.HTTP(method, path, "", load.Any), load.Patience)
	if err != nil {
		return reply, fmt.Errorf("%s %s on %s: %w", method, path, n.Name, err)
	}
	return reply, json.Unmarshal(body, &reply)
}

// Raft is a server's view of raft.
type Raft struct {
	State string `json:"state"`
	Term  uint64 `json:"term,string"`
}

// Raft asks a Muster or Consul server.
func (n *Node) Raft(ctx context.Context) (Raft, error) {
	self, err := Ask[struct{ Stats struct{ Raft Raft } }](ctx, n, "GET", "/v1/agent/self")
	return self.Stats.Raft, err
}
