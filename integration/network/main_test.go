//go:build outside && linux

package network

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"example.com/muster/integration/harness"
)

// outerVariable holds the namespace that the tests were started in, and must not touch.
const outerVariable = "MUSTER_TEST_OUTER_NAMESPACE"

func TestMain(m *testing.M) {
	here, err := os.Readlink("/proc/self/ns/net")
	switch outer := os.Getenv(outerVariable); {
	case err != nil:
	case outer == "" || outer == here:
		err = rerunInNamespace(here)
	default:
		if err = exec.Command("ip", "link", "set", "lo", "up").Run(); err == nil {
			os.Exit(m.Run())
		}
		err = errors.New("ip link set lo up: " + err.Error())
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		os.Exit(exit.ExitCode())
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "cannot make a network namespace:", err)
		os.Exit(1)
	}
}

func rerunInNamespace(outer string) error {
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), outerVariable+"="+outer), os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	if os.Getuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}}
	}
	return cmd.Run()
}

func run(t *testing.T, command string) {
	t.Helper()
	argv := strings.Fields(command)
	if out, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", command, err, out)
	}
}

// drop discards what matches, in a chain of that name, and returns a function that ends this.
func drop(t *testing.T, chain, match string) (lift func()) {
	t.Helper()
	run(t, "nft add table inet filter")
	run(t, "nft add chain inet filter "+chain+" { type filter hook input priority 0 ; }")
	run(t, "nft add rule inet filter "+chain+" "+match+" drop")
	return func() { run(t, "nft flush chain inet filter "+chain) }
}

// shows waits for a reason, and checks its facts and hint.
func shows(n *harness.Node, reason string, parts ...string) {
	n.T.Helper()
	began := time.Now()
	join := n.WaitJoin("reason", reason)
	n.T.Logf("%s showed %s after %.1fs", n.Name, reason, time.Since(began).Seconds())
	harness.Contains(n.T, join["detail"]+"\n"+join["hint"], parts...)
}

func healthy(nodes ...*harness.Node) {
	for _, n := range nodes {
		n.T.Helper()
		n.WaitJoin("state", "joined", "reason", "")
	}
}
