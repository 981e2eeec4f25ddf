//go:build outside && linux

package upgrade

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"example.com/muster/integration/harness"
)

func TestARollingUpgradeThatGoesBackOnceLosesNothing(t *testing.T) {
	t.Parallel()
	c := form(t, oldRelease, oldRelease)
	s1, s2, s3 := c.servers[0], c.servers[1], c.servers[2]
	w := harness.StartWriter(c.client)
	step := func(n *harness.Node, release string) {
		t.Helper()
		change(n, release)
		w.Advance(10)
	}
	w.Advance(10)
	step(s1, newRelease)
	step(s2, newRelease)
	handOverTo(s2)
	w.Advance(10)
	waitReleases(s1, oldLevel, newRelease, newRelease, oldRelease)
	s1.WaitFinding("upgrade_unfinished", s3.Name)
	harness.Contains(t, s1.CLI("doctor"), "upgrade_unfinished", s3.Name, oldRelease, newRelease)
	// A restore makes the new leader write a raft snapshot, which the old release must then read.
	w.WantNoneLost(c.servers...)
	backup := filepath.Join(c.Dir, "mixed.snap")
	c.client.CLI("snapshot", "save", backup)
	c.client.CLI("snapshot", "restore", backup)
	w.Resume()
	w.Advance(10)

	step(s2, oldRelease)
	handOverTo(s2)
	w.Advance(10)
	waitReleases(s1, oldLevel, newRelease, oldRelease, oldRelease)
	waitFormat(oldLevel, c.servers...)

	step(s2, newRelease)
	step(s3, newRelease)
	waitReleases(s1, newLevel, newRelease, newRelease, newRelease)
	waitFormat(newLevel, c.servers...)
	w.WantNoneLost(c.servers...)
	for _, s := range c.servers {
		harness.Eventually(t, s.Name+" to have nothing to report", func() error {
			health := s.Info()["health"]
			return harness.Expect(health["problem_1"]+health["warning_1"] == "", "it has %q", health)
		})
		if kept, _ := filepath.Glob(filepath.Join(s.DataDir, "raft.damaged-*")); len(kept) > 0 {
			t.Errorf("%s took the upgrade for damage: %s", s.Name, kept)
		}
	}
	change(c.client, newRelease)
	waitReleases(c.client, newLevel, newRelease, newRelease, newRelease)
}

func TestADeadOldServerHoldsTheUpgradeOpen(t *testing.T) {
	t.Parallel()
	c := form(t, oldRelease, newRelease)
	s1, s2, s3 := c.servers[0], c.servers[1], c.servers[2]
	upgraded := c.prepare(c.Server("elsewhere", 1), "server", newRelease)
	harness.StartReady(upgraded)
	waitFormat(newLevel, upgraded)
	backup := filepath.Join(c.Dir, "upgraded.snap")
	upgraded.Put("from", "the backup")
	upgraded.CLI("snapshot", "save", backup)
	refused := func(old ...string) {
		t.Helper()
		r := c.client.TryCLI("snapshot", "restore", backup)
		if r.Code == 0 || c.client.Value("first") != "write" {
			t.Fatalf("a snapshot of the new release was restored while %s run the old one: %s", old, r.Output())
		}
		harness.Contains(t, r.Stderr, old...)
	}

	change(s1, newRelease)
	handOverTo(s1)
	refused(s2.Name, s3.Name)
	change(s2, newRelease)
	s3.Kill()
	c.client.WaitJoin("servers_alive", "2")
	// A leader that starts afresh has never heard from the dead server.
	for _, s := range []*harness.Node{s1, s2} {
		s.Stop()
	}
	harness.StartReady(s1, s2)
	c.client.Put("without", "s3")
	for _, n := range []*harness.Node{s1, s2, c.client} {
		n.WaitFinding("upgrade_unfinished", s3.Name)
		n.WaitFinding("no_failure_tolerance")
	}
	refused(s3.Name)
	waitFormat(oldLevel, s1, s2)

	change(s3, oldRelease)
	harness.Eventually(t, "the old server to catch up", func() error {
		r := s3.HTTP(http.MethodGet, "/v1/kv/without?raw&stale", "")
		return harness.Expect(r.Body == "s3", "%d %s", r.Status, r.Body)
	})
	waitReleases(c.client, oldLevel, newRelease, newRelease, oldRelease)
	change(s3, newRelease)
	waitReleases(c.client, newLevel, newRelease, newRelease, newRelease)
	c.client.CLI("snapshot", "restore", backup)
	if got := c.client.Value("from"); got != "the backup" {
		t.Errorf("after the restore the key holds %q", got)
	}
}

func TestAnUpgradedClusterKeepsTheOldReleaseOut(t *testing.T) {
	t.Parallel()
	c := form(t, newRelease, newRelease)
	waitReleases(c.client, newLevel, newRelease, newRelease, newRelease)
	waitFormat(newLevel, c.servers...)

	// With no leader, only this token opens its info.
	const recoveryToken = "00c0ffee-0000-4000-8000-000000000002"
	late := c.prepare(c.Server("late", 3, `acl { tokens { agent_recovery = "`+recoveryToken+`" } }`), "server", oldRelease)
	late.RetryJoin, late.Token = harness.Addrs(c.servers...), recoveryToken
	late.Start()
	for _, n := range append(c.servers[:3:3], c.client) {
		harness.Contains(t, n.WaitJoin("reason", "release_too_old")["detail"], late.Name, oldRelease)
	}
	harness.Eventually(t, "the old server to say why it is left out", func() error {
		join := late.Join()
		return harness.Expect(join["reason"] != "" && strings.Contains(fmt.Sprint(join), newRelease), "it has %q", join)
	})
	c.client.WaitVoters(c.servers...)
	late.Token = rootToken
	change(late, newRelease)
	c.client.WaitVoters(append(c.servers[:3:3], late)...)
	c.client.WaitJoin("reason", "")

	s := c.servers[0]
	s.Stop()
	install(s, oldRelease)
	logged := len(s.Log())
	if s.Launch(); s.Wait() == 0 {
		t.Error("the old release exited with 0 on an upgraded data directory")
	}
	harness.Contains(t, s.Log()[logged:], s.DataDir, fmt.Sprint("format ", newLevel), "run the newer release")
	change(s, newRelease)
	if got := s.Value("first"); got != "write" {
		t.Errorf("the key holds %q", got)
	}
}
