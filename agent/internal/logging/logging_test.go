package logging

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
)

func mustNew(t *testing.T, opts Options) *Logger {
	t.Helper()
	l, err := New(opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// readAll returns the contents of dir's files, in the order of their names.
func readAll(dir string) (names, texts []string) {
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		text, _ := os.ReadFile(filepath.Join(dir, e.Name()))
		names, texts = append(names, e.Name()), append(texts, string(text))
	}
	return names, texts
}

func TestLevelReachesDerivedLoggers(t *testing.T) {
	var out strings.Builder
	l := mustNew(t, Options{Level: "ERR", Output: &out})
	child := l.Named("raft").With("k", "v")
	child.Warn("hidden")
	l.SetLevel(hclog.Debug)
	child.Debug("shown")
	if got := out.String(); strings.Contains(got, "hidden") || !strings.Contains(got, "raft: shown") {
		t.Error(got)
	}
	if _, err := New(Options{Level: "loud"}); err == nil {
		t.Error("an unknown level was accepted")
	}
}

func TestFileNames(t *testing.T) {
	for file, want := range map[string]string{
		"":           `^consul-\d{19}\.log$`,
		"/":          `^consul-\d{19}\.log$`,
		"/agent":     `^agent-\d{19}\.log$`,
		"/a.b%d.txt": `^a\.b%d-\d{19}\.txt$`,
	} {
		dir := t.TempDir()
		mustNew(t, Options{File: dir + file}).Info("hello")
		names, texts := readAll(dir)
		if len(names) != 1 || !regexp.MustCompile(want).MatchString(names[0]) || !strings.Contains(texts[0], "hello") {
			t.Fatalf("%q gave %q holding %q", file, names, texts)
		}
		if info, _ := os.Stat(filepath.Join(dir, names[0])); runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
			t.Errorf("mode %v", info.Mode())
		}
	}
}

func TestRotationBySize(t *testing.T) {
	for maxFiles, want := range map[int]int{0: 6, 2: 3, -1: 1} {
		dir := t.TempDir()
		for _, foreign := range []string{"a-1.log", "a-1000000000000000000.log.gz", "a-b-1000000000000000000.log"} {
			if err := os.WriteFile(filepath.Join(dir, foreign), nil, 0o600); err != nil {
				t.Fatal(err)
			}
		}
		l := mustNew(t, Options{File: filepath.Join(dir, "a.log"), RotateBytes: 10, RotateMaxFiles: maxFiles})
		for i := range 6 {
			l.Info("line", "n", i)
		}
		if names, texts := readAll(dir); len(names) != want+3 || !strings.HasSuffix(texts[len(texts)-2], "n=5\n") {
			t.Errorf("max %d: %q holding %q", maxFiles, names, texts)
		}
	}
}

func TestRotationByAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		l := mustNew(t, Options{File: dir})
		for range 3 {
			l.Info("line")
			<-time.After(13 * time.Hour)
		}
		if _, texts := readAll(dir); len(texts) != 2 || strings.Count(texts[0], "\n") != 2 {
			t.Errorf("%q", texts)
		}
	})
}

// smallDisk takes only room more bytes.
type smallDisk struct {
	io.WriteCloser
	room int
}

func (d *smallDisk) Write(p []byte) (int, error) {
	n, err := d.WriteCloser.Write(p[:min(len(p), d.room)])
	if d.room -= n; n < len(p) {
		err = errors.New("no space left on device")
	}
	return n, err
}

func TestFileResumesAfterAFullDisk(t *testing.T) {
	var console strings.Builder
	dir := t.TempDir()
	l := mustNew(t, Options{File: dir, JSON: true, Output: &console})
	disk := &smallDisk{l.file.file, 10}
	l.file.file = disk
	l.Info("lost")
	l.Info("lost")
	disk.room = 1 << 20
	l.Info("back")
	_, texts := readAll(dir)
	lines := strings.Split(strings.TrimSpace(texts[0]), "\n")
	if len(lines) != 3 || !strings.Contains(lines[1], `"lines":2`) || !json.Valid([]byte(lines[2])) {
		t.Errorf("file: %q", lines)
	}
	if got := console.String(); strings.Count(got, `"lost"`) != 2 || strings.Count(got, "no space") != 1 {
		t.Errorf("console: %s", got)
	}
}

func drain(lines <-chan []byte) (texts []string) {
	for len(lines) > 0 {
		texts = append(texts, string(<-lines))
	}
	return texts
}

func TestMonitorHasItsOwnLevelAndFormat(t *testing.T) {
	l := mustNew(t, Options{})
	l.Info("earlier")
	debug, stopDebug := l.Monitor(hclog.Debug, false)
	defer stopDebug()
	warn, stop := l.Monitor(hclog.Warn, true)
	l.Named("dns").Debug("detail")
	l.Warn("trouble")
	if got := drain(debug); len(got) != 3 || !strings.Contains(got[0], "earlier") || !strings.Contains(got[1], "dns: detail") {
		t.Errorf("debug: %q", got)
	}
	if got := drain(warn); len(got) != 1 || !json.Valid([]byte(got[0])) {
		t.Errorf("warn: %q", got)
	}
	stop()
	stop()
	l.Warn("after")
	if _, open := <-warn; open {
		t.Error("the channel outlived stop")
	}
}

func TestSlowMonitorBlocksNobodyAndIsTold(t *testing.T) {
	l := mustNew(t, Options{})
	lines, stop := l.Monitor(hclog.Info, false)
	defer stop()
	var writers sync.WaitGroup
	for range 4 {
		writers.Go(func() {
			for range monitorBacklog / 2 {
				_, stop := l.Monitor(hclog.Error, true)
				l.Info("flood")
				stop()
			}
		})
	}
	writers.Wait()
	kept := len(drain(lines))
	l.Info("calm")
	if got := drain(lines); kept != monitorBacklog-1 || len(got) != 2 || !strings.Contains(got[0], "lines=1025") {
		t.Errorf("kept %d, then %q", kept, got)
	}
	if got := len(l.recent.atLevel(hclog.Info)); got != recentLines {
		t.Errorf("%d recent lines", got)
	}
}
