package kv

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"example.com/muster/integration/harness"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// lone starts a cluster of one server.
func lone(t *testing.T) *harness.Node {
	n := harness.New(t).Servers(1)[0]
	harness.StartReady(n)
	waitInCatalog(t, n)
	return n
}

// waitInCatalog waits until the node can have sessions.
func waitInCatalog(t *testing.T, n *harness.Node) {
	sessions := n.API().Session()
	harness.Eventually(t, n.Name+" in the catalog", func() error {
		id, _, err := sessions.Create(nil, nil)
		if err == nil {
			_, err = sessions.Destroy(id, nil)
		}
		return err
	})
}

// expect runs a command and checks its exit code and a part of its output.
func expect(n *harness.Node, code int, want string, args ...string) {
	n.T.Helper()
	if r := n.TryCLI(args...); r.Code != code || !strings.Contains(r.Output(), want) {
		n.T.Errorf("agent %q exited with %d and printed %q; want %d and %q", args, r.Code, r.Output(), code, want)
	}
}

func TestKVCommands(t *testing.T) {
	t.Parallel()
	n := lone(t)
	expect(n, 0, "Success! Data written to: x/a\n", "kv", "put", "/x/a", "one")
	expect(n, 0, "Success!", "kv", "put", "-flags=2", "-base64", "-cas", "-modify-index=0", "x/b/c?", "dHdv")
	expect(n, 1, "Error! Did not write to x/a: CAS failed\n", "kv", "put", "-cas", "-modify-index=0", "x/a", "again")
	expect(n, 1, "Must specify -modify-index", "kv", "put", "-cas", "x/a", "again")
	expect(n, 0, "one\n", "kv", "get", "x/a")
	expect(n, 0, "x/a\nx/b/\n", "kv", "get", "-keys", "x/")
	expect(n, 0, "x/a:one\nx/b/c?:two\n", "kv", "get", "-recurse")
	expect(n, 0, "Flags            2\nKey              x/b/c?\n", "kv", "get", "-detailed", "x/b/c?")
	expect(n, 1, "Error! No key exists at: none\n", "kv", "get", "none")
	expect(n, 1, "CAS failed", "kv", "delete", "-cas", "-modify-index=1", "x/a")

	exported := n.CLI("kv", "export", "x")
	file := harness.WriteFile(t, filepath.Join(t.TempDir(), "x.json"), "\xef\xbb\xbf"+strings.ReplaceAll(exported, "\n", "\r\n"))
	expect(n, 0, "Success! Deleted keys with prefix: x\n", "kv", "delete", "-recurse", "x")
	expect(n, 1, "nothing was imported", "kv", "import", `[{"key":"good"},{"key":"bad","value":"?"}]`)
	expect(n, 1, "0 of 2 keys", "kv", "import", "@"+harness.WriteFile(t, file+".big", `[{"key":"good"},{"key":"big","value":"`+strings.Repeat("A", 700000)+`"}]`))
	expect(n, 1, "write @", "kv", "import", file)
	expect(n, 0, "Imported: x/a\nImported: x/b/c?\n", "kv", "import", "@"+file)
	if again := n.CLI("kv", "export"); again != exported {
		t.Errorf("exported %s\nand after importing it %s", exported, again)
	}
}

func TestLockCommand(t *testing.T) {
	t.Parallel()
	if runtime.GOOS == "windows" {
		t.Skip("the commands are for a Unix shell")
	}
	n, agent := lone(t), "'"+harness.Binary(t)+"'"
	expect(n, 0, "held=true\n", "lock", "job", "echo", "held=$CONSUL_LOCK_HELD")
	expect(n, 0, "$HOME\n", "lock", "-shell=false", "job", "echo", "$HOME")
	expect(n, 0, "exit status 3", "lock", "job", "exit 3")
	expect(n, 2, "exit status 3", "lock", "-child-exit-code", "job", "exit 3")
	expect(n, 1, "no-such-program", "lock", "-shell=false", "job", "no-such-program")
	expect(n, 0, "timeout during lock acquisition", "lock", "job", agent, "lock -timeout=10ms job true")
	expect(n, 0, "second\n", "lock", "-n=2", "job", agent, "lock -n=2 job echo second")
	expect(n, 1, "the lock was lost", "lock", "job", agent, "kv delete job/.lock; sleep 600")
	expect(n, 0, "Child terminated", "lock", "-verbose", "job", "kill -TERM $PPID; sleep 600")
	if keys, sessions := n.CLI("kv", "get", "-keys"), n.HTTP("GET", "/v1/session/list", "").Body; keys != "" || sessions != "[]" {
		t.Errorf("left behind: %s %s", keys, sessions)
	}
}

func TestSnapshotCommands(t *testing.T) {
	t.Parallel()
	old, dir := lone(t), t.TempDir()
	file, large := filepath.Join(dir, "backup.snap"), strings.Repeat("v", 512<<10)
	for _, key := range []string{"a", "b", "c"} {
		old.Put(key, large)
	}
	expect(old, 0, "Saved and verified snapshot to index", "snapshot", "save", file)
	if info, err := os.Stat(file); err != nil || runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
		t.Errorf("the file is %v, %v", info, err)
	}
	old.Kill()
	expect(old, 1, "was not saved", "snapshot", "save", file)
	expect(old, 0, "\nkv ", "snapshot", "inspect", file)
	if entries, _ := os.ReadDir(dir); len(entries) != 1 {
		t.Errorf("the directory holds %v", entries)
	}

	servers, client := harness.New(t).Form(3)
	client.Put("later", "lost")
	whole, err := os.ReadFile(file)
	must(t, err)
	expect(client, 1, "cut off", "snapshot", "restore", harness.WriteFile(t, file+".cut", string(whole[:len(whole)-20])))
	expect(client, 0, "Restored snapshot\n", "snapshot", "restore", file)
	if client.Value("b") != large || client.Value("later") != "" {
		t.Error("the state is not the snapshot's")
	}
	waitInCatalog(t, client)

	// The followers have it too, and give it back without a leader.
	leader, followers := harness.Leader(servers...)
	leader.Kill()
	client.Put("after", "kept")
	if client.Value("c") != large {
		t.Error("the next leader lacks the restored state")
	}
	survivor, rest := harness.Leader(followers...)
	rest[0].Kill()
	survivor.Kill()
	survivor.Start()
	harness.Eventually(t, "a stale snapshot", func() error {
		body, _, err := survivor.API().Snapshot().Save(&api.QueryOptions{AllowStale: true})
		if err != nil {
			return err
		}
		return body.Close()
	})
	expect(survivor, 0, "Saved and verified", "snapshot", "save", "-stale", file)
}
