//go:build outside && linux

package faults

import "testing"

// The stalled leader is the case reported as hashicorp/consul#22064.
func TestAServerWhoseSyncsStallOrFailStandsAsideAndReturns(t *testing.T) {
	if !alone(t) {
		return
	}
	type variant struct {
		leads  bool
		start  func(*member)
		reason string
	}
	variants(t, map[string]variant{
		"stalled leader":   {true, (*member).stallDisk, "disk_stalled"},
		"failing leader":   {true, (*member).failDisk, "disk_failing"},
		"failing follower": {false, (*member).failDisk, "disk_failing"},
	}, func(t *testing.T, cluster int, v variant) {
		l := newLab(t, cluster, 3)
		victim, followers := l.roles()
		if !v.leads {
			victim = followers[0]
		}
		id := victim.raftID()
		v.start(victim)
		t.Logf("writes resumed after %.1fs", l.timeToWrite(l.client, "during").Seconds())
		wantReason(l.all(), v.reason, victim)
		wantUnhealthy(l.client)
		if leaderAmong(l.servers) == victim {
			t.Errorf("%s still leads", victim.Name)
		}
		l.putMany(l.client, "without", 10)

		victim.thaw()
		l.wantSound()
		wantUnmended(l.servers...)
		if now := victim.raftID(); now != id {
			t.Errorf("its raft ID went from %s to %s", id, now)
		}
		// What it stored after the fault is really in its files.
		victim.Kill()
		victim.Start()
		l.wantSound()
		wantUnmended(victim)
	})
}
