package integration

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"example.com/muster/integration/harness"
	"example.com/muster/internal/pki"
)

// certFiles is a folder with a CA, and a certificate for HTTPS with its key.
type certFiles struct {
	t   *testing.T
	dir string
	ca  pki.Pair
}

func newCertFiles(t *testing.T, dir string, life time.Duration) certFiles {
	ca, err := pki.NewCA(pki.CAOptions{Name: "CA", NotAfter: time.Now().AddDate(1, 0, 0)})
	if err != nil {
		t.Fatal(err)
	}
	f := certFiles{t, dir, ca}
	f.writeAll(dir, f.issue("first", life))
	return f
}

func (f certFiles) issue(name string, life time.Duration) pki.Pair {
	pair, err := f.ca.Issue(pki.Leaf{Name: name, DNSNames: []string{"localhost"}, NotAfter: time.Now().Add(life)})
	if err != nil {
		f.t.Fatal(err)
	}
	return pair
}

func (f certFiles) writeAll(dir string, pair pki.Pair) {
	for name, text := range map[string]string{"ca.pem": f.ca.Cert, "cert.pem": pair.Cert, "key.pem": pair.Key} {
		harness.WriteFile(f.t, filepath.Join(dir, name), text)
	}
}

func (f certFiles) hcl() string {
	return fmt.Sprintf("tls { https { ca_file = %q, cert_file = %q, key_file = %q } }", filepath.Join(f.dir, "ca.pem"), filepath.Join(f.dir, "cert.pem"), filepath.Join(f.dir, "key.pem"))
}

func (f certFiles) waitServed(n *harness.Node, name string) {
	f.t.Helper()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(f.ca.Cert))
	harness.Eventually(f.t, "the certificate "+name, func() error {
		conn, err := tls.Dial("tcp", n.Addr(8501), &tls.Config{RootCAs: roots, ServerName: "localhost"})
		if err != nil {
			f.t.Fatalf("HTTPS must work throughout: %v", err)
		}
		defer conn.Close()
		got := conn.ConnectionState().PeerCertificates[0].Subject.CommonName
		return harness.Expect(got == name, "it serves %s", got)
	})
}

func daysLeft(n *harness.Node) int {
	m := regexp.MustCompile(`\nconsul_agent_tls_cert_expiry (\S+)`).FindStringSubmatch(n.HTTP("GET", "/v1/agent/metrics?format=prometheus", "").Body)
	if m == nil {
		n.T.Fatal("the expiry is not exported")
	}
	seconds, _ := strconv.ParseFloat(m[1], 64)
	return int(seconds/86400 + 0.5)
}

func TestChangedFilesAreReloaded(t *testing.T) {
	t.Parallel()
	const day = 24 * time.Hour
	files := newCertFiles(t, t.TempDir(), 5*day)
	n := harness.New(t).Server("s1", 1, files.hcl(), `auto_reload_config = true, ports { https = 8501 }`)
	harness.StartReady(n)
	n.WaitFinding("certificate_expiring", "cert.pem", "agent tls cert create")
	if days := daysLeft(n); days != 5 {
		t.Errorf("%d days are left", days)
	}

	second := files.issue("second", 90*day)
	harness.WriteFile(t, filepath.Join(files.dir, "key.pem"), second.Key)
	files.waitServed(n, "first")
	harness.WriteFile(t, filepath.Join(files.dir, "cert.pem"), second.Cert)
	files.waitServed(n, "second")
	if days, health := daysLeft(n), n.Info()["health"]; days != 90 || health.Finding("certificate_expiring") != "" {
		t.Errorf("%d days are left, and the health is %q", days, health)
	}

	extra := filepath.Join(n.ConfigDir(), "extra.json")
	harness.WriteFile(t, extra, `{"dns_confg": {}}`)
	n.WaitFinding("reload_failed", "extra.json:1", "dns_config")
	harness.WriteFile(t, extra, `{"dns_config": {"node_ttl": "42s"}, "telemetry": {"prefix_filter": ["-consul.runtime"]}}`)
	harness.Eventually(t, "the new TTL", func() error {
		reply, err := dns.Exchange(new(dns.Msg).SetQuestion("s1.node.consul.", dns.TypeA), n.Addr(8600))
		return harness.Expect(err == nil && len(reply.Answer) > 0 && reply.Answer[0].Header().Ttl == 42, "%v, %v", reply, err)
	})
	harness.Eventually(t, "the warning to go", func() error { return harness.Expect(n.Info()["health"].Finding("reload_failed") == "", "it stays") })
	if text := n.HTTP("GET", "/v1/agent/metrics", "").Body + n.Log(); strings.Contains(text, "consul.runtime") || strings.Contains(text, "need a restart") {
		t.Errorf("not all was applied: %s", text)
	}
}

func TestASwappedVolumeIsReloaded(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("links need a privilege on Windows")
	}
	t.Parallel()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	// This is how the kubelet lays a volume out and renews it.
	files, volume := newCertFiles(t, t.TempDir(), time.Hour), t.TempDir()
	files.dir = volume
	swap := func(version string) {
		must(os.Mkdir(filepath.Join(volume, ".."+version), 0o700))
		files.writeAll(filepath.Join(volume, ".."+version), files.issue(version, time.Hour))
		harness.WriteFile(t, filepath.Join(volume, ".."+version, "service.hcl"), `service { name = "`+version+`" }`)
		must(os.Symlink(".."+version, filepath.Join(volume, "..data_tmp")))
		must(os.Rename(filepath.Join(volume, "..data_tmp"), filepath.Join(volume, "..data")))
	}
	swap("v1")
	for _, name := range []string{"ca.pem", "cert.pem", "key.pem", "service.hcl"} {
		must(os.Symlink(filepath.Join("..data", name), filepath.Join(volume, name)))
	}
	n := harness.New(t).Node("c1", files.hcl(), `ports { https = 8501 }`)
	n.Args = []string{"-auto-reload-config", "-config-dir=" + volume}
	n.Start()
	for old, version := range []string{"v2", "v3"} {
		swap(version)
		must(os.RemoveAll(filepath.Join(volume, fmt.Sprint("..v", old+1))))
		files.waitServed(n, version)
		harness.Eventually(t, "the service "+version, func() error {
			services, err := n.API().Agent().Services()
			return harness.Expect(len(services) == 1 && services[version] != nil, "%v, %v", services, err)
		})
	}
}

func TestStrictValidationFailsOnAWarning(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	validate := func(args ...string) harness.Result {
		return harness.Run(t, harness.Environ(dir), append(append([]string{"validate"}, args...), dir)...)
	}
	harness.WriteFile(t, filepath.Join(dir, "a.hcl"), `data_dir = "data"`)
	if r := validate("-strict"); r.Code != 0 {
		t.Errorf("a clean config: %s", r.Output())
	}
	harness.WriteFile(t, filepath.Join(dir, "b.hcl"), `connect { enabled = true }`)
	if lax, strict := validate(), validate("-strict", "-quiet"); lax.Code != 0 || strict.Code != 1 || !strings.Contains(strict.Stderr, "b.hcl:1: connect is ignored") {
		t.Errorf("got %+v and %+v", lax, strict)
	}
}
