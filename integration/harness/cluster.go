// Package harness runs real agent binaries for tests. Each node has a loopback address of its own
// and the usual ports, so configs read as an operator's would.
//
// It is not meant for outside programs.
package harness

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// Patience is how long any wait may take. It is no target: only a failing test uses it up.
const Patience = 90 * time.Second

// Cluster is a /24 of loopback that no other test uses, and the nodes in it.
type Cluster struct {
	T   testing.TB
	Dir string

	subnet netip.Addr
	mu     sync.Mutex
	last   byte
}

// New claims a subnet until the test ends.
func New(t testing.TB) *Cluster {
	t.Helper()
	var err error
	for range 100 {
		subnet := netip.AddrFrom4([4]byte{127, byte(64 + rand.N(128)), byte(rand.N(256)), 1})
		var claim net.Listener
		if claim, err = net.Listen("tcp", netip.AddrPortFrom(subnet, 7999).String()); err == nil {
			t.Cleanup(func() { _ = claim.Close() })
			return &Cluster{T: t, Dir: t.TempDir(), subnet: subnet, last: 9}
		}
	}
	if runtime.GOOS == "darwin" {
		t.Skip("these tests need all of 127.0.0.0/8, and macOS has only 127.0.0.1")
	}
	t.Fatalf("cannot claim a loopback subnet: %v", err)
	return nil
}

// NextIP returns an address of the subnet that has not been handed out.
func (c *Cluster) NextIP() netip.Addr {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.last++; c.last == 255 {
		c.T.Fatal("the subnet is used up")
	}
	ip := c.subnet.As4()
	ip[3] = c.last
	return netip.AddrFrom4(ip)
}

// Node declares a client, or whatever the HCL makes it. It is not started.
func (c *Cluster) Node(name string, hcl ...string) *Node {
	c.T.Helper()
	dir, err := os.MkdirTemp(c.Dir, name+"-")
	if err != nil {
		c.T.Fatal(err)
	}
	n := &Node{T: c.T, Name: name, IP: c.NextIP(), Dir: dir, DataDir: filepath.Join(dir, "data"), HCL: hcl}
	c.T.Cleanup(n.finish)
	return n
}

// Server declares a server. It is not started.
func (c *Cluster) Server(name string, expect int, hcl ...string) *Node {
	c.T.Helper()
	return c.Node(name, append([]string{fmt.Sprintf("server = true\nbootstrap_expect = %d", expect), `autopilot { server_stabilization_time = "1s" }`}, hcl...)...)
}

// Servers declares s1 to sN, which expect N and list one another in retry_join.
func (c *Cluster) Servers(count int, hcl ...string) []*Node {
	c.T.Helper()
	servers := make([]*Node, count)
	for i := range servers {
		servers[i] = c.Server(fmt.Sprintf("s%d", i+1), count, hcl...)
	}
	for _, s := range servers {
		s.RetryJoin = Addrs(servers...)
	}
	return servers
}

// Client declares a client that joins the given nodes.
func (c *Cluster) Client(name string, join []*Node, hcl ...string) *Node {
	c.T.Helper()
	n := c.Node(name, hcl...)
	n.RetryJoin = Addrs(join...)
	return n
}

// Form starts servers and one client, all with the same extra HCL, and waits until all are ready.
func (c *Cluster) Form(count int, hcl ...string) (servers []*Node, client *Node) {
	c.T.Helper()
	servers = c.Servers(count, hcl...)
	client = c.Client("c1", servers, hcl...)
	StartReady(append(servers[:count:count], client)...)
	return servers, client
}

// Addrs returns the nodes' IP addresses, for a join list.
func Addrs(nodes ...*Node) []string {
	addrs := make([]string, len(nodes))
	for i, n := range nodes {
		addrs[i] = n.IP.String()
	}
	return addrs
}

// StartReady starts the nodes together and waits until each has joined and has a leader.
func StartReady(nodes ...*Node) {
	for _, n := range nodes {
		n.T.Helper()
		n.Launch()
	}
	for _, n := range nodes {
		n.WaitReady()
	}
}

// Leader waits until exactly one of the running servers leads, and returns it and the others.
func Leader(servers ...*Node) (leader *Node, followers []*Node) {
	servers[0].T.Helper()
	Eventually(servers[0].T, "one leader", func() error {
		var leaders []*Node
		followers = nil
		for _, s := range servers {
			if info, _ := s.TryInfo(); info["consul"]["leader"] == "true" {
				leaders = append(leaders, s)
			} else {
				followers = append(followers, s)
			}
		}
		if len(leaders) != 1 {
			return fmt.Errorf("%d servers lead", len(leaders))
		}
		leader = leaders[0]
		return nil
	})
	return leader, followers
}

// Eventually polls check until it returns nil, and fails the test with its last error after Patience.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	began := time.Now()
	if err := Await(check); err != nil {
		t.Fatalf("still waiting for %s: %v", what, err)
	}
	if took := time.Since(began); took > 2*time.Second {
		t.Logf("%s took %.1fs", what, took.Seconds())
	}
}

// Await polls check until it returns nil, and returns its last error after Patience.
func Await(check func() error) error {
	began := time.Now()
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		if err := check(); err == nil || time.Since(began) > Patience {
			return err
		}
		time.Sleep(pause)
	}
}

// Expect returns nil if ok, and otherwise the message. It is for the checks that Eventually polls.
func Expect(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// Contains fails the test unless text holds every part.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("want %q in:\n%s", part, text)
		}
	}
}

// List writes strings as an HCL list.
func List(items ...string) string {
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = strconv.Quote(item)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

// WriteFile replaces a file in one step, so that an agent never reads half of it.
func WriteFile(t testing.TB, path, content string) string {
	t.Helper()
	if err := os.WriteFile(path+".new", []byte(content), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.Rename(path+".new", path); err != nil {
		t.Fatal(err)
	}
	return path
}
