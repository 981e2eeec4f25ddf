//go:build unix

package logging

import (
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
)

func TestSyslogMayComeLateAndStall(t *testing.T) {
	// A socket's path is short.
	dir, err := os.MkdirTemp("", "syslog")
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir)
	socket := filepath.Join(dir, "log")
	l := mustNew(t, Options{Syslog: Syslog{Enabled: true, Facility: "local3", Socket: socket}})
	console, stop := l.Monitor(hclog.Error, false)
	defer stop()
	l.Named("raft").Warn("early", "text", "two\nlines")
	if line := string(<-console); !strings.Contains(line, "cannot write to syslog") {
		t.Fatalf("the log has %s", line)
	}

	daemon, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: socket})
	if err != nil {
		t.Fatal(err)
	}
	defer daemon.Close()
	_ = daemon.SetReadDeadline(time.Now().Add(time.Minute))
	await := func(pattern string) {
		t.Helper()
		for buf, want := make([]byte, 16<<10), regexp.MustCompile(pattern); ; {
			n, err := daemon.Read(buf)
			if err != nil {
				t.Fatalf("waiting for %s: %v", pattern, err)
			}
			if want.Match(buf[:n]) {
				return
			}
		}
	}
	await(`^<156>\w{3} [ \d]\d \d\d:\d\d:\d\d consul\[\d+\]: \[WARN\] +raft: early[^\n]*two[^\n]*lines\n$`)

	// The daemon reads nothing meanwhile.
	for range 5 * syslogBacklog {
		l.Info("flood")
	}
	await(`^<157>.*flood`)
	await(`lines are missing from syslog`)
}

func TestADeletedFileIsReplaced(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		l := mustNew(t, Options{File: dir})
		if err := os.RemoveAll(dir); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Second)
		l.Info("kept")
		if _, texts := readAll(dir); len(texts) != 1 || !strings.Contains(texts[0], "kept") {
			t.Errorf("the files hold %q", texts)
		}
	})
}
