package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"example.com/muster/integration/harness"
)

// buildOutside builds this program in a module of its own, where Muster's internal packages are out of reach.
func buildOutside(t *testing.T) string {
	root, dir := harness.Root(t), t.TempDir()
	read := func(path string) string {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	// Muster's own requirements stand in for `go mod tidy`, which needs the network.
	_, requirements, _ := strings.Cut(read(filepath.Join(root, "go.mod")), "\n")
	for name, text := range map[string]string{
		"go.mod":   fmt.Sprintf("module outside.test/agent\n%s\nrequire example.com/muster v0.0.0\nreplace example.com/muster => %q\n", requirements, root),
		"go.sum":   read(filepath.Join(root, "go.sum")),
		"main.go":  read("main.go"),
		"range.go": read("range.go"),
	} {
		harness.WriteFile(t, filepath.Join(dir, name), text)
	}
	program := filepath.Join(dir, "agent.exe")
	build := exec.Command("go", "build", "-ldflags=-s -w", "-o", program, ".")
	build.Dir, build.Env = dir, append(os.Environ(), "GOPROXY=off", "GOWORK=off")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return program
}

func TestBuildsAndRunsOutsideTheModule(t *testing.T) {
	program := buildOutside(t)
	for _, c := range []struct {
		entry string
		code  int
		want  string
	}{
		{"provider=range first=127.0.0.11 count=2 port=9301", 0, "127.0.0.11:9301\n127.0.0.12:9301\n"},
		{"provider=range first=127.0.0.11 cuont=2", 1, `unknown key "cuont"; did you mean "count"?`},
	} {
		r := harness.Exec(t, harness.Environ(t.TempDir()), program, "discover", c.entry)
		if r.Code != c.code || !strings.Contains(r.Output(), c.want) {
			t.Errorf("%s: exit %d\n%s", c.entry, r.Code, r.Output())
		}
	}
}
