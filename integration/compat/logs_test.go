//go:build outside && linux

package compat

import (
	"encoding/json"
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

func TestAFullAuditDiskIsReportedAndLosesNothing(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	must(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=256k"))
	t.Cleanup(func() { _ = syscall.Unmount(dir, syscall.MNT_DETACH) })
	// One page is left, so the disk fills in the middle of a line.
	ballast := harness.WriteFile(t, filepath.Join(dir, "ballast"), strings.Repeat("x", 256<<10-os.Getpagesize()))
	n := harness.New(t).Server("s1", 1, fmt.Sprintf(`audit { enabled = true, include_reads = false, sink "s" { path = %q } }`, filepath.Join(dir, "audit.json")))
	harness.StartReady(n)
	writes := os.Getpagesize() / 100
	for i := range writes {
		n.Put(fmt.Sprint("k", i), "v")
	}
	n.WaitFinding("audit_failing", "no space left", "0 have been lost")
	harness.Contains(t, n.HTTP("GET", "/v1/agent/metrics?format=prometheus", "").Body, `consul_agent_troubles{reason="audit_failing"} 1`)
	n.WaitReady()

	must(t, os.Remove(ballast))
	harness.Eventually(t, "the trouble to end", func() error { return harness.Expect(n.Info()["health"].Finding("audit_failing") == "", "it stays") })
	n.Stop()
	files, _ := filepath.Glob(filepath.Join(dir, "audit-*.json"))
	text, err := os.ReadFile(files[0])
	must(t, err)
	for line := range strings.Lines(string(text)) {
		if !json.Valid([]byte(line)) {
			t.Errorf("a line is torn: %s", line)
		}
	}
	if got := strings.Count(string(text), `"outcome":"success"`); got != writes {
		t.Errorf("%d of %d writes are in the log", got, writes)
	}
	harness.Contains(t, n.Log(), "cannot write the audit log", "the audit log is being written again")
}

func TestTheLogReachesSyslog(t *testing.T) {
	t.Parallel()
	dev := t.TempDir()
	daemon, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: filepath.Join(dev, "log")})
	must(t, err)
	defer daemon.Close()
	n := harness.New(t).Node("c1", `syslog_facility = "DAEMON"`)
	// This agent alone sees that folder as /dev.
	n.Program, n.Args = []string{"unshare", "--mount", "sh", "-c", `mount --bind "$0" /dev && exec "$@"`, dev, harness.Binary(t)}, []string{"-syslog"}
	n.Launch()
	must(t, daemon.SetReadDeadline(time.Now().Add(harness.Patience)))
	for buf := make([]byte, 16<<10); ; {
		size, err := daemon.Read(buf)
		must(t, err)
		if line := string(buf[:size]); strings.Contains(line, "Muster agent running") {
			harness.Contains(t, line, "<29>", fmt.Sprintf(" consul[%d]: [INFO]", n.PID()))
			return
		}
	}
}
