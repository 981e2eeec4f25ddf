//go:build outside

package deploy

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"example.com/muster/integration/harness"
	"example.com/muster/internal/version"
)

// isolated runs a shell script in network and mount namespaces of its own, where only loopback exists.
func isolated(t *testing.T, script string, args ...string) *exec.Cmd {
	if os.Geteuid() != 0 {
		t.Fatal("this test needs root, for namespaces and chroot")
	}
	cmd := exec.Command("unshare", append([]string{"--net", "--mount", "sh", "-ec", "ip link set lo up\n" + script, "sh"}, args...)...)
	cmd.Dir = t.TempDir()
	cmd.Env, cmd.SysProcAttr = harness.Environ(cmd.Dir), harness.DieWithParent()
	return cmd
}

// runsUntil starts a program, waits for it to print the text, and interrupts it. It must exit cleanly.
func runsUntil(t *testing.T, cmd *exec.Cmd, text string) {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must(t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	must(t, cmd.Start())
	defer func() { _ = cmd.Process.Kill() }()
	harness.Eventually(t, text, func() error {
		if out, _ := os.ReadFile(log.Name()); !strings.Contains(string(out), text) {
			return fmt.Errorf("%q has printed:\n%s", cmd.Args, out)
		}
		return nil
	})
	must(t, cmd.Process.Signal(os.Interrupt))
	must(t, cmd.Wait())
}

func runsTheDemo(t *testing.T, program string) {
	t.Helper()
	runsUntil(t, isolated(t, `exec "$1" demo -pause=10ms`, program), "The cluster is up")
}

func TestGoInstallRunsTheDemo(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	run(t, harness.Root(t), []string{"GOBIN=" + dir}, "go", "install", "./cmd/agent")
	runsTheDemo(t, dir+"/agent")
}

func TestPackages(t *testing.T) {
	t.Parallel()
	out, root := t.TempDir(), t.TempDir()
	run(t, harness.Root(t), nil, "go", "run", "./deploy/package", "-targets=linux/"+runtime.GOARCH, "-out="+out)
	base := fmt.Sprintf("%s/muster_%s_linux_%s.", out, version.Muster, runtime.GOARCH)
	harness.Contains(t, run(t, out, nil, "sha256sum", "--check", "SHA256SUMS"), "deb: OK", "rpm: OK", "tar.gz: OK")
	harness.Contains(t, run(t, t.TempDir(), nil, "sh", "-ec", `tar xvf "$0"; ./agent version`, base+"tar.gz"), "completions/_agent", "muster.service", "Muster v"+version.Muster)
	harness.Contains(t, run(t, out, nil, "rpm", "--query", "--package", "--queryformat", "[%{FILENAMES} %{FILEMODES:perms} %{FILEUSERNAME} %{FILEFLAGS:fflags}\n]", base+"rpm"),
		"/usr/bin/agent -rwxr-xr-x root", "/var/lib/muster drwxr-x--- muster", "/etc/muster.d/muster.hcl -rw-r----- root cn", "/usr/lib/systemd/system/muster.service")

	// The package's scripts run outside the root, so they get a copy of /etc, and a /run that shows no systemd.
	etc := t.TempDir()
	dpkg := func(action, then string) string {
		t.Helper()
		output, err := isolated(t, `[ -d "$2/etc" ] || cp -a /etc "$2"; mount --bind "$2/etc" /etc; mount -t tmpfs none /run; mount -t tmpfs none /var/log
			mkdir -p "$1/var/lib/dpkg/updates" "$1/var/lib/dpkg/info"; touch "$1/var/lib/dpkg/status"
			PATH=$PATH:/usr/sbin:/sbin dpkg --root="$1" --force-script-chrootless --force-depends `+action+`; cd "$1"; `+then, root, etc, base+"deb").CombinedOutput()
		if err != nil {
			t.Fatalf("dpkg %s: %v\n%s", action, err, output)
		}
		return string(output)
	}
	harness.Contains(t, dpkg(`--install "$3"`, `stat -c '%n %U:%G %a' var/lib/muster etc/muster.d etc/muster.d/muster.hcl; find usr/share -type f`),
		"var/lib/muster muster:muster 750", "etc/muster.d root:muster 750", "muster.hcl root:muster 640",
		"bash-completion/completions/agent", "vendor-completions/_agent", "agent.fish", "doc/muster/docs/configuration.md", "doc/muster/THIRD-PARTY-NOTICES.txt")
	run(t, root, nil, root+"/usr/bin/agent", "validate", "etc/muster.d")
	runsTheDemo(t, root+"/usr/bin/agent")

	// systemd-analyze only warns of an unknown setting, so any word about the unit is a failure.
	unit := strings.ReplaceAll(run(t, root, nil, "cat", "usr/lib/systemd/system/muster.service"), "=/usr/bin/agent", "="+root+"/usr/bin/agent")
	if said := run(t, root, nil, "sh", "-c", `chmod 644 "$0"; systemd-analyze verify "$0" 2>&1`, harness.WriteFile(t, t.TempDir()+"/muster.service", unit)); strings.Contains(said, "muster") {
		t.Errorf("systemd-analyze says:\n%s", said)
	}

	harness.WriteFile(t, root+"/etc/muster.d/muster.hcl", "# edited")
	harness.WriteFile(t, root+"/var/lib/muster/data", "precious")
	harness.Contains(t, dpkg(`--install "$3"`, "cat etc/muster.d/muster.hcl"), "# edited")
	harness.Contains(t, dpkg("--purge muster", "test ! -e usr/bin/agent; test ! -e etc/muster.d; cat var/lib/muster/data"), "precious")
}
