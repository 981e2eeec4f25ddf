package services

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"

	"github.com/hashicorp/consul/api"

	"example.com/muster/integration/harness"
)

func TestChecksCanUseTheAgentsCertificateAndKeepOutputOutOfTheCatalog(t *testing.T) {
	c := harness.New(t)
	// The module is found from the working directory, so the agent is built before that changes.
	harness.Binary(t)
	t.Chdir(c.Dir)
	for _, args := range [][]string{{"tls", "ca", "create"}, {"tls", "cert", "create", "-server"}} {
		if r := harness.Run(t, nil, args...); r.Code != 0 {
			t.Fatal(r.Output())
		}
	}
	ca, cert, key := filepath.Join(c.Dir, "consul-agent-ca.pem"), filepath.Join(c.Dir, "dc1-server-consul-0.pem"), filepath.Join(c.Dir, "dc1-server-consul-0-key.pem")
	pair, err := tls.LoadX509KeyPair(cert, key)
	if err != nil {
		t.Fatal(err)
	}
	target := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if len(r.TLS.PeerCertificates) == 0 {
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}))
	target.TLS, target.Config.ErrorLog = &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequestClientCert}, log.New(io.Discard, "", 0)
	target.StartTLS()
	defer target.Close()

	server := c.Server("s1", 1, fmt.Sprintf(`
		ca_file = %q, cert_file = %q, key_file = %q, enable_agent_tls_for_checks = true, discard_check_output = true
		check { name = "verified", http = %[4]q, interval = "1s" }
		check { name = "unverified", http = %[4]q, interval = "1s", tls_skip_verify = true }`, ca, cert, key, target.URL))
	harness.StartReady(server)
	harness.Eventually(t, "a certificate to be shown to the verified target alone", func() error {
		checks, err := harness.Get[[]api.HealthCheck](server, "/v1/health/node/s1")
		got := map[string]string{}
		for _, check := range checks {
			got[check.CheckID] = check.Status + check.Output
		}
		if err == nil && (got["verified"] != api.HealthPassing || got["unverified"] != api.HealthWarning) {
			return fmt.Errorf("the checks are %q", got)
		}
		return err
	})
}
