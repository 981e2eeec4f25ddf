//go:build outside

package closed

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/muster/integration/harness"
	"example.com/muster/integration/tools"
	"example.com/muster/internal/awsproof/stsmock"
)

func TestThreeServersAndTwoClientsFormAClosedClusterThroughMoto(t *testing.T) {
	t.Parallel()
	moto, sts := tools.StartMoto(t), stsmock.New(t)
	c := declare(t, 3, awsMethod(sts, instance(ourAccount, ""), "${session_name}"))
	clients := []*harness.Node{c.ec2("i-1", sts, instance(ourAccount, "i-1")), c.ec2("i-2", sts, instance(ourAccount, "i-2"))}
	all := append(clients, c.servers...)
	for _, n := range all {
		// The instance's own credentials come last, and so outrank moto's.
		n.RetryJoin, n.Env = []string{"provider=aws tag_key=Role tag_value=muster-server"}, append(moto.Env(), n.Env...)
	}
	for _, s := range c.servers {
		moto.RunInstance(s.IP.String(), map[string]string{"Role": "muster-server"})
	}
	harness.StartReady(all...)
	secret := strings.TrimSpace(readFile(t, c.file))
	for _, client := range clients {
		c.admitted(client)
		must(t, filepath.WalkDir(client.Dir, func(path string, _ fs.DirEntry, _ error) error {
			if data, _ := os.ReadFile(path); strings.Contains(string(data), secret) || strings.Contains(string(data), c.token) {
				t.Errorf("%s holds a secret of the servers", path)
			}
			return nil
		}))
	}
	clients[0].Put("greeting", "hello")
	if got := clients[1].Value("greeting"); got != "hello" {
		t.Errorf("the other client reads %q", got)
	}
	primaryKey(t, clients[0], 5)
	clients[0].Token = ""
	if r := clients[0].HTTP("GET", "/v1/kv/greeting", ""); r.Status != 403 {
		t.Errorf("with no token: %d %s", r.Status, r.Body)
	}
}
