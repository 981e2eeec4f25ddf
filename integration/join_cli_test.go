package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"example.com/muster/integration/harness"
)

// joinBackground starts a command against the node, and returns it with a way to read its output so far.
func joinBackground(n *harness.Node, args ...string) (*exec.Cmd, func() string) {
	n.T.Helper()
	out, err := os.Create(filepath.Join(n.T.TempDir(), "output"))
	if err != nil {
		n.T.Fatal(err)
	}
	defer out.Close()
	cmd := exec.Command(harness.Binary(n.T), args...)
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = harness.Environ(n.Dir, "CONSUL_HTTP_ADDR="+n.Addr(8500)), out, out, harness.DieWithParent()
	if err := cmd.Start(); err != nil {
		n.T.Fatal(err)
	}
	n.T.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return cmd, func() string {
		data, _ := os.ReadFile(out.Name())
		return string(data)
	}
}

func TestJoinIsFollowedByInfoAndWait(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	server, late := c.Server("s1", 1), c.Server("s2", 0)
	n := c.Client("c1", []*harness.Node{server, late})
	wait, waitOutput := joinBackground(n, "wait", "-timeout=90s")
	_, watched := joinBackground(n, "info", "-watch")
	sees := func(text string) {
		harness.Eventually(t, text, func() error {
			if !strings.Contains(watched(), text) {
				return fmt.Errorf("the output is:\n%s", watched())
			}
			return nil
		})
	}
	sees("Error:")
	n.Start()
	sees("reason = refused")

	var info map[string]map[string]string
	if err := json.Unmarshal([]byte(n.CLI("info", "-format=json")), &info); err != nil {
		t.Fatal(err)
	}
	join := info["retry_join_lan"]
	if _, err := time.ParseDuration(join["next_attempt_in"]); err != nil || join["state"] != "searching" || join["attempts"] == "0" || join["last_error"] == "" {
		t.Errorf("retry_join_lan is %q", join)
	}

	server.Start()
	sees("state = joined")
	if err := wait.Wait(); err != nil {
		t.Errorf("wait: %v\n%s", err, waitOutput())
	}
	if count := strings.Count(watched(), "runtime:"); count != 1 {
		t.Errorf("-watch printed the other sections %d times", count)
	}
	// A joined client's report does not go on calling a live server's address refused.
	late.RetryJoin = harness.Addrs(server)
	late.Start()
	n.WaitJoin("source_2", fmt.Sprintf("%s → 1 found, 1 reached; %s ok", late.IP, late.Addr(8301)))
}

func TestJoinCommandAndFlag(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	server, absent := explainSingle(c, "s1"), c.NextIP().String()
	_, env := joinEC2(t, server)
	list := harness.WriteFile(t, filepath.Join(c.Dir, "list"), absent+" "+server.IP.String())
	for i, source := range []string{server.IP.String(), joinByTag, fmt.Sprintf("provider=file path='%s'", list)} {
		n := c.Node(fmt.Sprint("c", i))
		n.Env = env
		n.Start()
		for bad, want := range map[string]string{absent: "refused", n.IP.String(): "only_self", server.Addr(8500): "wrong_port"} {
			if r := n.TryCLI("join", bad); r.Code != 1 || !strings.Contains(r.Stderr, want) {
				t.Errorf("join %s: %+v", bad, r)
			}
		}
		harness.Contains(t, n.CLI("join", source), "contacting 1 nodes")
		explainCleared(n)
	}
	for _, format := range []string{"-format=pretty", "-format=json"} {
		if r := server.TryCLI("members", "-status=left", format); r.Code != 2 {
			t.Errorf("members with no match: %+v", r)
		}
	}

	n := c.Node("once")
	n.Args = []string{"-join=" + absent}
	if n.Launch(); n.Wait() == 0 {
		t.Error("-join reached nobody, and the agent exited with 0")
	}
	harness.Contains(t, n.Log(), absent+":8301 refused", "-retry-join")
	n.Args = append(n.Args, "-join="+server.IP.String())
	explainCleared(n.Start())
}

func TestJoinGivesUpAtRetryMax(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	n := c.Node("c1")
	n.Args = []string{"-retry-join=" + c.NextIP().String(), "-retry-max=3", "-retry-interval=400ms"}
	harness.Binary(t)
	began := time.Now()
	n.Launch()
	if code := n.Wait(); code == 0 || time.Since(began) < 1200*time.Millisecond {
		t.Errorf("it exited with %d after %s", code, time.Since(began))
	}
	harness.Contains(t, n.Log(), "state=failed", "gave up after 1.2s", "refused")
}

func TestJoinDevServerKeepsNothing(t *testing.T) {
	t.Parallel()
	n := harness.New(t).Node("dev")
	n.Args = []string{"-dev"}
	explainCleared(n.Start())
	n.Put("key", "value")
	doctorRun(n, 0).want("cluster", "quorum", "ok")
	n.Kill()
	harness.StartReady(n)
	if _, err := os.Stat(n.DataDir); !os.IsNotExist(err) || n.Value("key") != "" {
		t.Errorf("a dev server kept data: %v", err)
	}
}

func TestJoinDiscoverAndValidate(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	list := fmt.Sprintf("provider=file path='%s'", harness.WriteFile(t, filepath.Join(dir, "list"), "127.0.0.9 127.0.0.2:9 no/address"))
	empty := fmt.Sprintf("provider=file path='%s'", harness.WriteFile(t, filepath.Join(dir, "empty"), ""))
	good := harness.WriteFile(t, filepath.Join(dir, "good.hcl"), "data_dir = \"data\"\nretry_join = "+harness.List(joinByTag))
	bad := harness.WriteFile(t, filepath.Join(dir, "bad.hcl"), "data_dir = \"data\"\nretry_jion = []")
	for _, tc := range []struct {
		args           []string
		code           int
		stdout, stderr string
	}{
		{[]string{"discover", list, "127.0.0.9", empty}, 0, "127.0.0.2:9\n127.0.0.9:8301\n", "skipped no/address"},
		{[]string{"discover", empty}, 1, "", "no_addresses"},
		{[]string{"discover", "127.0.0.9", fmt.Sprintf("provider=file path='%s'", filepath.Join(dir, "missing"))}, 1, "127.0.0.9:8301\n", "source_failed"},
		{[]string{"discover"}, 1, "", "Usage: agent discover"},
		{[]string{"validate", good}, 0, "Configuration is valid!\n", ""},
		{[]string{"validate", "-quiet", good}, 0, "", ""},
		{[]string{"validate", bad}, 1, "", `bad.hcl:2`},
		{[]string{"wait", "-timeout=-1s"}, 1, "", "negative"},
	} {
		if r := harness.Run(t, nil, tc.args...); r.Code != tc.code || r.Stdout != tc.stdout || !strings.Contains(r.Stderr, tc.stderr) {
			t.Errorf("%q: %+v", tc.args, r)
		}
	}
}

// The commands are found as a user would find them: from the lists that -h prints.
func TestEveryCommandHasHelp(t *testing.T) {
	t.Parallel()
	listed, bareOption := regexp.MustCompile(`(?m)^  ([a-z][a-z-]*)  +\S`), regexp.MustCompile(`(?m)^  -\S+.*\n    \t$`)
	env, commands := harness.Environ(t.TempDir()), 0
	var visit func(words ...string)
	visit = func(words ...string) {
		r := harness.Exec(t, env, append(append([]string{harness.Binary(t)}, words...), "-h")...)
		usage, rest, _ := strings.Cut(r.Stdout, "\n\n")
		if r.Code != 0 || r.Stderr != "" || !strings.HasPrefix(usage, strings.Join(append([]string{"Usage: agent"}, words...), " ")) {
			t.Errorf("%q: %+v", words, r)
		}
		if strings.Contains(usage, " COMMAND [options] [arguments]") {
			for _, match := range listed.FindAllStringSubmatch(rest, -1) {
				visit(append(words[:len(words):len(words)], match[1])...)
			}
			return
		}
		commands++
		if summary, _, _ := strings.Cut(rest, "\n"); len(strings.Fields(summary)) < 3 || bareOption.MatchString(rest) {
			t.Errorf("%q lacks a summary, or has an option with no description:\n%s", words, r.Stdout)
		}
	}
	if visit(); commands < 30 {
		t.Errorf("only %d commands were found", commands)
	}
}
