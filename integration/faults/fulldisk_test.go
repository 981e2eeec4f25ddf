//go:build outside && linux

package faults

import (
	"fmt"
	"net/http"
	"regexp"
	"syscall"
	"testing"
	"time"

	"example.com/muster/integration/harness"
)

// Each refused append makes raft's leader look one entry further back, until it comes to its snapshot.
func TestAFullFollowerIsNotSetBackToAnOldSnapshot(t *testing.T) {
	if !alone(t) {
		return
	}
	const fullFor = 25 * time.Second
	type variant struct {
		hcl          string
		makeSnapshot func(l *lab, leader *member)
	}
	variants(t, map[string]variant{
		"after a restore": {"", func(l *lab, leader *member) {
			backup := leader.HTTP(http.MethodGet, "/v1/snapshot", "").Body
			if r := leader.HTTP(http.MethodPut, "/v1/snapshot", backup); r.Status != http.StatusOK {
				l.t.Fatalf("the restore gave %d %s", r.Status, r.Body)
			}
		}},
		"with a short log": {"raft_trailing_logs = 4\nraft_snapshot_threshold = 32\nraft_snapshot_interval = \"1s\"", func(l *lab, leader *member) {
			harness.Eventually(l.t, "a snapshot", func() error {
				l.put(leader, "filler", time.Now().String())
				return harness.Expect(leader.Info()["raft"]["last_snapshot_index"] != "0", "there is none")
			})
		}},
	}, func(t *testing.T, cluster int, v variant) {
		l := newLab(t, cluster, 3, v.hcl)
		leader, followers := l.roles()
		b, c := followers[0], followers[1]
		v.makeSnapshot(l, leader)
		l.put(leader, "everywhere", "x")
		l.waitEqual()
		c.Kill()
		l.put(leader, "k", "acked")

		free := b.fillDisk()
		l.background(func() { _, _ = l.try(leader, "large", largeValue) })
		time.Sleep(fullFor)
		free()
		err := harness.Await(func() error {
			reply, err := l.try(leader, fmt.Sprint("freed/", time.Now().UnixNano()), "x")
			return harness.Expect(reply.Body == "true", "%s %v", reply.Body, err)
		})
		if err != nil {
			t.Errorf("%s does not catch up: %v", b.Name, err)
		}

		leader.Kill()
		b.Kill()
		harness.StartReady(b.Node, c.Node)
		if got := c.Value("k"); got != "acked" {
			t.Fatalf("the acknowledged key holds %q", got)
		}
		leader.Launch()
		l.wantSound()
		wantUnmended(l.servers...)
	})
}

func TestWithBothFollowersFullAWriteFailsAndTheLeaderStops(t *testing.T) {
	if !alone(t) {
		return
	}
	l := newLab(t, 0, 3)
	leader, followers := l.roles()
	frees := []func(){followers[0].fillDisk(), followers[1].fillDisk()}
	began := time.Now()
	reply, err := l.try(leader, "large", largeValue)
	t.Logf("after %.1fs the write gave %d %s", time.Since(began).Seconds(), reply.Status, reply.Body)
	if err != nil {
		t.Errorf("the write hangs: %v", err)
	} else {
		if reply.Status == http.StatusOK || !regexp.MustCompile(`disk.*full|full.*disk`).MatchString(reply.Body) {
			t.Error("the write should fail, and blame a full disk")
		}
		wantUnhealthy(l.client)
		for _, f := range followers {
			wantReason(l.all(), "disk_full", f)
		}
	}

	began = time.Now()
	leader.Signal(syscall.SIGTERM)
	if code := leader.Wait(); code != 0 {
		t.Errorf("the leader exited with %d", code)
	}
	t.Logf("the leader stopped in %.1fs", time.Since(began).Seconds())
	for _, free := range frees {
		free()
	}
	leader.Launch()
	l.wantSound()
	wantUnmended(l.servers...)
}

func TestANearlyFullDiskIsReportedWhileWritesGoOn(t *testing.T) {
	if !alone(t) {
		return
	}
	l := newLab(t, 0, 3)
	_, followers := l.roles()
	free := followers[0].fillDiskBut(2 << 20)
	wantReason(l.all(), "disk_nearly_full", followers[0])
	l.putMany(l.client, "tight", 10)
	l.waitEqual()
	free()
	l.wantSound()
}
