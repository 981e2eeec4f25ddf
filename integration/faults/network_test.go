//go:build outside && linux

package faults

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"example.com/muster/integration/harness"
)

// host is a network namespace on a cluster's bridge, with a small disk.
type host struct {
	ip        netip.Addr
	namespace string
	disk      string
}

// newHosts makes a bridge and its hosts. The test itself is at .1, which no rule ever names.
func newHosts(t *testing.T, cluster, count int) []*host {
	bridge, dir := fmt.Sprint("br", cluster), t.TempDir()
	run(t, fmt.Sprintf("link add %s type bridge\nlink set %[1]s address 02:00:00:00:00:01 up\naddr add 10.77.%d.1/24 dev %[1]s\n", bridge, cluster), "ip", "-batch", "-")
	hosts := make([]*host, count)
	for i := range hosts {
		h := &host{ip: netip.AddrFrom4([4]byte{10, 77, byte(cluster), byte(11 + i)}), namespace: filepath.Join(dir, fmt.Sprint("net", i)), disk: filepath.Join(dir, fmt.Sprint("disk", i))}
		if err := errors.Join(os.WriteFile(h.namespace, nil, 0o600), os.Mkdir(h.disk, 0o700), syscall.Mount("tmpfs", h.disk, "tmpfs", 0, "size=64m")); err != nil {
			t.Fatal(err)
		}
		run(t, "", "unshare", "--net="+h.namespace, "true")
		t.Cleanup(func() {
			_ = syscall.Unmount(h.disk, syscall.MNT_DETACH)
			_ = syscall.Unmount(h.namespace, syscall.MNT_DETACH)
		})
		veth := fmt.Sprintf("v%d-%d", cluster, i)
		run(t, fmt.Sprintf("link add %s type veth peer name eth0 netns %s\nlink set %[1]s master %[3]s up\n", veth, h.namespace, bridge), "ip", "-batch", "-")
		run(t, fmt.Sprintf("link set lo up\nlink set eth0 up\naddr add %s/24 dev eth0\n", h.ip), h.enter("ip", "-batch", "-")...)
		hosts[i] = h
	}
	return hosts
}

func (h *host) enter(argv ...string) []string {
	return append([]string{"nsenter", "--net=" + h.namespace}, argv...)
}

// member is an agent on a host.
type member struct {
	*harness.Node
	host     *host
	filtered bool
	// tracer is the strace that holds up or fails the agent's syncs, if any.
	tracer *exec.Cmd
}

// place puts the nodes on the hosts, with empty disks. All join the servers, which come first.
func place(hosts []*host, servers int, nodes ...*harness.Node) []*member {
	members := make([]*member, len(nodes))
	for i, n := range nodes {
		h := hosts[i]
		n.IP, n.DataDir, n.Program = h.ip, filepath.Join(h.disk, "data"), h.enter(harness.Binary(n.T))
		n.Wipe()
		members[i] = &member{Node: n, host: h}
	}
	for _, n := range nodes {
		n.RetryJoin = harness.Addrs(nodes[:servers]...)
	}
	return members
}

func nodesOf(members []*member) []*harness.Node {
	nodes := make([]*harness.Node, len(members))
	for i, m := range members {
		nodes[i] = m.Node
	}
	return nodes
}

// filter applies an nftables rule to what arrives from the given members.
func (m *member) filter(from []*member, rule string) {
	m.filtered = true
	run(m.T, fmt.Sprintf("table ip faults {\nchain in {\ntype filter hook input priority 0\nip saddr { %s } %s\n}\n}\n",
		strings.Join(harness.Addrs(nodesOf(from)...), ", "), rule), m.host.enter("nft", "-f", "-")...)
}

// isolate cuts the member off from the others, both ways in one step.
func (m *member) isolate(others []*member) {
	m.filtered = true
	run(m.T, fmt.Sprintf("table ip faults {\nchain in {\ntype filter hook input priority 0\nip saddr { %s } drop\n}\n"+
		"chain out {\ntype filter hook output priority 0\nip daddr { %[1]s } drop\n}\n}\n",
		strings.Join(harness.Addrs(nodesOf(others)...), ", ")), m.host.enter("nft", "-f", "-")...)
}

func (m *member) unfilter() {
	if m.filtered {
		m.filtered = false
		run(m.T, "", m.host.enter("nft", "delete", "table", "ip", "faults")...)
	}
}
