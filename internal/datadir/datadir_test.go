package datadir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/text/encoding/unicode"

	"example.com/muster/internal/disk"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func mustOpen(t *testing.T, path string) *Dir {
	t.Helper()
	d, err := Open(path)
	must(t, err)
	t.Cleanup(func() { must(t, d.Close()) })
	return d
}

func dirWith(t *testing.T, files map[string]string) string {
	root := t.TempDir()
	for name, content := range files {
		path := filepath.Join(root, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		must(t, os.WriteFile(path, []byte(content), 0o600))
	}
	return root
}

func TestLock(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "data")
	d := mustOpen(t, path)
	for _, open := range []func(string) (*Dir, error){Open, OpenExisting} {
		var inUse *InUseError
		if _, err := open(path); !errors.As(err, &inUse) || !strings.Contains(err.Error(), "pid "+strconv.Itoa(os.Getpid())) {
			t.Errorf("while open: %v", err)
		}
	}
	must(t, d.Close())
	if err := d.WriteFile("late", nil); !errors.Is(err, fs.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
	mustOpen(t, path)
}

func TestPrivate(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no mode bits")
	}
	d := mustOpen(t, filepath.Join(t.TempDir(), "data"))
	must(t, d.WriteFile("a/b/c", nil))
	must(t, filepath.Walk(d.Path(), func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s is %v", path, info.Mode())
		}
		return err
	}))
}

func TestFiles(t *testing.T) {
	for _, d := range []*Dir{Memory(), mustOpen(t, t.TempDir())} {
		var writers sync.WaitGroup
		for _, name := range []string{"s/b", "s/b", "s/a", "s/gone", "s/deep/c", "sibling/d"} {
			writers.Go(func() {
				if err := d.WriteFile(name, []byte(name)); err != nil {
					t.Error(err)
				}
			})
		}
		writers.Wait()
		must(t, errors.Join(d.Remove("s/gone"), d.Remove("s/gone"), d.WriteFile("s/a", []byte("new"))))
		if got, err := d.ReadFile("s/a"); string(got) != "new" {
			t.Errorf("read %q, %v", got, err)
		}
		if _, err := d.ReadFile("s/gone"); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("a removed file: %v", err)
		}
		if got, err := d.List("s"); !slices.Equal(got, []string{"a", "b"}) {
			t.Errorf("listed %q, %v", got, err)
		}
		if got, err := d.List("absent"); got != nil || err != nil {
			t.Errorf("listed %q, %v", got, err)
		}
		for _, name := range []string{"", "../x", "/x", "a/../../x", `a\b`, "c:x"} {
			if err := d.WriteFile(name, nil); !errors.Is(err, fs.ErrInvalid) {
				t.Errorf("%q: %v", name, err)
			}
		}
	}
}

func TestLeftoversAreRemoved(t *testing.T) {
	d := mustOpen(t, dirWith(t, map[string]string{"a/b/" + disk.TempPrefix + "1": "half", "a/b/kept": ""}))
	if left, _ := os.ReadDir(d.Join("a/b")); len(left) != 1 || left[0].Name() != "kept" {
		t.Errorf("left %v", left)
	}
}

func TestFormatVersion(t *testing.T) {
	const data = "raft/server.json"
	for name, tc := range map[string]struct {
		files map[string]string
		want  string
	}{
		"damaged":           {map[string]string{versionFile: "\x00\x00"}, ""},
		"saved by Notepad":  {map[string]string{versionFile: "\xff\xfe1\x00\r\x00\n\x00", data: ""}, ""},
		"a Consul client":   {map[string]string{"serf/local.snapshot": "", "checkpoint-signature": ""}, ""},
		"newer":             {map[string]string{versionFile: "3"}, "run the newer release"},
		"damaged with raft": {map[string]string{versionFile: "x", data: ""}, "format-version is damaged"},
		"missing with raft": {map[string]string{data: ""}, "format-version is missing"},
		"a Consul server":   {map[string]string{"raft/raft.db": "", "raft/peers.info": ""}, "Consul server's data"},
	} {
		d, err := Open(dirWith(t, tc.files))
		if (err == nil) != (tc.want == "") || err != nil && !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%s: %v", name, err)
		}
		if err == nil {
			if got, _ := d.readWord(versionFile); got != "1" {
				t.Errorf("%s: version %q", name, got)
			}
			must(t, d.Close())
		}
	}
}

func TestNodeID(t *testing.T) {
	const id = "adf4238a-882b-9ddc-4a9d-5b6758e4159e"
	var log strings.Builder
	logger := hclog.New(&hclog.LoggerOptions{Output: &log})
	nodeID := func(d *Dir, configured string) string {
		got, err := d.NodeID(configured, logger)
		must(t, err)
		return got
	}

	d := Memory()
	first := nodeID(d, "")
	if nodeID(d, strings.ToUpper(id)) != id || nodeID(d, "") != first || nodeID(Memory(), "") == first {
		t.Error("want a random ID that is kept, and a configured one that outranks it")
	}
	if _, err := d.NodeID("web-1", logger); err == nil {
		t.Error("a configured ID that is no UUID was accepted")
	}
	little, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(id + "\r\n")
	big, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(id + "\r\n")
	for _, text := range []string{id + "\n", "\ufeff" + id, "{" + strings.ToUpper(id) + "}", little, big} {
		must(t, d.WriteFile(NodeIDFile, []byte(text)))
		if got := nodeID(d, ""); got != id || log.Len() > 0 {
			t.Errorf("%q read as %s; log: %s", text, got, &log)
		}
	}
	for _, text := range []string{"", id[:20]} {
		log.Reset()
		must(t, d.WriteFile(NodeIDFile, []byte(text)))
		if fresh := nodeID(d, ""); len(fresh) != len(id) || fresh != nodeID(d, "") || strings.Count(log.String(), "[WARN]") != 1 {
			t.Errorf("%q became %s; log: %s", text, fresh, &log)
		}
	}
}
