package integration

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/muster/integration/harness"
)

// The case reported as hashicorp/consul#3722.
func TestClientsReturnWhenAllServersAreReplacedAtOnce(t *testing.T) {
	t.Parallel()
	for _, how := range []struct {
		name             string
		wiped, sameNames bool
	}{{"data kept", false, true}, {"data kept, new names", false, false}, {"wiped", true, true}, {"wiped, new names", true, false}} {
		t.Run(how.name, func(t *testing.T) {
			t.Parallel()
			c := harness.New(t)
			servers, client := c.Servers(3), c.Node("c1", healQuickGossip)
			source := newHealSource(c, t, servers...)
			source.serve(append(servers, client)...)
			harness.StartReady(append(servers, client)...)
			client.Put("key", "old")
			client.CLI("services", "register", "-name=web", "-port=80")
			id := client.Join()["cluster_id"]
			for _, s := range servers {
				s.Kill()
			}
			client.WaitJoin("state", "searching", "servers_alive", "0")
			for _, s := range servers {
				if s.IP = c.NextIP(); how.wiped {
					s.Wipe()
				}
				if !how.sameNames {
					s.Name += "-new"
				}
			}
			source.list(servers...)
			harness.StartReady(servers...)
			newID := servers[0].Join()["cluster_id"]
			client.WaitJoin("state", "joined", "reason", "", "servers_alive", "3", "cluster_id", newID)
			client.WaitVoters(servers...)
			if value := client.Value("key"); how.wiped != (value == "") || how.wiped != (newID != id) {
				t.Errorf("the key holds %q, and cluster %s became %s", value, id, newID)
			}
			if loud := strings.Contains(client.Log(), "FOLLOWING A NEW CLUSTER"); loud != how.wiped {
				t.Errorf("a warning about a new cluster: %t", loud)
			}
			harness.Eventually(t, "the client's service in the catalog", func() error {
				reply := servers[0].HTTP("GET", "/v1/health/service/web?passing", "")
				return healExpect(strings.Contains(reply.Body, `"c1"`), "%s", reply.Body)
			})
		})
	}
}

func TestReplacingEveryServerInTurnFailsNoWrite(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"stop", "leave"} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			c := harness.New(t)
			servers, client := c.Form(3, healPatientRaft)
			id, w := client.Join()["cluster_id"], startHealWriter(t, client)
			for i := range 3 {
				// The first to go is the leader.
				old := servers[0]
				if i == 0 {
					old, _ = harness.Leader(servers...)
				}
				if how == "stop" {
					old.Stop()
				} else if old.CLI("leave"); old.Wait() != 0 {
					t.Fatal("a server that left exits with an error")
				}
				servers = slices.DeleteFunc(servers, func(s *harness.Node) bool { return s == old })
				fresh := c.Server(fmt.Sprint("new", i), 3, healPatientRaft)
				fresh.RetryJoin = harness.Addrs(servers...)
				servers = append(servers, fresh.Start())
				fresh.WaitVoters(servers...)
			}
			w.wantNoneLostOrFailed()
			client.WaitJoin("cluster_id", id, "reason", "")
		})
	}
}

func TestAStoppingLeaderHandsOverAndStaysInRaft(t *testing.T) {
	t.Parallel()
	servers, client := harness.New(t).Form(3, healPatientRaft)
	w := startHealWriter(t, client)
	for range 3 {
		leader, followers := harness.Leader(servers...)
		w.advance(5)
		leader.Stop()
		// No timer has had time to run out.
		if a, b := healInfo(followers[0], "raft", "state"), healInfo(followers[1], "raft", "state"); a != "Leader" && b != "Leader" {
			t.Fatalf("the leader has exited, and left a %s and a %s", a, b)
		}
		followers[0].WaitVoters(servers...)
		harness.StartReady(leader)
		for _, n := range append(followers, client) {
			n.WaitJoin("servers_alive", "3")
		}
	}
	w.wantNoneLostOrFailed()
	for _, s := range servers {
		if strings.Contains(s.Log(), "standing for election now") {
			t.Errorf("%s had to take over from a leader that was gone", s.Name)
		}
	}
}

func TestLeaveTakesAServerOutOfRaftUnlessItIsNeeded(t *testing.T) {
	t.Parallel()
	servers, client := harness.New(t).Form(3)
	leader, followers := harness.Leader(servers...)
	harness.Contains(t, leader.CLI("leave"), "Graceful leave complete")
	leader.Wait()
	client.WaitVoters(followers...)
	healWaitStatus(client, leader.Name, healLeft)
	client.Put("key", "1")

	harness.StartReady(leader)
	leader.WaitVoters(servers...)

	leader, followers = harness.Leader(servers...)
	followers[0].Kill()
	followers[1].WaitJoin("servers_alive", "2")
	healRefused(followers[1], []string{"leave"}, "stays in raft", "start it again")
	followers[1].Wait()
	harness.StartReady(followers[1])
	client.Put("key", "2")
	leader.WaitVoters(servers...)
}

// The case reported as hashicorp/consul#15940.
func TestCleanUpStopsAtBootstrapExpect(t *testing.T) {
	t.Parallel()
	servers := harness.New(t).Servers(4, "bootstrap_expect = 3", healQuickGossip)
	harness.StartReady(servers...)
	servers[0].WaitVoters(servers...)
	leader, followers := harness.Leader(servers...)
	restarting, gone, other := followers[0], followers[1], followers[2]
	gone.Kill()
	leader.WaitVoters(leader, restarting, other)

	// A dead non-voter goes, and it died later, so clean-up has by then had its chance at the voter.
	restarting.Stop()
	// No server can meet this threshold, so none is promoted.
	leader.CLI("operator", "autopilot", "set-config", "-last-contact-threshold=1ns")
	healWaitStatus(leader, restarting.Name, healFailed)
	gone.Launch()
	peers := func(want bool) {
		harness.Eventually(t, fmt.Sprint("the non-voter to be in raft: ", want), func() error {
			list := leader.CLI("operator", "raft", "list-peers")
			return healExpect(strings.Contains(list, gone.Addr(8300)) == want, "%s", list)
		})
	}
	peers(true)
	gone.Kill()
	peers(false)
	leader.WaitVoters(leader, restarting, other)

	leader.Stop()
	harness.Contains(t, other.WaitJoin("reason", "quorum_lost")["detail"], leader.Name, restarting.Name)
	harness.StartReady(restarting)
	other.Put("healed", "yes")
}

// The case reported as hashicorp/consul#4879.
func TestAReplacementTakesADeadServersNameButNotALiveOnes(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	servers, client := c.Form(3, healQuickGossip)
	twin := c.Server("s3", 3)
	twin.RetryJoin = harness.Addrs(servers[:2]...)
	twin.Start().WaitJoin("reason", "name_conflict")
	harness.StartReady(c.Client("c2", servers))
	client.WaitVoters(servers...)

	servers[2].Kill()
	twin.WaitReady()
	client.WaitVoters(servers[0], servers[1], twin)
	harness.Eventually(t, "the new address in the catalog", func() error {
		reply := client.HTTP("GET", "/v1/catalog/node/s3", "")
		return healExpect(strings.Contains(reply.Body, `"Address":"`+twin.IP.String()+`"`), "%s", reply.Body)
	})
}

// The case reported as hashicorp/consul#10700.
func TestTwentyRestartsBackToBack(t *testing.T) {
	t.Parallel()
	servers, client := harness.New(t).Form(3)
	for range 20 {
		for _, n := range []*harness.Node{servers[0], client} {
			n.Stop()
			n.Start()
		}
	}
	client.Put("key", "1")
	client.WaitVoters(servers...)
	healWaitStatus(servers[1], "c1", healAlive)
}

func TestKillsAtRandomMomentsLoseNoAcknowledgedWrite(t *testing.T) {
	t.Parallel()
	servers, client := harness.New(t).Form(3, healOftenSnapshots)
	w, rng := startHealWriter(t, client), rand.New(rand.NewPCG(1, 0))
	for i := range 12 {
		if i%3 == 0 {
			w.advance(20)
		}
		// The other moments fall in a start, an election or a catch-up.
		time.Sleep(time.Duration(rng.IntN(500)) * time.Millisecond)
		victims := rng.Perm(3)[:1+rng.IntN(3)]
		for _, v := range victims {
			servers[v].Kill()
		}
		for _, v := range victims {
			servers[v].Launch()
		}
	}
	w.wantNoneLost()
	for _, s := range servers {
		s.WaitReady()
	}
}

const healOftenSnapshots = "raft_snapshot_threshold = 20\nraft_snapshot_interval = \"100ms\"\nraft_trailing_logs = 5"

func TestSnapshotsServeARestartAndALateServer(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	first := c.Server("s1", 1, healOftenSnapshots)
	harness.StartReady(first)
	w := startHealWriter(t, first)
	w.advance(40)
	healWaitLog(first, "snapshot complete")
	w.stop()
	first.Stop()
	first.HCL = append(first.HCL, `raft_snapshot_interval = "1h"`)
	harness.StartReady(first)
	first.Put("only-in-the-log", "1")
	first.Kill()
	harness.StartReady(first)

	late := c.Server("s2", 0)
	late.RetryJoin = harness.Addrs(first)
	late.Start().WaitVoters(first, late)
	if index := healInfo(late, "raft", "last_snapshot_index"); index == "0" {
		t.Error("the late server was sent no snapshot")
	}
	for _, s := range []*harness.Node{first, late} {
		keys, err := harness.Get[[]string](s, "/v1/kv/?keys&stale")
		if err != nil || len(keys) != len(w.acked)+1 {
			t.Errorf("%s has %d keys of %d (%v)", s.Name, len(keys), len(w.acked)+1, err)
		}
	}
}
