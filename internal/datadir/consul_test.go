package datadir

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/go-hclog"
)

func TestAConsulClientsFilesAreOnlyRead(t *testing.T) {
	const id = "adf4238a-882b-9ddc-4a9d-5b6758e4159e"
	consuls := map[string]string{"node-id": id, "serf/local.snapshot": "alive: a 192.0.2.1:8301\n", "serf/local.keyring": `["key"]`}
	path := dirWith(t, consuls)
	start := func() string {
		d, err := Open(path)
		must(t, err)
		defer d.Close()
		if d.Consul() != path || d.Path() != filepath.Join(path, "muster") {
			t.Fatalf("the files are in %s, beside %q", d.Path(), d.Consul())
		}
		must(t, d.WriteFile("serf/local.keyring", []byte("ours")))
		got, err := d.NodeID("", hclog.NewNullLogger())
		must(t, err)
		return got
	}
	if start() != id {
		t.Error("the node ID was not taken over")
	}
	must(t, os.Remove(filepath.Join(path, "muster", NodeIDFile)))
	fresh := start()
	for name, want := range consuls {
		if got, _ := os.ReadFile(filepath.Join(path, name)); string(got) != want {
			t.Errorf("%s became %q", name, got)
		}
		must(t, os.Remove(filepath.Join(path, name)))
	}
	if fresh == id || start() != fresh {
		t.Error("a clone cannot get an ID of its own, or loses it with Consul's files")
	}
	if used := dirWith(t, map[string]string{versionFile: "1", "serf/local.snapshot": ""}); Home(used) != used {
		t.Error("a directory that release 0.1.0 has used was moved")
	}
}
