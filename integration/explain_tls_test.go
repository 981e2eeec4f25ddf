package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"example.com/muster/integration/harness"
	"example.com/muster/internal/pki"
)

func explainCA(t *testing.T) pki.Pair {
	t.Helper()
	ca, err := pki.NewCA(pki.CAOptions{Name: "test CA", NotAfter: time.Now().AddDate(1, 0, 0)})
	if err != nil {
		t.Fatal(err)
	}
	return ca
}

// explainTLS writes a certificate for name, and returns the block that verifies everything with it.
func explainTLS(t *testing.T, trusted, signer pki.Pair, name string, life time.Duration) string {
	t.Helper()
	leaf, err := signer.Issue(pki.Leaf{Name: name, DNSNames: []string{name}, NotAfter: time.Now().Add(life)})
	if err != nil {
		t.Fatal(err)
	}
	dir, block := t.TempDir(), "tls { internal_rpc {\nverify_incoming = true\nverify_outgoing = true\nverify_server_hostname = true\n"
	for key, text := range map[string]string{"ca_file": trusted.Cert, "cert_file": leaf.Cert, "key_file": leaf.Key} {
		if err := os.WriteFile(filepath.Join(dir, key), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		block += fmt.Sprintf("%s = %q\n", key, filepath.Join(dir, key))
	}
	return block + "} }"
}

func TestExplainTLSFailed(t *testing.T) {
	t.Parallel()
	const serverName, clientName, year = "server.dc1.consul", "client.dc1.consul", 300 * 24 * time.Hour
	ca, stranger := explainCA(t), explainCA(t)
	goodServer, goodClient := explainTLS(t, ca, ca, serverName, year), explainTLS(t, ca, ca, clientName, year)
	for name, tc := range map[string]struct{ server, client, cause, hint string }{
		"the server's has expired":   {explainTLS(t, ca, ca, serverName, -time.Second), goodClient, "expired", "renew"},
		"the client's has expired":   {goodServer, explainTLS(t, ca, ca, clientName, -time.Second), "expired", "this agent's certificate"},
		"the server's CA is unknown": {explainTLS(t, ca, stranger, serverName, year), goodClient, "unknown CA", "ca_file"},
		"the client's CA is unknown": {goodServer, explainTLS(t, ca, stranger, clientName, year), "unknown CA", "ca_file"},
		"wrong name":                 {explainTLS(t, ca, ca, "server.dc2.consul", year), goodClient, "wrong name", "server.dc2.consul"},
		"the client is plain":        {goodServer, "", "one side in plain text", "verify_outgoing"},
		"the server is plain":        {"", goodClient, "one side in plain text", "cert_file"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := harness.New(t)
			server := explainSingle(c, "s1", tc.server)
			client := c.Client("c1", []*harness.Node{server}, tc.client).Start()
			explainReason(client, "tls_failed", "s1", tc.cause, tc.hint)
			doctorRun(client, 1).want("peer "+server.Addr(8301), "tls", "failed", "tls_failed", tc.cause)

			// New certificates need only a reload; turning TLS on needs a restart.
			for n, good := range map[*harness.Node]string{server: goodServer, client: goodClient} {
				old := n.HCL[len(n.HCL)-1]
				if n.HCL[len(n.HCL)-1] = good; old == "" {
					explainRestart(n, n.HCL...)
				} else {
					explainReload(n, n.RetryJoin...)
				}
			}
			explainCleared(client, server)
			doctorRun(client, 0).want("peer "+server.Addr(8301), "tls", "ok", "handshake")
		})
	}
}
