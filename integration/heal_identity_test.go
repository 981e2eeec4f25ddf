package integration

import (
	"maps"
	"slices"
	"testing"

	"example.com/muster/integration/harness"
)

func healWantMembers(n *harness.Node, allowed ...string) {
	n.T.Helper()
	for name := range maps.Keys(n.Members()) {
		if !slices.Contains(allowed, name) {
			n.T.Errorf("%s has the foreign member %s", n.Name, name)
		}
	}
}

// The case reported as hashicorp/consul-helm#573.
func TestClustersThatFormedApartNeverMerge(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	a, b := c.Server("a", 1), c.Server("b", 1)
	harness.StartReady(a, b)
	ids := map[*harness.Node]string{}
	for _, s := range []*harness.Node{a, b} {
		s.Put("owner", s.Name)
		ids[s] = s.Join()["cluster_id"]
	}
	client, fresh := c.Client("client", []*harness.Node{a, b}), c.Server("fresh", 0)
	fresh.RetryJoin = harness.Addrs(a, b)
	harness.StartReady(client, fresh)
	for _, bridge := range []*harness.Node{client, fresh} {
		home, other := a, b
		if bridge.Value("owner") == "b" {
			home, other = b, a
		}
		bridge.WaitJoin("cluster_id", ids[home])
		healRefused(bridge, []string{"join", other.IP.String()}, "other_cluster")
		healRefused(other, []string{"join", bridge.IP.String()}, "other_cluster")
		if _, listed := other.Members()[bridge.Name]; listed {
			t.Errorf("%s is a member of both clusters", bridge.Name)
		}
	}

	a.RetryJoin = harness.Addrs(b)
	a.WriteConfig()
	a.CLI("reload")
	for _, s := range []*harness.Node{a, b} {
		join := s.WaitJoin("state", "joined", "reason", "other_cluster", "cluster_id", ids[s])
		harness.Contains(t, join["detail"], ids[a], ids[b])
		healWantMembers(s, s.Name, "client", "fresh")
		if owner := s.Value("owner"); owner != s.Name {
			t.Errorf("%s has the data of %s", s.Name, owner)
		}
	}
}

// The case reported as hashicorp/nomad#3837.
func TestAStrangerAtADeadMembersAddressJoinsNothing(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	staging, _ := c.Form(3, healQuickGossip)
	production := c.Server("production", 1)
	harness.StartReady(production)
	dead := staging[2]
	dead.Kill()
	stranger := c.Server("stranger", 0)
	stranger.IP, stranger.RetryJoin = dead.IP, harness.Addrs(production)
	harness.StartReady(stranger)
	stranger.WaitVoters(production, stranger)

	// By now its old peers have probed that address, and a restart dials it from the config and from memory.
	healWaitStatus(staging[0], dead.Name, healFailed)
	staging[1].Stop()
	harness.StartReady(staging[1])
	staging[1].WaitJoin("reason", "other_cluster")
	for _, s := range staging[:2] {
		healWantMembers(s, "s1", "s2", "s3", "c1")
	}
	healWantMembers(production, "production", "stranger")
	healWantMembers(stranger, "production", "stranger")

	abroad := c.Client("abroad", staging[:1], `datacenter = "far"`).Start()
	harness.Contains(t, abroad.WaitJoin("reason", "wrong_datacenter")["detail"], "far", "dc1")
}

func TestClusterIDPinsAnAgentToItsCluster(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	server := c.Server("s1", 1)
	harness.StartReady(server)
	id := server.Join()["cluster_id"]
	pin := `cluster_id = "` + id + `"`
	client := c.Client("c1", []*harness.Node{server}, pin, `retry_interval = "1s"`)
	harness.StartReady(client)

	server.Kill()
	server.Wipe()
	server.HCL = append(server.HCL, pin)
	harness.Eventually(t, "the wiped server to wait for its cluster", func() error {
		if !server.Running() {
			server.Start()
		}
		join := server.Join()
		return healExpect(join["cluster_id"] == "" && healMentions(join, "forbids founding"), "%q", join)
	})

	server.Kill()
	server.HCL = server.HCL[:len(server.HCL)-1]
	harness.StartReady(server)
	harness.Contains(t, client.WaitJoin("state", "searching", "reason", "other_cluster")["detail"], id)
	healWantMembers(server, "s1")

	// Correcting the config is enough, both for the client and for a server with a wrong pin.
	client.Stop()
	client.HCL = nil
	harness.StartReady(client)
	server.Stop()
	server.HCL = append(server.HCL, pin)
	server.Launch()
	if server.Wait() == 0 {
		t.Error("a server starts with the ID of another cluster")
	}
	harness.Contains(t, server.Log(), id, "cluster_id")
	server.HCL = server.HCL[:len(server.HCL)-1]
	harness.StartReady(server)
}
