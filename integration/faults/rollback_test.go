//go:build outside && linux

package faults

import (
	"net/http"
	"testing"

	"example.com/muster/integration/harness"
)

// A server that was once the only voter finds that configuration again when it loses its later entries.
func TestAFormerSoleVoterWithOldDataDoesNotEraseTheOthers(t *testing.T) {
	if !alone(t) {
		return
	}
	type variant struct{ recovered, cut bool }
	variants(t, map[string]variant{
		"founder from a copy":   {},
		"founder with no log":   {cut: true},
		"recovered from a copy": {recovered: true},
		"recovered with no log": {recovered: true, cut: true},
	}, func(t *testing.T, cluster int, v variant) {
		l := declareLab(t, cluster, 3, "bootstrap_expect = 0")
		founder, others := l.servers[0], l.servers[1:]
		founder.HCL = append(founder.HCL, "bootstrap_expect = 1")
		harness.StartReady(founder.Node)
		l.put(founder, "alone", "x")
		if v.recovered {
			founder.Stop()
			founder.CLI("recover", "-data-dir="+founder.DataDir, "-yes")
			harness.StartReady(founder.Node)
		}
		goBack := founder.copyData()
		harness.StartReady(nodesOf(without(l.all(), founder))...)
		waitWhole(l.servers)
		l.putMany(founder, "three", 5)
		l.waitEqual()

		founder.Kill()
		l.putMany(others[0], "two", 5)
		if v.cut {
			founder.cutLog()
		} else {
			goBack()
		}
		founder.Start()
		// It may refuse this write. If it acknowledges it, the write must last like any other.
		_, _ = l.try(founder, "returned", "x")
		// If it elects itself, a second start takes its term past that of the others.
		founder.Kill()
		founder.Start()
		l.wantSound()
		wantUnmended(others...)
	})
}

// forgetTenWrites leaves the only copy of ten acknowledged writes with a paused leader: b has forgotten them, and c was down.
func forgetTenWrites(l *lab, save func(*member) (goBack func())) (leader, b, c *member, resume func()) {
	leader, followers := l.roles()
	b, c = followers[0], followers[1]
	goBack := save(b)
	c.Kill()
	l.putMany(leader, "ten", 10)
	resume = leader.pause()
	b.Kill()
	goBack()
	b.Start()
	c.Start()
	return leader, b, c, resume
}

func TestAFollowerStartedFromACopyElectsNobodyAndMendsItself(t *testing.T) {
	if !alone(t) {
		return
	}
	l := newLab(t, 0, 3, `performance { rpc_hold_timeout = "10s" }`)
	ids := map[*member]string{}
	for _, s := range l.servers {
		ids[s] = s.raftID()
	}
	leader, b, c, resume := forgetTenWrites(l, (*member).copyData)
	if reply, err := l.try(c, "meanwhile", "x"); err != nil || reply.Status == http.StatusOK {
		t.Errorf("with the leader paused, a write gave %d %s %v", reply.Status, reply.Body, err)
	} else {
		b.WaitFinding("data_unconfirmed", b.Name, b.DataDir)
		c.WaitFinding("data_unconfirmed", b.Name, b.DataDir)
	}
	resume()
	l.waitEqual()
	b.wantMended(ids[b])
	l.wantSound()
	wantUnmended(leader, c)
}

// Nothing on a volume tells that it went back to a snapshot, so the two elect a leader that lacks the ten writes.
// There are then two acknowledged histories. The servers may settle on one or leave the choice to the operator.
func TestAVolumeThatGoesBackUnnoticedLeavesNoSilentDifference(t *testing.T) {
	if !alone(t) {
		return
	}
	l := newLab(t, 0, 3)
	_, _, c, resume := forgetTenWrites(l, (*member).snapshotVolume)
	clear(l.acked)
	l.put(c, "meanwhile", "x")
	resume()
	harness.Eventually(t, "equal replicas, or a report of the damage", func() error {
		health, err := l.client.TryHTTP(http.MethodGet, "/v1/operator/autopilot/health", "")
		if err == nil && health.Status != http.StatusOK && l.client.Info()["health"].Finding("data_damaged", "recover") != "" {
			return nil
		}
		return l.compare()
	})
}
