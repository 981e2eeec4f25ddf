//go:build outside && linux

package network

import (
	"os/exec"
	"strings"
	"testing"
	"time"

	"example.com/muster/integration/harness"
)

func TestMain(m *testing.M) { harness.IsolatedMain(m) }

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
