package deploy

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"example.com/muster/integration/harness"
)

// listenAsSystemd returns a function that reads notifications up to one with the prefix.
func listenAsSystemd(t *testing.T, n *harness.Node) (expect func(prefix string) string) {
	name := fmt.Sprintf("@muster-test-%d-%s", os.Getpid(), n.IP)
	socket, err := net.ListenPacket("unixgram", name)
	must(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	n.Env = append(n.Env, "NOTIFY_SOCKET="+name)
	return func(prefix string) string {
		t.Helper()
		must(t, socket.SetReadDeadline(time.Now().Add(harness.Patience)))
		for buffer := make([]byte, 4096); ; {
			size, _, err := socket.ReadFrom(buffer)
			if err != nil {
				t.Fatalf("waiting for %q: %v", prefix, err)
			}
			message := string(buffer[:size])
			if strings.HasPrefix(message, prefix) {
				return message
			}
			if !strings.HasPrefix(message, "STATUS=") || strings.Contains(message, "\n") {
				t.Fatalf("got %q, while waiting for %q", message, prefix)
			}
		}
	}
}

func TestSystemdHearsOfEachStage(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	server, client := c.Server("s1", 1), c.Node("c1")
	list, seen := filepath.Join(client.Dir, "servers"), filepath.Join(client.Dir, "environment")
	source := harness.WriteFile(t, filepath.Join(client.Dir, "source"),
		fmt.Sprintf("#!/bin/sh\nenv >%s.new; mv %[1]s.new %[1]s\ncat %s 2>/dev/null && exit\nprintf 'no list\\nREADY=1\\n' >&2; exit 1\n", seen, list))
	client.RetryJoin, client.HCL = []string{"exec=" + source}, []string{`retry_interval = "500ms"`}
	expect := listenAsSystemd(t, client)
	client.Launch()

	const failing = "STATUS=searching (source_failed)"
	first := expect("READY=1\nSTATUS=searching")
	if status := client.HTTP("GET", "/v1/agent/ready", "").Status; status != 503 {
		t.Errorf("after READY, with no server, readiness is %d", status)
	}
	if !strings.Contains(first, failing) {
		first = expect(failing)
	}
	if _, status, _ := strings.Cut(first, "STATUS="); !strings.Contains(status, "no list") || strings.Contains(status, "\n") {
		t.Errorf("want the source's error on one line: %q", status)
	}
	if env, err := os.ReadFile(seen); err != nil || strings.Contains(string(env), "NOTIFY_SOCKET") {
		t.Errorf("a child's environment is %q (%v)", env, err)
	}

	server.Start()
	harness.WriteFile(t, list, server.IP.String())
	expect("STATUS=joined: the leader is s1")

	// A reload that fails must end too, or systemd would wait for it.
	for _, hcl := range []string{`log_level = "debug"`, "nonsense = 1"} {
		client.HCL = []string{hcl}
		client.WriteConfig()
		client.Signal(syscall.SIGHUP)
		expect("RELOADING=1\nMONOTONIC_USEC=")
		expect("READY=1")
	}
	client.Signal(syscall.SIGTERM)
	expect("STOPPING=1")
	if code := client.Wait(); code != 0 {
		t.Errorf("the exit code is %d", code)
	}
}

func TestAgentRunsWithoutItsNotifySocket(t *testing.T) {
	t.Parallel()
	n := harness.New(t).Server("s1", 1)
	n.Env = []string{"NOTIFY_SOCKET=" + filepath.Join(n.Dir, "absent")}
	harness.StartReady(n)
	n.Stop()
	if warnings := strings.Count(n.Log(), "cannot notify systemd"); warnings != 1 {
		t.Errorf("want one warning, not %d", warnings)
	}
}
