//go:build outside && linux

package upgrade

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/muster/integration/harness"
	"example.com/muster/internal/pki"
	"example.com/muster/internal/version"
)

const (
	rootToken = "00c0ffee-0000-4000-8000-000000000001"
	secured   = `encrypt = "dXBncmFkZS10ZXN0LWtleS0wMTIzNDU2Nzg5YWJjZGU="
acl { enabled = true, default_policy = "deny", tokens { initial_management = "` + rootToken + `", agent = "` + rootToken + `" } }`

	newRelease = version.Muster
	// The capability and the data directory's format before and after the upgrade.
	oldLevel, newLevel = 1, 2
)

// cluster is three servers and a client, with gossip encryption, TLS and ACLs on.
type cluster struct {
	*harness.Cluster
	ca      pki.Pair
	servers []*harness.Node
	client  *harness.Node
}

func form(t *testing.T, serverRelease, clientRelease string) *cluster {
	t.Helper()
	ca, err := pki.NewCA(pki.CAOptions{Name: "test", NotAfter: time.Now().AddDate(1, 0, 0)})
	if err != nil {
		t.Fatal(err)
	}
	c := &cluster{Cluster: harness.New(t), ca: ca}
	c.servers = c.Servers(3)
	for _, s := range c.servers {
		c.prepare(s, "server", serverRelease)
	}
	c.client = c.prepare(c.Client("c1", c.servers), "client", clientRelease)
	harness.StartReady(append(c.servers[:3:3], c.client)...)
	c.client.Put("first", "write")
	return c
}

func (c *cluster) prepare(n *harness.Node, role, release string) *harness.Node {
	pair, err := c.ca.Issue(pki.Leaf{Name: n.Name, DNSNames: []string{role + ".dc1.consul"}, NotAfter: time.Now().AddDate(1, 0, 0)})
	if err != nil {
		c.T.Fatal(err)
	}
	write := func(name, pem string) string { return harness.WriteFile(c.T, filepath.Join(n.Dir, name), pem) }
	n.HCL = append(n.HCL[:len(n.HCL):len(n.HCL)], secured, fmt.Sprintf(
		`tls { internal_rpc { ca_file = %q, cert_file = %q, key_file = %q, verify_incoming = true, verify_outgoing = true, verify_server_hostname = true } }`,
		write("ca.pem", c.ca.Cert), write("cert.pem", pair.Cert), write("key.pem", pair.Key)))
	n.Token = rootToken
	install(n, release)
	return n
}

func install(n *harness.Node, release string) {
	if n.Program = nil; release == oldRelease {
		n.Program = []string{oldBinary(n.T)}
	}
}

// change takes one step as the manual says: stop, change the binary, start, and wait for health.
func change(n *harness.Node, release string) {
	n.T.Helper()
	if n.Running() {
		n.Stop()
	}
	install(n, release)
	harness.StartReady(n)
	n.WaitHealthy()
}

func handOverTo(n *harness.Node) {
	n.T.Helper()
	harness.Eventually(n.T, n.Name+" to lead", func() error {
		if n.Info()["consul"]["leader"] == "true" {
			return nil
		}
		return fmt.Errorf("it follows: %s", n.TryCLI("operator", "raft", "transfer-leader", "-id="+n.Name).Output())
	})
}

// waitReleases waits until an agent of the new release shows the cluster's capability, and these releases for s1, s2 and s3.
func waitReleases(via *harness.Node, level int, releases ...string) {
	t := via.T
	t.Helper()
	type peer struct {
		Node, Release string
		Capability    int
	}
	levels := map[string]int{oldRelease: oldLevel, newRelease: newLevel}
	harness.Eventually(t, fmt.Sprint(via.Name, " to show capability ", level, " and the releases ", releases), func() error {
		raft, err := harness.Get[struct {
			Capability int
			Servers    []peer
		}](via, "/v1/operator/raft/configuration")
		if err != nil {
			return err
		}
		info := via.Info()["servers"]
		for i, release := range releases {
			name := fmt.Sprint("s", i+1)
			if !slices.Contains(raft.Servers, peer{name, release, levels[release]}) || !strings.HasPrefix(info[name], release) {
				return fmt.Errorf("raft has %+v, and info has %q", raft, info)
			}
		}
		return harness.Expect(raft.Capability == level && len(raft.Servers) == len(releases), "raft has %+v", raft)
	})
	table := via.CLI("operator", "raft", "list-peers")
	harness.Contains(t, table, "Release")
	for i, release := range releases {
		if !regexp.MustCompile(fmt.Sprintf(`(?m)^s%d .* %s`, i+1, regexp.QuoteMeta(release))).MatchString(table) {
			t.Errorf("list-peers does not give s%d the release %s:\n%s", i+1, release, table)
		}
	}
}

func waitFormat(format int, servers ...*harness.Node) {
	for _, s := range servers {
		s.T.Helper()
		harness.Eventually(s.T, fmt.Sprint("format ", format, " on ", s.Name), func() error {
			text, err := os.ReadFile(filepath.Join(s.DataDir, "format-version"))
			return harness.Expect(strings.TrimSpace(string(text)) == fmt.Sprint(format), "it has %q, %v", text, err)
		})
	}
}
