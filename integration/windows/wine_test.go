//go:build outside

package windows

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"example.com/muster/integration/harness"
)

const program = `C:\Program Files\Muster\agent.exe`

// wine is a Windows of the test's own, with the agent in it.
type wine struct {
	prefix string
	env    []string

	ports      sync.Map // by node
	portsTried atomic.Int32
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startWine(t *testing.T) *wine {
	for _, name := range []string{"wine", "wineserver", "x86_64-w64-mingw32-ld"} {
		if _, err := exec.LookPath(name); err != nil {
			t.Fatalf("%v; install Debian's wine, wine64 and binutils-mingw-w64-x86-64", err)
		}
	}
	dir := t.TempDir()
	w := &wine{prefix: filepath.Join(dir, "prefix")}
	w.env = []string{"WINEPREFIX=" + w.prefix, "WINEDEBUG=-all", "WINEDLLOVERRIDES=mscoree,mshtml,winemenubuilder.exe=", "LC_ALL=C.UTF-8"}
	must(t, os.Mkdir(w.prefix, 0o700))
	// These get no pipes, which Wine's daemons would hold open.
	run := func(argv ...string) error {
		cmd := exec.Command(argv[0], argv[1:]...)
		cmd.Env = harness.Environ(dir, w.env...)
		return cmd.Run()
	}
	shutDown := func() {
		_ = run("wineserver", "--kill") // only this prefix's
		_ = run("wineserver", "--wait")
	}
	t.Cleanup(shutDown)
	booted := make(chan error, 1)
	go func() {
		// The first command sets the prefix up; running wineboot itself would start a second service manager.
		// From its next start, the manager gives a service more than 10 s to appear.
		err := run("wine", "reg", "add", `HKLM\System\CurrentControlSet\Control`, "/v", "ServicesPipeTimeout", "/d", "120000", "/f")
		shutDown()
		// Unless it is persistent, Wine shuts down, services and all, whenever no command is running.
		booted <- errors.Join(err, run("wineserver", "--persistent"), run("wine", "cmd", "/c", "exit"))
	}()
	built := build(t, dir)
	must(t, <-booted)
	must(t, os.MkdirAll(filepath.Dir(w.path(program)), 0o700))
	must(t, os.Rename(built, w.path(program)))

	// Go needs ProcessPrng, which Wine 8 lacks. A DLL with no code forwards it to RtlGenRandom.
	if dll := w.path(`C:\windows\system32\bcryptprimitives.dll`); !exists(dll) {
		def := harness.WriteFile(t, filepath.Join(dir, "prng.def"), "LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
		empty := filepath.Join(dir, "empty.o")
		must(t, run("x86_64-w64-mingw32-as", "-o", empty, os.DevNull))
		must(t, run("x86_64-w64-mingw32-ld", "--shared", "-e", "0", "-o", dll, empty, def))
	}
	return w
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// build makes the one change to Go's net package that Wine needs: Wine
// refuses the option SIO_UDP_NETRESET, which Go sets on every UDP socket.
func build(t *testing.T, dir string) string {
	goroot, err := exec.Command("go", "env", "GOROOT").Output()
	must(t, err)
	original := filepath.Join(strings.TrimSpace(string(goroot)), "src", "net", "fd_windows.go")
	source, err := os.ReadFile(original)
	must(t, err)
	patched := regexp.MustCompile(`(SIO_UDP_NETRESET.*\n\s*if )err != nil`).ReplaceAllString(string(source), "${1}false")
	if patched == string(source) {
		t.Fatalf("%s has changed: find how it now sets SIO_UDP_NETRESET", original)
	}
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {original: harness.WriteFile(t, filepath.Join(dir, "fd_windows.txt"), patched)}})
	must(t, err)
	// Go reuses a test's result until a file that the test looked at changes.
	for _, sub := range []string{"agent", "client", "cmd", "internal", "server"} {
		must(t, filepath.WalkDir(filepath.Join(harness.Root(t), sub), func(string, fs.DirEntry, error) error { return nil }))
	}
	out := filepath.Join(dir, "agent.exe")
	// The AWS clients are a third of the compile, and no test here depends on their speed.
	const quick = "-gcflags=github.com/aws/aws-sdk-go-v2/service/...=-N -l"
	cmd := exec.Command("go", "build", "-overlay", harness.WriteFile(t, filepath.Join(dir, "overlay.json"), string(overlay)), quick, "-ldflags=-s -w", "-o", out, "./cmd/agent")
	cmd.Dir, cmd.Env = harness.Root(t), append(os.Environ(), "GOOS=windows", "GOARCH=amd64", "CGO_ENABLED=0")
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("building for Windows: %v\n%s", err, output)
	}
	return out
}

// path translates a path on drive C.
func (w *wine) path(windows string) string {
	return filepath.Join(w.prefix, "drive_c", strings.ReplaceAll(strings.TrimPrefix(windows, `C:\`), `\`, "/"))
}

func (w *wine) write(t *testing.T, path, text string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(w.path(path)), 0o700))
	harness.WriteFile(t, w.path(path), strings.ReplaceAll(text, "\n", "\r\n"))
}

// writeUTF16 saves a file as the > of Windows PowerShell does.
func (w *wine) writeUTF16(t *testing.T, path, text string) {
	t.Helper()
	encoded, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))
	must(t, err)
	must(t, os.MkdirAll(filepath.Dir(w.path(path)), 0o700))
	harness.WriteFile(t, w.path(path), encoded)
}

// read joins the files that match.
func (w *wine) read(t *testing.T, pattern string) (text string) {
	t.Helper()
	names, err := filepath.Glob(w.path(pattern))
	must(t, err)
	for _, name := range names {
		data, _ := os.ReadFile(name) // a log may be rotated away meanwhile
		text += string(data)
	}
	return text
}

// gossipPort is a port of the node's own, since Wine binds a UDP socket to every loopback address at once.
func (w *wine) gossipPort(t *testing.T, n *harness.Node) uint16 {
	if port, ok := w.ports.Load(n); ok {
		return port.(uint16)
	}
	// Below the ephemeral range, where nothing takes a port by chance.
	for port := 24000 + w.portsTried.Add(1); port < 25000; port = 24000 + w.portsTried.Add(1) {
		if claim, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
			t.Cleanup(func() { _ = claim.Close() })
			w.ports.Store(n, uint16(port))
			return uint16(port)
		}
	}
	t.Fatal("no port is free")
	return 0
}

func (w *wine) portsHCL(t *testing.T, n *harness.Node) string {
	return fmt.Sprintf("\nports { serf_lan = %d, serf_wan = -1, dns = -1 }", w.gossipPort(t, n))
}

// adopt makes a node run the Windows build, with a UTF-16 config that outranks the harness's.
func (w *wine) adopt(t *testing.T, n *harness.Node, hcl string) *harness.Node {
	file := `C:\Muster Test\` + n.Name + `.hcl`
	w.writeUTF16(t, file, `data_dir = "C:\\Muster Test\\données\\`+n.Name+"\"\n"+hcl+w.portsHCL(t, n))
	n.Program, n.Env, n.Args = []string{"wine", w.path(program)}, w.env, []string{"-config-file=" + file}
	return n
}

func (w *wine) try(t *testing.T, argv ...string) harness.Result {
	t.Helper()
	return harness.Exec(t, harness.Environ(w.prefix, w.env...), slices.Concat([]string{"wine"}, argv)...)
}

func (w *wine) run(t *testing.T, argv ...string) string {
	t.Helper()
	r := w.try(t, argv...)
	if r.Code != 0 {
		t.Fatalf("%q exited with %d:\n%s", argv, r.Code, r.Output())
	}
	return r.Stdout
}

func (w *wine) refused(t *testing.T, argv []string, says ...string) {
	t.Helper()
	r := w.try(t, argv...)
	if r.Code == 0 {
		t.Errorf("%q succeeded", argv)
	}
	harness.Contains(t, r.Stderr, says...)
}
