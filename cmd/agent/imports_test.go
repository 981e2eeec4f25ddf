package main

import (
	"os/exec"
	"strings"
	"testing"
)

const module = "example.com/muster/"

// layer orders the packages: each may import its own layer and those below.
func layer(pkg string) int {
	switch top, _, _ := strings.Cut(pkg, "/"); top {
	case "cmd":
		return 3
	case "agent":
		return 2
	case "server", "client":
		return 1
	case "internal":
		return 0
	}
	// Tests, benchmarks and examples sit above everything.
	return 4
}

func TestImportsRunOneWay(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", "-f", `{{.ImportPath}} {{join .Imports " "}}`, ".").Output()
	if err != nil {
		t.Fatal(err)
	}
	banned := map[string]string{
		"text/template":                   "executing a template stops the linker from dropping unused methods, which doubles the binary",
		"html/template":                   "as text/template",
		"net/rpc":                         "as text/template",
		"github.com/hashicorp/consul/api": "it is for tests; the CLI has its own client",
		"testing":                         "test helpers must stay out of the binary",
	}
	checked := 0
	for line := range strings.Lines(string(out)) {
		fields := strings.Fields(line)
		pkg, ours := strings.CutPrefix(fields[0], module)
		if !ours {
			continue
		}
		checked++
		for _, path := range fields[1:] {
			imported, ours := strings.CutPrefix(path, module)
			top, _, _ := strings.Cut(pkg, "/")
			switch {
			case banned[path] != "":
				t.Errorf("%s imports %s: %s", pkg, path, banned[path])
			case strings.HasPrefix(pkg, "agent/retryjoin") && strings.Contains(path, "hashicorp/raft"):
				t.Errorf("%s imports %s: the join loop knows nothing of raft", pkg, path)
			case !ours:
			case layer(imported) > layer(pkg), layer(pkg) == 1 && layer(imported) == 1 && !strings.HasPrefix(imported, top):
				t.Errorf("%s imports %s, against the direction cmd → agent → server | client → internal", pkg, imported)
			case imported == "agent/config" && layer(pkg) == 2 && pkg != "agent" && pkg != "agent/internal/doctor":
				t.Errorf("%s imports the config; give it small options of its own", pkg)
			}
		}
	}
	if checked < 20 {
		t.Errorf("only %d packages were checked", checked)
	}
}
