package backup

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"example.com/muster/integration/harness"
	"example.com/muster/internal/model"
)

func block(target string, more ...string) string {
	return fmt.Sprintf("backup {\ntarget = %q\ninterval = \"1s\"\nclaim_timeout = \"3s\"\nrestore_when_empty = true\n%s\n}", target, strings.Join(more, "\n"))
}

// awaitBackup waits until the target holds all that has been written to key.
func awaitBackup(via *harness.Node, key string) (status model.BackupStatus) {
	via.T.Helper()
	entries, err := harness.Get[[]struct{ ModifyIndex uint64 }](via, "/v1/kv/"+key)
	if err != nil {
		via.T.Fatal(err)
	}
	harness.Eventually(via.T, "a backup of "+key, func() (err error) {
		status, err = harness.Get[model.BackupStatus](via, "/v1/operator/backup")
		return harness.Expect(err == nil && status.State == model.BackupOK && status.Last.Index >= entries[0].ModifyIndex, "%+v, %v", status, err)
	})
	return status
}

func wantNoAnswers(t *testing.T, n *harness.Node) {
	t.Helper()
	for method, path := range map[string]string{http.MethodGet: "/v1/kv/greeting?stale", http.MethodPut: "/v1/kv/greeting"} {
		if reply := n.HTTP(method, path, ""); reply.Status < http.StatusInternalServerError {
			t.Errorf("%s %s gave %d %s", method, path, reply.Status, reply.Body)
		}
	}
}

func TestAServerComesBackFromADirectory(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	target, keyFile := filepath.Join(c.Dir, "backups"), filepath.Join(c.Dir, "backup.key")
	s := c.Server("s1", 1, `performance { rpc_hold_timeout = "100ms" }`, block(target, fmt.Sprintf("encryption_key_file = %q", keyFile)))
	key := s.CLI("snapshot", "keygen")
	harness.WriteFile(t, keyFile, key)

	s.Start().WaitJoin("reason", "backup_unreadable")
	wantNoAnswers(t, s)
	if err := os.Mkdir(target, 0o700); err != nil {
		t.Fatal(err)
	}
	s.Put("greeting", "hello")
	awaitBackup(s, "greeting")
	s.Put("greeting", "lost")
	newest := awaitBackup(s, "greeting").Last.Name
	harness.Contains(t, s.TryCLI("doctor").Output(), "held the cluster's state")
	harness.Contains(t, s.HTTP(http.MethodGet, "/v1/agent/metrics?format=prometheus", "").Body, "consul_backup_age_seconds", "consul_backup_failing 0")

	// The commands take the same archives, and the standard streams.
	withKey, piped := "-encryption-key-file="+keyFile, filepath.Join(c.Dir, "piped.snap")
	harness.Contains(t, s.TryCLI("snapshot", "inspect", filepath.Join(target, newest)).Stderr, "it is encrypted", "-encryption-key-file")
	harness.Contains(t, s.CLI("snapshot", "inspect", withKey, filepath.Join(target, newest)), "kv")
	saved := s.TryCLI("snapshot", "save", withKey, "-")
	harness.Contains(t, saved.Stderr, "Saved and verified", "encrypted")
	harness.Contains(t, s.CLI("snapshot", "restore", withKey, harness.WriteFile(t, piped, saved.Stdout)), "Restored")

	s.Kill()
	s.Wipe()
	var listed []struct{ Name string }
	if err := json.Unmarshal([]byte(s.CLI("snapshot", "list", "-format=json", target)), &listed); err != nil {
		t.Fatal(err)
	}
	for _, a := range listed {
		if a.Name >= newest {
			harness.WriteFile(t, filepath.Join(target, a.Name), "rotten")
		}
	}
	// With the wrong key the founder waits, and a crash then does not make it forget that it must.
	harness.WriteFile(t, keyFile, s.CLI("snapshot", "keygen"))
	for range 2 {
		harness.Contains(t, s.Start().WaitJoin("reason", "restore_failed", "state", "bootstrapping")["detail"], "another key")
		wantNoAnswers(t, s)
		s.Kill()
	}
	// Nor does a recovery.
	s.CLI("recover", "-yes", "-data-dir="+s.DataDir)
	harness.WriteFile(t, keyFile, key)
	if got := s.Start().Value("greeting"); got != "hello" {
		t.Errorf("read %q", got)
	}
	s.WaitFinding("backup_skipped", newest, "checksum")
	harness.Contains(t, s.Info()["backup"]["skipped"], newest)
	if secret := strings.Fields(key)[4]; strings.Contains(s.Log()+s.HTTP(http.MethodGet, "/v1/agent/self", "").Body, secret) {
		t.Error("the key is shown")
	}
}

func TestFoundersDoNotSayJoinedBeforeTheRestore(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	target := t.TempDir()
	rotten := harness.WriteFile(t, filepath.Join(target, "by-hand.snap"), "rotten")
	servers := c.Servers(3, block(target))
	for _, s := range servers {
		s.Start()
	}
	// Each election is a moment with a majority and no leader.
	for range 2 {
		var leader *harness.Node
		harness.Eventually(t, "a leader that cannot restore", func() error {
			i := slices.IndexFunc(servers, func(s *harness.Node) bool { return s.Join()["reason"] == "restore_failed" })
			if i >= 0 {
				leader = servers[i]
			}
			return harness.Expect(i >= 0, "none says so")
		})
		leader.Kill()
		leader.Start()
	}
	const joined = "retry_join_lan: joined"
	for _, s := range servers {
		if strings.Contains(s.Log(), joined) {
			t.Errorf("%s said that it had joined", s.Name)
		}
	}
	if err := os.Remove(rotten); err != nil {
		t.Fatal(err)
	}
	for _, s := range servers {
		harness.Eventually(t, "the log to say so", func() error { return harness.Expect(strings.Contains(s.Log(), joined), "%s has not joined", s.Name) })
	}
}
