//go:build outside

package deploy

import (
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"example.com/muster/integration/harness"
)

// secret is a cluster secret, and what follows from it.
type secret struct{ text, pin, token string }

func newSecret(t *testing.T) secret {
	file := filepath.Join(t.TempDir(), "cluster.secret")
	run(t, "", nil, harness.Binary(t), "secret", "create", file)
	return readSecret(t, file)
}

func readSecret(t *testing.T, file string) secret {
	text, err := os.ReadFile(file)
	must(t, err)
	show := func(what string) string {
		return strings.TrimSpace(run(t, "", nil, harness.Binary(t), "secret", what, file))
	}
	return secret{string(text), show("pin"), show("token")}
}

// formed starts those nodes that are stopped, and checks that all are one cluster with encrypted gossip.
func formed(t *testing.T, servers []*harness.Node, clients ...*harness.Node) {
	t.Helper()
	all := slices.Concat(servers, clients)
	harness.StartReady(slices.DeleteFunc(slices.Clone(all), (*harness.Node).Running)...)
	last := all[len(all)-1]
	last.WaitVoters(servers...)
	last.Put("greeting", "hello")
	for _, n := range all {
		n.WaitReady()
		if info, err := n.TryInfo(); err != nil || info["serf_lan"]["encrypted"] != "true" || n.Value("greeting") != "hello" {
			t.Errorf("%s lacks the value or encryption: %v (%v)", n.Name, info["serf_lan"], err)
		}
	}
}

// closed is formed, and also checks that a caller needs a token, that each client has been admitted, and who has the secret.
func (s secret) closed(t *testing.T, servers []*harness.Node, clients ...*harness.Node) {
	t.Helper()
	all := slices.Concat(servers, clients)
	for _, n := range all {
		n.Token = s.token
	}
	formed(t, servers, clients...)
	shows := func(text string) bool {
		return strings.Contains(text, strings.TrimSpace(s.text)) || strings.Contains(text, s.token)
	}
	for _, n := range all {
		n.Token = ""
		harness.Eventually(t, n.Name+" to deny a caller with no token", func() error {
			reply := n.HTTP(http.MethodGet, "/v1/kv/greeting", "")
			return harness.Expect(reply.Status == http.StatusForbidden, "%d %s", reply.Status, reply.Body)
		})
		n.Token = s.token
		if log := n.Log(); shows(log + strings.Join(n.Args, " ")) {
			t.Errorf("the log or command line of %s shows the secret", n.Name)
		}
	}
	for _, n := range clients {
		harness.Contains(t, servers[0].CLI("admission", "list"), n.IP.String())
		// Only a client's own token can write its tagged addresses.
		harness.Eventually(t, n.Name+" to register itself", func() error {
			nodes, err := harness.Get[[]api.Node](n, "/v1/catalog/nodes")
			return harness.Expect(slices.ContainsFunc(nodes, func(o api.Node) bool { return o.TaggedAddresses["lan"] == n.IP.String() }), "%+v, %v", nodes, err)
		})
		held := strings.Join(n.Env, " ")
		must(t, filepath.WalkDir(n.Dir, func(path string, _ fs.DirEntry, _ error) error {
			data, _ := os.ReadFile(path)
			held += string(data)
			return nil
		}))
		if shows(held) {
			t.Errorf("the client %s holds the secret", n.Name)
		}
	}
}

// roll restarts servers one at a time, as a scheduler would, and changes each while it is stopped.
func roll(servers []*harness.Node, change func(*harness.Node)) {
	for _, n := range servers {
		n.T.Helper()
		n.Stop()
		change(n)
		n.Start().WaitReady()
	}
}

func wantWhy(n *harness.Node, why string) {
	n.T.Helper()
	harness.Eventually(n.T, n.Name+" to say why it is not in", func() error {
		body := n.HTTP(http.MethodGet, "/v1/agent/why", "").Body
		return harness.Expect(strings.Contains(body, why), "want %q in %s", why, body)
	})
}
