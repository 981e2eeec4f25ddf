//go:build outside && linux

package migrate

import (
	"flag"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"example.com/muster/integration/harness"
	"example.com/muster/internal/snapshot"
)

var update = flag.Bool("update", false, "save Consul's state for the tests of internal/consuldata")

func TestConsulsSnapshotIsRestoredAndGrantsNoMore(t *testing.T) {
	t.Parallel()
	c, consul, muster := servers(t)
	s, client := seed(t, consul), consul.API()
	for key, behavior := range map[string]string{"locks/kept": "release", "locks/ephemeral": "delete"} {
		session, _, err := client.Session().Create(&api.SessionEntry{Behavior: behavior, LockDelay: 60e9}, nil)
		must(t, err)
		put(consul, "/v1/kv/"+key+"?acquire="+session, "holder")
	}
	save := func(name string) string {
		file := filepath.Join(c.Dir, name)
		consul.CLI("snapshot", "save", file)
		return file
	}
	good := save("good.snap")
	if *update {
		archive, err := os.Open(good)
		must(t, err)
		defer archive.Close()
		_, err = snapshot.Read(archive, func(_ int64, r io.Reader) error {
			state, _ := io.ReadAll(r)
			return os.WriteFile("../../internal/consuldata/testdata/consul-1.7.3.bin", state, 0o644)
		})
		must(t, err)
	}

	// Consul stores a misspelt rule, and ignores it.
	put(consul, "/v1/acl/policy", `{"Name":"typo","Rules":"key_prefx \"x\" { policy = \"deny\" }"}`)
	bad := save("bad.snap")
	muster.Put("mine", "kept")
	refused := muster.TryCLI("snapshot", "restore", bad)
	harness.Contains(t, refused.Stderr, `policy "typo"`, "line 1", "key_prefx", "nothing was restored")
	archive, err := os.ReadFile(bad)
	must(t, err)
	harness.Contains(t, muster.HTTP(http.MethodPut, "/v1/snapshot", string(archive)).Body, `policy "typo"`, "nothing was restored")
	if refused.Code == 0 || muster.Value("mine") != "kept" {
		t.Fatalf("a snapshot with an unreadable rule was restored: %v", refused)
	}

	open := c.Server("open", 1)
	harness.StartReady(open)
	harness.Contains(t, open.TryCLI("snapshot", "restore", good).Stderr, "here they are off", "nothing was restored")

	for _, verb := range []string{"inspect", "restore"} {
		report := muster.CLI("snapshot", verb, good)
		harness.Contains(t, report, "6  keys", "1  external services", "1  prepared queries", `mesh: "db-proxy"`, "config entries", `"locks/kept"`)
		for _, secret := range []string{consulRoot, s.app.SecretID, "legacy-client", "hunter2"} {
			if strings.Contains(report+muster.Log(), secret) {
				t.Errorf("%s shows the secret %s", verb, secret)
			}
		}
	}
	muster.Token = consulRoot
	s.compare(t, consul, muster)
	same[[]api.KVPair](t, consul, muster, "/v1/kv/app/?recurse")

	old, _, err := client.KV().Get("locks/kept", nil)
	must(t, err)
	kv := muster.API().KV()
	locks, _, err := kv.List("locks/", nil)
	must(t, err)
	if len(locks) != 1 || locks[0].Session != "" || locks[0].LockIndex != 1 || locks[0].ModifyIndex != old.ModifyIndex {
		t.Fatalf("the locks became %+v", locks)
	}
	await(muster, "/v1/health/node/new", "serfHealth")
	session, _, err := muster.API().Session().Create(nil, nil)
	must(t, err)
	if put(muster, "/v1/kv/locks/kept?acquire="+session, "") != "false" {
		t.Error("a lock that was held in Consul was given away at once")
	}
	swapped, _, err := kv.CAS(&api.KVPair{Key: old.Key, ModifyIndex: old.ModifyIndex}, nil)
	must(t, err)
	if now, _, _ := kv.Get(old.Key, nil); !swapped || now.ModifyIndex <= old.ModifyIndex {
		t.Errorf("a check-and-set with Consul's index gave %t, %+v", swapped, now)
	}
}
