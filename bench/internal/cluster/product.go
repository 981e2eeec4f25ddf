package cluster

import (
	"context"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"example.com/muster/bench/internal/load"
)

// Product is a program and its settings.
type Product struct {
	Name    string
	Program string
	// HCL is added to the config of every agent.
	HCL string
	// Etcd says that the program has etcd's flags and API, and no client agent.
	Etcd bool
	// Bare says that the program is the benchmark itself, serving as package bare.
	Bare bool
}

// Put builds a write.
func (p Product) Put(key, value string) load.Request {
	if p.Etcd {
		encode := base64.StdEncoding.EncodeToString
		body := fmt.Sprintf(`{"key":%q,"value":%q}`, encode([]byte(key)), encode([]byte(value)))
		return load.HTTP("POST", "/v3/kv/put", body, load.Holds(`"revision":`, 1))
	}
	return load.HTTP("PUT", "/v1/kv/"+key, value, load.Equals("true"))
}

// configure sets n's command line and writes its config.
func (p Product) configure(n *Node, server bool, servers []*Node) error {
	if err := os.Mkdir(n.Dir, 0o700); err != nil {
		return err
	}
	if p.Bare {
		n.argv = []string{p.Program, "bare", n.IP}
		return nil
	}
	var peers []string
	if p.Etcd {
		for _, s := range servers {
			peers = append(peers, s.Name+"=http://"+s.IP+":8300")
		}
		peer, api := "http://"+n.IP+":8300", "http://"+n.HTTP().Addr
		n.argv = []string{
			p.Program, "--name", n.Name, "--data-dir", "data", "--initial-cluster", strings.Join(peers, ","),
			"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--listen-client-urls", api, "--advertise-client-urls", api,
		}
		return nil
	}
	for _, s := range servers {
		peers = append(peers, `"`+s.IP+`"`)
	}
	config := fmt.Sprintf("node_name = %q\ndata_dir = %q\nbind_addr = %q\nclient_addr = %[3]q\nretry_join = [%s]\ndisable_update_check = true\n%s\n",
		n.Name, filepath.Join(n.Dir, "data"), n.IP, strings.Join(peers, ", "), p.HCL)
	if server {
		config += fmt.Sprintf("server = true\nbootstrap_expect = %d\n", len(servers))
	}
	n.argv = []string{p.Program, "agent", "-config-file=agent.hcl"}
	return os.WriteFile(filepath.Join(n.Dir, "agent.hcl"), []byte(config), 0o600)
}

func (p Product) leads(ctx context.Context, n *Node) (bool, error) {
	if p.Bare {
		return true, nil
	}
	if !p.Etcd {
		raft, err := n.Raft(ctx)
		return raft.State == "Leader", err
	}
	status, err := Ask[struct {
		Header struct {
			ID string `json:"member_id"`
		}
		Leader string
	}](ctx, n, "POST", "/v3/maintenance/status")
	return status.Leader == status.Header.ID, err
}
