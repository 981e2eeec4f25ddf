package integration

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"example.com/muster/integration/harness"
)

func healDamages() map[string]func(path string) error {
	garbage := []byte(strings.Repeat("\x00\xff{\"garbage", 40))
	return map[string]func(string) error{
		"emptied": func(path string) error { return os.Truncate(path, 0) },
		"truncated": func(path string) error {
			info, err := os.Stat(path)
			if err != nil {
				return err
			}
			return os.Truncate(path, info.Size()/2)
		},
		"garbage": func(path string) error { return os.WriteFile(path, garbage, 0o600) },
		"a folder": func(path string) error {
			return errors.Join(os.Remove(path), os.MkdirAll(filepath.Join(path, "inside"), 0o700))
		},
		"a file for its folder": func(path string) error {
			if dir := filepath.Dir(path); filepath.Base(dir) != "data" {
				_ = os.RemoveAll(dir)
				_ = os.WriteFile(dir, garbage, 0o600)
			}
			return nil
		},
	}
}

// healFiles lists the files under root, with slashes.
func healFiles(t *testing.T, root string) (names []string) {
	err := fs.WalkDir(os.DirFS(root), ".", func(name string, e fs.DirEntry, err error) error {
		if err == nil && !e.IsDir() {
			names = append(names, name)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return names
}

func TestNoDamagedFileBlocksTheStartUnlessRaftDataIsAtStake(t *testing.T) {
	t.Parallel()
	for name, damage := range healDamages() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			servers, client := harness.New(t).Form(1, `encrypt = "pUqJrVyVRj5jsiYEkM/tFQYfWyJIv4s3XkvDwy7Cu5s="`, "rejoin_after_leave = true")
			server, nodes := servers[0], append(servers, client)
			register := func(n *harness.Node) {
				for path, body := range map[string]string{"service/register": `{"Name":"web","Check":{"TTL":"1h"}}`, "check/register": `{"Name":"disk","TTL":"1h"}`} {
					if reply := n.HTTP("PUT", "/v1/agent/"+path, body); reply.Status != 200 {
						t.Fatalf("%s on %s: %s", path, n.Name, reply.Body)
					}
				}
				if reply := n.HTTP("PUT", "/v1/agent/check/pass/disk", ""); reply.Status != 200 {
					t.Fatalf("a heartbeat on %s: %s", n.Name, reply.Body)
				}
			}
			client.Put("key", "kept")
			for _, n := range nodes {
				register(n)
			}
			for _, n := range nodes {
				n.Kill()
				for _, file := range healFiles(t, n.DataDir) {
					if strings.HasPrefix(file, "raft/") || (n == server && file == "format-version") {
						continue
					}
					if err := damage(filepath.Join(n.DataDir, file)); err != nil {
						t.Fatal(err)
					}
				}
			}
			harness.StartReady(nodes...)
			if got := client.Value("key"); got != "kept" {
				t.Errorf("the key holds %q", got)
			}
			for _, n := range nodes {
				register(n)
				harness.Eventually(t, n.Name+"'s service in the catalog", func() error {
					reply := client.HTTP("GET", "/v1/catalog/node/"+n.Name, "")
					return healExpect(strings.Contains(reply.Body, `"web"`), "%s", reply.Body)
				})
			}
		})
	}
}

func TestACorrectedConfigOutranksWhatAnEarlierRunSaved(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	const wrongKey, rightKey = `encrypt = "AAAAAAAAAAAAAAAAAAAAAA=="`, `encrypt = "pUqJrVyVRj5jsiYEkM/tFQ=="`
	wrong, right := c.Server("wrong", 1, wrongKey, `datacenter = "other"`), c.Server("right", 1, rightKey)
	client := c.Client("misnamed", []*harness.Node{wrong}, wrongKey, `datacenter = "other"`)
	harness.StartReady(wrong, right, client)
	client.Kill()
	client.Name, client.HCL, client.RetryJoin = "c1", []string{rightKey}, harness.Addrs(right)
	harness.StartReady(client)
	client.WaitJoin("cluster_id", right.Join()["cluster_id"], "reason", "")

	// With nothing but the join list wrong, the remembered servers would still let it in.
	twin := c.Server("twin", 1, rightKey)
	harness.StartReady(twin)
	client.Kill()
	client.RetryJoin = harness.Addrs(twin)
	harness.StartReady(client)
	client.WaitJoin("cluster_id", twin.Join()["cluster_id"], "reason", "")
}

func TestDamagedRaftDataNamesTheFileAndTheRemedy(t *testing.T) {
	t.Parallel()
	servers, client := harness.New(t).Form(3)
	w := startHealWriter(t, client)
	w.advance(20)
	w.stop()
	_, followers := harness.Leader(servers...)
	s := followers[0]
	s.Stop()
	s.HCL = append(s.HCL, "raft_auto_mend = false")
	good, damages := filepath.Join(s.Dir, "good"), healDamages()
	if err := os.CopyFS(good, os.DirFS(s.DataDir)); err != nil {
		t.Fatal(err)
	}
	damages["missing"] = os.Remove
	files := slices.DeleteFunc(healFiles(t, good), func(f string) bool {
		return f == "raft/stopped-at" || f == "raft/progress" || (!strings.HasPrefix(f, "raft/") && f != "format-version")
	})
	for _, file := range files {
		for _, name := range []string{"garbage", "emptied", "a folder", "missing"} {
			s.Wipe()
			if err := errors.Join(os.CopyFS(s.DataDir, os.DirFS(good)), damages[name](filepath.Join(s.DataDir, file))); err != nil {
				t.Fatal(err)
			}
			earlier := len(s.Log())
			s.Launch()
			harness.Eventually(t, "a refusal to start with "+file+" "+name, func() error { return healExpect(!s.Running(), "it runs") })
			said := s.Log()[earlier:]
			if s.Wait() != 1 || !strings.Contains(said, filepath.Join(s.DataDir, file)) || !strings.Contains(said, "move "+filepath.Join(s.DataDir, "raft")+" away") {
				t.Errorf("with %s %s:\n%s", file, name, said)
			}
		}
	}
	if err := os.Rename(filepath.Join(s.DataDir, "raft"), filepath.Join(s.Dir, "moved")); err != nil {
		t.Fatal(err)
	}
	harness.StartReady(s)
	harness.Eventually(t, "its own copy of the data", func() error {
		keys, err := harness.Get[[]string](s, "/v1/kv/?keys&stale")
		return errors.Join(err, healExpect(len(keys) >= len(w.acked), "it has %d keys", len(keys)))
	})
	s.WaitVoters(servers...)
}

func TestALoneServerStartsFromACopyAndSaysWhatMayBeMissing(t *testing.T) {
	t.Parallel()
	server := harness.New(t).Servers(1)[0]
	harness.StartReady(server)
	server.Put("kept", "yes")
	server.Stop()
	original := server.DataDir + ".original"
	if err := errors.Join(os.Rename(server.DataDir, original), os.CopyFS(server.DataDir, os.DirFS(original))); err != nil {
		t.Fatal(err)
	}
	harness.StartReady(server)
	if harness.Contains(t, server.Log(), "its latest writes may be missing"); server.Value("kept") != "yes" {
		t.Error("the copy has lost its value")
	}
}
