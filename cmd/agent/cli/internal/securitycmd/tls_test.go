package securitycmd

import (
	"os"
	"runtime"
	"strings"
	"testing"

	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/internal/pki"
)

func TestTLSCommands(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, tc := range []struct {
		args string
		code int
		want string
	}{
		{"cert create -server", 1, "run 'agent tls ca create' first"},
		{"ca create -name-constraint -days 30", 0, "==> Saved consul-agent-ca.pem\n==> Saved consul-agent-ca-key.pem\n"},
		{"ca create", 1, "consul-agent-ca.pem already exists"},
		{"cert create -server -node n1 -additional-ipaddress 10.0.0.1", 0, "==> Saved dc1-server-consul-0-key.pem"},
		{"cert create -server", 0, "==> Saved dc1-server-consul-1.pem"},
		{"cert create -client -dc dc2", 0, "==> Saved dc2-client-consul-0.pem"},
		{"cert create -cli", 0, "expires with its CA"},
		{"cert create -cli -additional-dnsname example.com", 1, "would not be accepted"},
		{"cert create -server -client", 1, "choose one of"},
		{"cert create -server -dc ../up", 1, "may hold only"},
		{"cert create -server -days 0", 1, "-days must be"},
		{"cert create -server -additional-ipaddress host", 1, "not an IP address"},
		{"cert create -server -ca dc1-cli-consul-0.pem -key dc1-cli-consul-0-key.pem", 1, "not a CA"},
	} {
		var out strings.Builder
		code := command.Dispatch(t.Context(), &command.Env{Stdout: &out, Stderr: &out}, tlsCommands(), strings.Fields("tls "+tc.args))
		if code != tc.code || !strings.Contains(out.String(), tc.want) {
			t.Errorf("%s: exit %d\n%s", tc.args, code, &out)
		}
	}
	files, _ := os.ReadDir(".")
	if len(files) != 10 {
		t.Errorf("files: %v", files)
	}
	for _, f := range files {
		if info, _ := f.Info(); strings.HasSuffix(f.Name(), "-key.pem") && runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
			t.Errorf("%s has mode %v", f.Name(), info.Mode())
		}
	}
	text, _ := os.ReadFile("dc1-server-consul-0.pem")
	certs, err := pki.ParseCertificates(string(text))
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"server.dc1.consul", "n1.server.dc1.consul", "localhost", "127.0.0.1", "10.0.0.1"} {
		if err := certs[0].VerifyHostname(name); err != nil {
			t.Error(err)
		}
	}
}
