package closed

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"example.com/muster/integration/harness"
)

// secret is one that `agent secret create` made.
type secret struct{ file, pin, token string }

func newSecret(t *testing.T) secret {
	file := filepath.Join(t.TempDir(), "cluster.secret")
	return secret{file, cli(t, "secret", "create", file), cli(t, "secret", "token", file)}
}

func cli(t *testing.T, args ...string) string {
	t.Helper()
	r := harness.Run(t, nil, args...)
	if r.Code != 0 {
		t.Fatalf("%v: %s", args, r.Output())
	}
	return strings.TrimSpace(r.Stdout)
}

func readFile(t *testing.T, file string) string {
	t.Helper()
	text, err := os.ReadFile(file)
	must(t, err)
	return string(text)
}

// brisk shortens the pauses after a refusal, and the time in which a dead member is noticed.
const brisk = `retry_interval = "500ms"
	log_level = "trace"
	gossip_lan { probe_interval = "500ms", suspicion_mult = 3 }
	gossip_wan { probe_interval = "500ms", probe_timeout = "400ms", gossip_interval = "100ms", suspicion_mult = 3 }`

// cluster is a closed one.
type cluster struct {
	*harness.Cluster
	secret
	servers []*harness.Node
}

func declare(t *testing.T, servers int, hcl ...string) *cluster {
	c := &cluster{Cluster: harness.New(t), secret: newSecret(t)}
	c.servers = c.Servers(servers, append(hcl, brisk, fmt.Sprintf("cluster_secret_file = %q", c.file))...)
	for _, s := range c.servers {
		s.Token = c.token
	}
	return c
}

func form(t *testing.T, servers int, hcl ...string) *cluster {
	c := declare(t, servers, hcl...)
	harness.StartReady(c.servers...)
	return c
}

// client declares one that has the pin, and these further lines in its auto_config.
func (c *cluster) client(name string, lines ...string) *harness.Node {
	n := c.Client(name, c.servers, brisk, fmt.Sprintf("auto_config {\nenabled = true\nca_pin = %q\n%s\n}", c.pin, strings.Join(lines, "\n")))
	n.Token = c.token
	return n
}

// bearer declares a client whose proof is in a file.
func (c *cluster) bearer(name, proof string, lines ...string) *harness.Node {
	n := c.client(name, append(lines, `intro_token_file = "intro"`)...)
	give(n, proof)
	return n
}

// give writes the file as Notepad would.
func give(n *harness.Node, proof string) {
	harness.WriteFile(n.T, filepath.Join(n.Dir, "intro"), "\uFEFF"+proof+"\r\n")
}

func (c *cluster) joinToken(args ...string) string {
	c.T.Helper()
	r := c.servers[0].TryCLI(append([]string{"join-token", "create"}, args...)...)
	if r.Code != 0 {
		c.T.Fatal(r.Output())
	}
	return strings.TrimSpace(r.Stdout)
}

// nodeTokens returns the secrets of a node's agent tokens.
func (c *cluster) nodeTokens(node string) (secrets []string) {
	c.T.Helper()
	tokens, err := harness.Get[[]api.ACLToken](c.servers[0], "/v1/acl/tokens")
	if err != nil {
		c.T.Fatal(err)
	}
	for _, t := range tokens {
		if len(t.NodeIdentities) == 1 && t.NodeIdentities[0].NodeName == node {
			secrets = append(secrets, t.SecretID)
		}
	}
	return secrets
}

// admitted waits until the client has written its own entry with its own token, which takes all of a grant.
func (c *cluster) admitted(n *harness.Node) {
	c.T.Helper()
	n.WaitReady()
	harness.Eventually(c.T, n.Name+" in the catalog", func() error {
		node, err := harness.Get[api.CatalogNode](n, "/v1/catalog/node/"+n.Name)
		return harness.Expect(err == nil && node.Node != nil && node.Node.TaggedAddresses["lan"] == n.IP.String() && len(c.nodeTokens(n.Name)) == 1, "it has %+v: %v", node.Node, err)
	})
}

// refused waits for a reason, through the route that needs no token.
func refused(n *harness.Node, reason string, parts ...string) (section harness.Section) {
	n.T.Helper()
	harness.Eventually(n.T, n.Name+" to report "+reason, func() error {
		why, err := harness.Get[map[string]harness.Section](n, "/v1/agent/why")
		section = why["retry_join_lan"]
		found := err == nil && section["reason"] == reason
		for _, part := range parts {
			found = found && strings.Contains(section["detail"], part)
		}
		return harness.Expect(found, "it has %q: %v", section, err)
	})
	return section
}

func wantNoSecrets(t *testing.T, nodes []*harness.Node, secrets ...string) {
	t.Helper()
	for _, n := range nodes {
		shown := n.Log()
		if n.Running() {
			shown += n.HTTP("GET", "/v1/agent/self", "").Body
		}
		for _, secret := range append(secrets, "PRIVATE KEY", "muster-secret-", "muster-join-", "muster-server-") {
			if strings.Contains(shown, secret) {
				t.Errorf("%s shows the secret %s", n.Name, secret)
			}
		}
	}
}
