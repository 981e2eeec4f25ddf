// Package integration drives real agent binaries from outside, on loopback.
package integration

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"example.com/muster/integration/harness"
)

// The main job, with `agent info` checked at every step.
func TestAClusterFormsAndInfoTellsTheStory(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	servers := c.Servers(3)
	client := c.Client("c1", servers).Start()

	join := client.WaitJoin("state", "searching", "reason", "refused")
	harness.Contains(t, join["source_3"], "1 found, 0 reached", servers[2].Addr(8301)+" refused")
	if r := client.TryCLI("wait", "-timeout=200ms"); r.Code != 1 || !strings.Contains(r.Stderr, "reason = refused") {
		t.Errorf("wait with no servers: %+v", r)
	}

	servers[0].Start().WaitJoin("state", "searching", "servers_alive", "1")
	servers[1].Start()
	for _, s := range servers[:2] {
		join = s.WaitJoin("state", "awaiting_quorum", "reason", "quorum_short", "servers_alive", "2", "servers_expected", "3", "cluster_id", "")
		harness.Contains(t, join["detail"], "2 of 3 servers")
	}
	client.WaitJoin("state", "joined", "reason", "quorum_short")
	harness.Contains(t, servers[0].CLI("info"), "agent:\n", "build:\n", "consul:\n", "raft:\n", "runtime:\n", "serf_lan:\n",
		"retry_join_lan:\n\tstate = awaiting_quorum\n\treason = quorum_short\n")
	if leader := servers[0].HTTP("GET", "/v1/status/leader", "").Body; leader != `""` {
		t.Fatalf("two of three servers elected %s", leader)
	}

	servers[2].Start()
	client.CLI("wait")
	id := servers[0].WaitJoin("state", "joined", "reason", "")["cluster_id"]
	for _, n := range append(servers, client) {
		n.WaitJoin("state", "joined", "reason", "", "servers_alive", "3", "cluster_id", id)
	}
	leader, followers := harness.Leader(servers...)
	client.CLI("kv", "put", "greeting", "hello")
	if got := followers[0].CLI("kv", "get", "greeting"); got != "hello\n" {
		t.Errorf("kv get = %q", got)
	}
	harness.Contains(t, client.HTTP("GET", "/v1/status/leader", "").Body, leader.Addr(8300))
	harness.Contains(t, client.CLI("members"), "s1", "s2", "s3", "c1", "server", "client")
	if n := strings.Count(client.Log(), "reason=refused"); n != 1 {
		t.Errorf("the log gives the same reason %d times", n)
	}
}

func TestMoreServersThanExpectedFormOneCluster(t *testing.T) {
	t.Parallel()
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			servers := harness.New(t).Servers(5+int(seed%2), "bootstrap_expect = 3")
			rand.New(rand.NewPCG(seed, 0)).Shuffle(len(servers), func(i, j int) { servers[i], servers[j] = servers[j], servers[i] })
			harness.StartReady(servers...)
			id := servers[0].Join()["cluster_id"]
			for _, s := range servers {
				s.WaitJoin("cluster_id", id, "reason", "")
			}
			servers[0].WaitVoters(servers...)
		})
	}
}

func TestKillingTheLeaderLosesNothingAndARestartResumes(t *testing.T) {
	t.Parallel()
	servers, client := harness.New(t).Form(3)
	client.Put("before", "1")
	leader, _ := harness.Leader(servers...)
	leader.Kill()
	client.Put("after", "2")
	id := client.Join()["cluster_id"]
	for _, s := range servers {
		s.Kill()
	}
	harness.StartReady(servers...)
	if got := client.Value("before") + client.Value("after"); got != "12" {
		t.Errorf("after a restart the values are %q", got)
	}
	leader.WaitJoin("cluster_id", id)
}
