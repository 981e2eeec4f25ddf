//go:build unix

package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"example.com/muster/integration/harness"
)

func TestUnixSocketAccess(t *testing.T) {
	t.Parallel()
	n := harness.New(t).Node("c1")
	// A socket's path is short, so it is given relative to the agent's directory.
	n.HCL = []string{fmt.Sprintf(`addresses { http = "unix://api.sock %s" } unix_sockets { mode = "660" group = "%d" }`, n.IP, os.Getgid())}
	n.Start()
	if info, err := os.Stat(filepath.Join(n.Dir, "api.sock")); err != nil || info.Mode().Perm() != 0o660 {
		t.Errorf("got %v, %v", info, err)
	}
	n.Kill()
	n.HCL = append(n.HCL, `unix_sockets { user = "no-such-user" }`)
	n.Launch()
	if n.Wait() == 0 {
		t.Error("the agent ran with a socket that it could not restrict")
	}
	harness.Contains(t, n.Log(), "cannot apply unix_sockets", "no-such-user")
}
