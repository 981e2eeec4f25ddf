package integration

import (
	"runtime"
	"strings"
	"syscall"
	"testing"

	"example.com/muster/integration/harness"
)

func TestReloadAppliesAtOnceAndKeepsAGoodConfig(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	server, nobody := c.Server("s1", 1), c.Node("nobody")
	harness.StartReady(server)
	client := c.Client("c1", []*harness.Node{nobody}, `retry_interval = "1h"`).Start()
	client.WaitJoin("reason", "refused")

	client.RetryJoin, client.HCL = harness.Addrs(server), []string{`log_lvl = "debug"`}
	client.WriteConfig()
	healRefused(client, []string{"reload"}, "old config is still in force", "01.hcl:1", `"log_level"`)
	harness.Contains(t, client.Join()["source_1"], nobody.IP.String())

	client.HCL = []string{`log_level = "debug"`, `datacenter = "elsewhere"`, "ports { dns = 8601 }"}
	client.WriteConfig()
	harness.Contains(t, client.CLI("reload"), "need a restart", "datacenter", "ports")
	client.WaitReady()
	healWaitLog(client, "[DEBUG]")

	if runtime.GOOS == "windows" {
		return
	}
	client.HCL = []string{"not a config"}
	client.WriteConfig()
	client.Signal(syscall.SIGHUP)
	harness.Eventually(t, "a second failed reload", func() error {
		return healExpect(strings.Count(client.Log(), "the reload failed") == 2, "it is not logged")
	})
	client.RetryJoin, client.HCL = harness.Addrs(server, nobody), nil
	client.WriteConfig()
	client.Signal(syscall.SIGHUP)
	healWaitLog(client, "reloaded the config")
	harness.Contains(t, client.Join()["source_2"], nobody.IP.String())
}

// The case reported as hashicorp/consul#2782.
func TestRecoverRestoresALeaderFromOneSurvivor(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	servers, client := c.Form(3, `performance { rpc_hold_timeout = "1s" }`, `retry_interval = "1s"`)
	client.Put("key", "kept")
	id := client.Join()["cluster_id"]
	survivor, lost := harness.Leader(servers...)
	lost[0].Kill()
	lost[1].Kill()
	join := survivor.WaitJoin("reason", "quorum_lost")
	harness.Contains(t, join["detail"], lost[0].Name, lost[1].Name)
	harness.Contains(t, join["hint"], "agent recover -data-dir="+survivor.DataDir)
	harness.Contains(t, client.CLI("operator", "raft", "list-peers"), lost[0].Addr(8300), lost[1].Addr(8300))
	healRefused(survivor, []string{"operator", "raft", "remove-peer", "-id=" + lost[0].Name}, "No cluster leader", "agent recover")

	dir := "-data-dir=" + survivor.DataDir
	healRefused(survivor, []string{"recover", dir, "-yes"}, "in use")
	healRefused(survivor, []string{"recover", "-data-dir=" + t.TempDir(), "-yes"}, "holds no raft data")
	survivor.Stop()
	plan := survivor.CLI("recover", dir)
	harness.Contains(t, plan, id, lost[0].Name, lost[1].Name, "Nothing was changed")
	if again := survivor.CLI("recover", dir); again != plan {
		t.Errorf("a dry run changed the plan to:\n%s", again)
	}
	harness.Contains(t, survivor.CLI("recover", dir, "-yes"), "Recovered")

	harness.StartReady(survivor)
	client.WaitVoters(survivor)
	if got := client.Value("key"); got != "kept" {
		t.Errorf("the key holds %q", got)
	}
	client.Put("key", "new")
	client.WaitJoin("cluster_id", id)

	join = lost[0].Start().WaitJoin("reason", "other_cluster")
	harness.Contains(t, join["detail"]+join["hint"], "recover")
	client.WaitVoters(survivor)
	lost[0].Stop()

	for _, s := range lost {
		s.Wipe()
	}
	harness.StartReady(lost...)
	client.WaitVoters(servers...)
	survivor.Kill()
	lost[0].Kill()
	harness.StartReady(lost[0])
	if got := client.Value("key"); got != "new" {
		t.Errorf("on the adopted servers the key holds %q", got)
	}
}

func TestOperatorRaftCommands(t *testing.T) {
	t.Parallel()
	servers, client := harness.New(t).Form(3, healPatientRaft)
	raft := func(args ...string) []string { return append([]string{"operator", "raft"}, args...) }
	w := startHealWriter(t, client)
	old, followers := harness.Leader(servers...)
	client.CLI(raft("transfer-leader", "-id="+followers[0].Name)...)
	if leader, _ := harness.Leader(servers...); leader != followers[0] {
		t.Errorf("%s leads, not %s", leader.Name, followers[0].Name)
	}
	client.CLI(raft("transfer-leader")...)
	leader, followers := harness.Leader(servers...)
	w.wantNoneLostOrFailed()
	list := old.CLI(raft("list-peers")...)
	if strings.Count(list, " follower ") != 2 || strings.Count(list, " leader ") != 1 {
		t.Errorf("list-peers prints:\n%s", list)
	}

	dead, live := followers[0], followers[1]
	dead.Kill()
	leader.WaitJoin("servers_alive", "2")
	healRefused(client, raft("transfer-leader", "-id="+dead.Name), "not a live voter")
	healRefused(client, raft("remove-peer", "-id="+live.Name), "no majority")
	healRefused(client, raft("remove-peer", "-id=nobody"), "not found", "list-peers")
	healRefused(client, raft("remove-peer"), "-id or -address")
	harness.Eventually(t, "an unhealthy report", func() error {
		reply := client.HTTP("GET", "/v1/operator/autopilot/health", "")
		return healExpect(reply.Status == 429 && strings.Contains(reply.Body, `"FailureTolerance":0`), "%+v", reply)
	})
	client.CLI(raft("remove-peer", "-address="+dead.Addr(8300))...)
	client.WaitVoters(leader, live)

	client.CLI("operator", "autopilot", "set-config", "-min-quorum=5")
	harness.Contains(t, client.CLI("operator", "autopilot", "get-config"), "MinQuorum = 5", "CleanupDeadServers = true")
}
