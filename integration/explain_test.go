package integration

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"example.com/muster/agent/retryjoin/cloudmock"
	"example.com/muster/integration/harness"
)

const (
	explainKeyA = `encrypt = "QUFBQUFBQUFBQUFBQUFBQUFBQUFBQUFBQUFBQUFBQUE="`
	explainKeyB = `encrypt = "QkJCQkJCQkJCQkJCQkJCQkJCQkJCQkJCQkJCQkJCQkI="`
)

// explainReason waits for a reason, and checks that its facts and hint hold every part.
func explainReason(n *harness.Node, reason string, parts ...string) harness.Section {
	n.T.Helper()
	var join harness.Section
	began := time.Now()
	harness.Eventually(n.T, n.Name+": "+reason, func() error {
		join = n.WaitJoin("reason", reason)
		for _, part := range parts {
			if !strings.Contains(join["detail"]+"\n"+join["hint"], part) {
				return fmt.Errorf("want %q in %q", part, join)
			}
		}
		return nil
	})
	n.T.Logf("%s showed %s after %.1fs", n.Name, reason, time.Since(began).Seconds())
	if join["detail"] == "" || join["hint"] == "" {
		n.T.Errorf("%s lacks its facts or its hint: %q", reason, join)
	}
	return join
}

func explainCleared(nodes ...*harness.Node) {
	for _, n := range nodes {
		n.T.Helper()
		n.WaitJoin("state", "joined", "reason", "", "hint", "")
		n.WaitReady()
	}
}

// explainRestart starts the node again with other settings.
func explainRestart(n *harness.Node, hcl ...string) *harness.Node {
	n.T.Helper()
	n.Kill()
	n.HCL = hcl
	return n.Start()
}

func explainReload(n *harness.Node, retryJoin ...string) {
	n.T.Helper()
	n.RetryJoin = retryJoin
	n.WriteConfig()
	n.CLI("reload")
}

// explainSingle starts a cluster of one server.
func explainSingle(c *harness.Cluster, name string, hcl ...string) *harness.Node {
	c.T.Helper()
	s := c.Server(name, 1, hcl...)
	harness.StartReady(s)
	return s
}

func TestExplainSourceFailures(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	server := explainSingle(c, "s1")
	instance := cloudmock.Instance{ID: "i-1", PrivateIP: server.IP.String(), Tags: map[string]string{"Role": "server"}}
	ec2, imds := cloudmock.NewEC2(t), cloudmock.NewIMDS(t, cloudmock.Host{Region: "eu-west-1"})
	n := c.Node("c1", `retry_interval = "300ms"`)
	n.RetryJoin, n.Env = []string{"provider=aws tag_key=Role tag_value=server"}, append(ec2.Env(), imds.Env()...)

	imds.Fail(cloudmock.Fault{Silent: true})
	explainReason(n.Start(), "metadata_unreachable", "metadata service")
	imds.Heal()
	explainReason(n, "no_credentials", "IAM role")
	ec2.Fail(cloudmock.Fault{Status: 403})
	imds.Set(cloudmock.Host{Region: "eu-west-1", Role: "muster"})
	explainReason(n, "access_denied", "ec2:DescribeInstances")
	ec2.Fail(cloudmock.Fault{Status: 429})
	explainReason(n, "throttled")
	ec2.Fail(cloudmock.Fault{Status: 500})
	explainReason(n, "source_failed", "500")
	ec2.Heal()
	explainReason(n, "no_addresses", "Role", "server", "eu-west-1")
	ec2.Set(instance)
	explainCleared(n)
	harness.Contains(t, n.Join()["source_1"], "1 found, 1 reached")
}

func TestExplainAddressesWithNoServer(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	server := c.Server("s1", 1)
	n := c.Client("c1", []*harness.Node{server}).Start()
	explainReason(n, "refused", server.Addr(8301), "start the agent")

	silent := c.NextIP().String() + ":8301"
	harness.Listen(t, silent, func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) })
	explainReload(n, silent)
	explainReason(n, "timeout", silent, "gave no answer")

	other := c.Node("c2").Start()
	other.WaitJoin("state", "disabled")
	explainReload(n, silent, other.IP.String(), server.IP.String())
	if join := explainReason(n, "no_servers", "1 other member"); join["state"] != "searching" {
		t.Errorf("a client that reached only a client is %s", join["state"])
	}
	server.Start()
	explainCleared(n, other)
}

func TestExplainWrongPort(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	server, n := explainSingle(c, "s1"), c.Node("c1").Start()
	for port, what := range map[uint16]string{8500: "an HTTP server", 8300: "RPC port", 8302: "WAN gossip port", 8600: "hangs up"} {
		explainReload(n, server.Addr(port))
		explainReason(n, "wrong_port", server.Addr(port), what, "8301")
	}
	explainReload(n, server.Addr(8301))
	explainCleared(n, server)
}

func TestExplainKeyMismatch(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	server, plain := explainSingle(c, "s1", explainKeyA), explainSingle(c, "plain")
	n := c.Client("c1", []*harness.Node{server}).Start()
	explainReason(n, "key_mismatch", server.Addr(8301), "this agent has no key", "encrypt")
	harness.Contains(t, server.WaitJoin("reason", "")["notice_1"], "key_mismatch", n.IP.String())
	explainReason(explainRestart(n, explainKeyB), "key_mismatch", "a different gossip key")
	explainCleared(explainRestart(n, explainKeyA))
	server.WaitJoin("notice_1", "")

	explainReload(n, server.IP.String(), plain.IP.String())
	if join := explainReason(n, "key_mismatch", plain.Addr(8301)+" has no key"); join["state"] != "joined" {
		t.Errorf("one bad address left the agent %s", join["state"])
	}
	plain.Kill()
	explainCleared(n)
}

func TestExplainWrongDatacenter(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	server := explainSingle(c, "s1", `datacenter = "east"`)
	n := c.Client("c1", []*harness.Node{server}, `datacenter = "west"`).Start()
	explainReason(n, "wrong_datacenter", `"east"`, `"west"`, "retry_join_wan")
	if members := server.Members(); len(members) != 1 {
		t.Errorf("the server lists %v", members)
	}
	explainCleared(explainRestart(n, `datacenter = "east"`))
}

func TestExplainOtherCluster(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	a, b := explainSingle(c, "a"), explainSingle(c, "b")
	ids := []string{a.Join()["cluster_id"], b.Join()["cluster_id"]}
	explainReload(a, b.IP.String())
	explainReason(a, "other_cluster", ids...)
	explainReason(b, "other_cluster", ids...)
	if len(a.Members()) != 1 || len(b.Members()) != 1 {
		t.Errorf("the clusters list %v and %v", a.Members(), b.Members())
	}
	pinned := c.Client("c1", []*harness.Node{b}, fmt.Sprintf("cluster_id = %q", ids[0])).Start()
	explainReason(pinned, "other_cluster", "cluster_id", ids[0], ids[1])
	explainReload(a)
	explainReload(pinned, a.IP.String())
	explainCleared(a, pinned, b)
}

func TestExplainAClonedImageIsRefusedAndBlocksNobody(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	server := explainSingle(c, "s1")
	seeds := []*harness.Node{server}
	original, clone, twin := c.Client("original", seeds), c.Client("clone", seeds), c.Client("original", seeds)
	harness.StartReady(original)
	if err := os.CopyFS(clone.DataDir, os.DirFS(original.DataDir)); err != nil {
		t.Fatal(err)
	}
	idFile := filepath.Join(clone.DataDir, "node-id")
	explainReason(clone.Start(), "id_conflict", "original ("+original.Addr(8301), "clone ("+clone.Addr(8301), idFile)
	explainReason(twin.Start(), "name_conflict", original.Addr(8301), twin.Addr(8301), "node_name")
	explainCleared(c.Client("third", seeds).Start(), original, server)

	// When it is the original that dials, the file to remove is still the clone's.
	harness.Contains(t, original.TryCLI("join", clone.IP.String()).Stderr, "id_conflict", idFile)

	clone.Kill()
	twin.Kill()
	if err := os.Remove(idFile); err != nil {
		t.Fatal(err)
	}
	twin.Name = "twin"
	explainCleared(clone.Start(), twin.Start(), original)
}

func TestExplainARenamedMemberBlocksNobody(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	seeds := []*harness.Node{explainSingle(c, "s1")}
	n := c.Client("before", seeds)
	harness.StartReady(n)
	n.Kill()
	n.Name = "after"
	explainCleared(n.Start(), c.Client("third", append(seeds, n)).Start())
	if members := seeds[0].Members(); members["after"] != 1 || members["third"] != 1 {
		t.Errorf("the server lists %v", members)
	}
}

func TestExplainUDPBlockedBehindATCPOnlyMapping(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	server, outer := explainSingle(c, "s1"), c.NextIP().String()
	n := c.Client("c1", []*harness.Node{server}, fmt.Sprintf("advertise_addr = %q\nadvertise_ports { serf_lan = 9301 }", outer))
	harness.ForwardTCP(t, outer+":9301", n.Addr(8301))
	if join := explainReason(n.Start(), "udp_blocked", "s1", outer+":9301", "UDP port 9301"); join["state"] != "joined" {
		t.Errorf("state = %s", join["state"])
	}
	harness.Contains(t, server.WaitJoin("reason", "")["notice_1"], "udp_blocked", "c1", "9301")
	report := doctorRun(n, 1)
	report.want("cluster", "call_back", "failed", "udp_blocked", "udp dport 9301")
	if status := server.Members()["c1"]; status != 1 || strings.Contains(server.Log(), "member-failed") {
		t.Errorf("the member did not stay alive: status %d", status)
	}
	harness.ForwardUDP(t, outer+":9301", n.Addr(8301))
	explainCleared(n)
	server.WaitJoin("notice_1", "")
}

func TestExplainAdvertiseUnreachable(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	server, outer := explainSingle(c, "s1"), c.NextIP().String()
	n := c.Client("c1", []*harness.Node{server}, fmt.Sprintf("advertise_addr = %q", outer)).Start()
	explainReason(n, "advertise_unreachable", outer+":8301", "s1", "advertise_addr")
	// The reason must outlast the server's verdict on the member.
	harness.Eventually(t, "the server to give up", func() error {
		if !strings.Contains(server.Log(), "member-failed") {
			return fmt.Errorf("it lists %v", server.Members())
		}
		return nil
	})
	explainReason(n, "advertise_unreachable")
	harness.ForwardTCP(t, outer+":8301", n.Addr(8301))
	harness.ForwardUDP(t, outer+":8301", n.Addr(8301))
	explainCleared(n)
}

func TestExplainRPCUnreachable(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	server := explainSingle(c, "s1", "advertise_ports { server = 9300 }")
	n := c.Client("c1", []*harness.Node{server}).Start()
	explainReason(n, "rpc_unreachable", "s1", server.Addr(9300), "TCP port 9300")
	explainReason(server, "rpc_unreachable", "c1", server.Addr(9300))
	if reply := n.HTTP("GET", "/v1/agent/ready", ""); reply.Status != 503 || !strings.Contains(reply.Body, "rpc_unreachable") {
		t.Errorf("ready: %+v", reply)
	}
	doctorRun(n, 1).want("peer "+server.Addr(8301), "rpc", "failed", "rpc_unreachable", "tcp dport 9300")
	harness.ForwardTCP(t, server.Addr(9300), server.Addr(8300))
	explainCleared(n, server)
}

func TestExplainExpectMismatchThenQuorumLost(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	servers := c.Servers(3)
	client := c.Client("c1", servers).Start()
	servers[0].Start()
	explainReason(servers[1].Start(), "quorum_short", "2 of 3 servers", "start 1 more")
	right := servers[2].HCL
	explainRestart(servers[2], "server = true\nbootstrap_expect = 5")
	for _, n := range append(servers, client) {
		if join := explainReason(n, "expect_mismatch", "s1=3", "s2=3", "s3=5"); join["cluster_id"] != "" {
			t.Errorf("%s has a cluster", n.Name)
		}
	}
	explainRestart(servers[2], right...)
	explainCleared(append(servers, client)...)

	servers[1].Kill()
	servers[2].Kill()
	for _, n := range []*harness.Node{servers[0], client} {
		explainReason(n, "quorum_lost", "s2", "s3", "agent recover")
	}
	servers[1].Start()
	explainCleared(servers[0], servers[1], client)
}
