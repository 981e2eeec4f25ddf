//go:build outside && linux

package bench

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"example.com/muster/integration/harness"
)

func TestCommand(t *testing.T) {
	t.Parallel()
	program := filepath.Join(t.TempDir(), "bench")
	command := func(t *testing.T, dir, args string) *exec.Cmd {
		argv := append(strings.Fields(args), "-dir", dir)
		if !strings.HasPrefix(args, "gossip") && !strings.HasPrefix(args, "stampede") {
			argv = append(argv, "-agent", harness.Binary(t))
		}
		cmd := exec.Command(program, argv...)
		cmd.Dir, cmd.SysProcAttr = harness.Root(t), harness.DieWithParent()
		return cmd
	}
	if out, err := exec.Command("go", "build", "-o", program, "example.com/muster/bench").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}

	const tiny = " -duration 500ms -conns 4"
	const compare = "compare -rounds 1 -idle 0 -watchers 20 -clients 2 -tokens 20 -names 10" + tiny
	for _, c := range []struct {
		name, args string
		// figures is how many lines of the tables have a figure in their second or third column.
		figures int
	}{
		{"muster", compare + " -products muster", 17 + 9},
		{"consul", compare + " -products tuned", 17 + 9},
		{"etcd", compare + " -products etcd", 4 + 1},
		{"bare", compare + " -products bare", 5 + 4},
		{"scale", "scale -keys 300 -instances 100" + tiny, 2 + 6},
		{"overload", "overload -products muster -only lists,patterns,deaf -keys 300 -instances 50 -duration 1s", 1},
		{"changes", "changes -products muster -only tokens,crowd,prefix -keys 300 -instances 50 -watchers 20 -idle 0", 5},
		{"steady", "steady" + tiny, 1},
		{"gossip", "gossip -members 5", 3 * 2},
		{"gossip out of time", "gossip -members 5 -products muster -timeout 1ns", 1},
		{"stampede", "stampede -clients 10", 4},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			out, err := command(t, dir, c.args).CombinedOutput()
			figures := regexp.MustCompile(`(?m)^\|([^|]+\|){1,2} \d`).FindAll(out, -1)
			if err != nil || len(figures) != c.figures || strings.Contains(string(out), "did not converge") != strings.Contains(c.args, "1ns") {
				t.Errorf("%d lines have figures, want %d: %v\n%s", len(figures), c.figures, err, out)
			}
			checkNothingIsLeft(t, dir)
		})
	}

	t.Run("interrupt", func(t *testing.T) {
		t.Parallel()
		dir := t.TempDir()
		cmd := command(t, dir, "steady -conns 1")
		progress, err := cmd.StderrPipe()
		if err != nil {
			t.Fatal(err)
		}
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		var last string
		for lines := bufio.NewScanner(progress); lines.Scan(); {
			if last = lines.Text(); strings.HasPrefix(last, "applying load") {
				_ = cmd.Process.Signal(os.Interrupt)
			}
		}
		if err := cmd.Wait(); err == nil || last != "bench: interrupted" {
			t.Errorf("it ended with %q: %v", last, err)
		}
		checkNothingIsLeft(t, dir)
	})
}

func checkNothingIsLeft(t *testing.T, dir string) {
	t.Helper()
	if files, err := os.ReadDir(dir); err != nil || len(files) > 0 {
		t.Errorf("files are left: %v, %v", files, err)
	}
	links, _ := filepath.Glob("/proc/[0-9]*/cwd")
	for _, link := range links {
		if cwd, _ := os.Readlink(link); strings.HasPrefix(cwd, dir) {
			t.Errorf("%s still runs in %s", filepath.Dir(link), cwd)
		}
	}
}
