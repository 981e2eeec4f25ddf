//go:build outside && linux

package faults

import (
	"bytes"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"testing"

	"example.com/muster/integration/harness"
)

func TestALeaderWithARottenLogMendsItselfAndANewServerCatchesUp(t *testing.T) {
	if !alone(t) {
		return
	}
	l := declareLab(t, 0, 4, "bootstrap_expect = 3")
	founders, late := l.servers[:3], l.servers[3]
	harness.StartReady(nodesOf(without(l.all(), late))...)
	leader, _ := waitWhole(founders)
	marker, id := leader.markLog(l.client, "an early value"), leader.raftID()
	// These push the marker out of the log's cache.
	l.putMany(leader, "later", 600)
	leader.rot(marker)
	late.Start()
	l.waitEqual()
	leader.wantMended(id)
	l.wantSound()
	wantUnmended(without(l.servers, leader)...)
}

func TestOnlyTheNewestDamagedFoldersAreKept(t *testing.T) {
	if !alone(t) {
		return
	}
	l := newLab(t, 0, 3)
	_, followers := l.roles()
	victim := followers[0]
	var made []string
	for i := range 3 {
		marker, id := victim.markLog(l.client, fmt.Sprint("marker ", i)), victim.raftID()
		victim.Kill()
		victim.rot(marker)
		victim.Launch()
		victim.wantMended(id)
		waitWhole(l.servers)
		made = append(made, slices.Max(victim.setAside()))
	}
	if kept := victim.setAside(); !slices.Equal(kept, made[1:]) {
		t.Errorf("of %q, it kept %q", made, kept)
	}
	l.wantSound()
}

func (m *member) wantRaftFolder(before image) {
	m.T.Helper()
	if after := m.takeImage("raft"); !maps.EqualFunc(before, after, bytes.Equal) {
		m.T.Errorf("the raft folder of %s changed; it held %q, and holds %q", m.Name, slices.Sorted(maps.Keys(before)), slices.Sorted(maps.Keys(after)))
	}
	wantUnmended(m)
}

func TestWithNoHealthyMajorityADamagedServerChangesNothing(t *testing.T) {
	if !alone(t) {
		return
	}
	variants(t, map[string]bool{"found at start": false, "found while running": true}, func(t *testing.T, cluster int, running bool) {
		l := newLab(t, cluster, 3)
		healthy, followers := l.roles()
		victim, absent := followers[0], followers[1]
		marker, id := victim.markLog(l.client, "an early value"), victim.raftID()
		absent.Kill()
		if running {
			victim.rot(marker)
			wantReason(without(l.all(), absent), "data_damaged", victim)
			l.putMany(l.client, "served", 5)
			wantUnmended(victim)
		} else {
			victim.Kill()
			victim.rot(marker)
			before := victim.takeImage("raft")
			victim.Start()
			wantReason(without(l.all(), absent), "data_damaged", victim)
			harness.Contains(t, victim.WaitFinding("data_damaged"), "recover")
			if reply, err := l.try(healthy, "refused", "x"); err != nil || reply.Status == http.StatusOK {
				t.Errorf("with one healthy server, a write gave %d %s %v", reply.Status, reply.Body, err)
			}
			victim.wantRaftFolder(before)
		}

		absent.Launch()
		victim.wantMended(id)
		l.wantSound()
		wantUnmended(healthy, absent)
	})
}

func TestDamageStopsAServerThatMayNotOrCannotMend(t *testing.T) {
	if !alone(t) {
		return
	}
	type variant struct {
		servers int
		hcl     string
	}
	variants(t, map[string]variant{
		"turned off": {3, "raft_auto_mend = false"},
		"no peers":   {1, ""},
	}, func(t *testing.T, cluster int, v variant) {
		l := newLab(t, cluster, v.servers)
		victim := l.servers[0]
		marker, id := victim.markLog(l.client, "an early value"), victim.raftID()
		victim.Kill()
		file := victim.rot(marker)
		before, logged := victim.takeImage("raft"), len(victim.Log())
		victim.HCL = append(victim.HCL, v.hcl)
		if victim.Launch(); victim.Wait() == 0 {
			t.Error("it exited with 0")
		}
		harness.Contains(t, victim.Log()[logged:], file, "damaged")
		victim.wantRaftFolder(before)
		if v.servers > 1 {
			victim.HCL = victim.HCL[:len(victim.HCL)-1]
			victim.Launch()
			victim.wantMended(id)
			l.wantSound()
		}
	})
}
