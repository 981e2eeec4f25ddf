package autoca

import (
	"crypto/x509"
	"strings"
	"testing"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/pki"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/internal/db"
	"example.com/muster/server/servertest"
)

func TestSigning(t *testing.T) {
	s := servertest.New(func(_ *db.View, token string) (acl.Authorizer, error) { return acl.Fixed(token == "good"), nil })
	Register(s.Dispatcher, Options{Enabled: true, Datacenter: "dc1", Domain: "consul."})
	key, _, _ := pki.NewKey()
	public, _ := x509.MarshalPKIXPublicKey(key.Public())
	sign := func(token string, names ...string) (*rpc.Response, error) {
		req, _ := calls.AutoEncryptSign.Request(rpc.Options{Token: token},
			calls.AutoEncryptRequest{Node: "server.dc1.consul", PublicKey: public, DNSNames: names, IPs: []string{"10.0.0.1"}})
		req.Write, req.From.Unverified = true, true
		return s.Call(t.Context(), req)
	}
	if _, err := sign("bad"); !rpc.Is(err, rpc.Denied) {
		t.Errorf("without node:write: %v", err)
	}
	for _, name := range []string{"server.dc1.consul", "SERVER.dc2.Consul.", "n.server.dc1.consul", "*.dc1.consul", "server.dc1.consul..", "server.dc1.consul\x00.x", "a b", ""} {
		if _, err := sign("good", name); !rpc.Is(err, rpc.Invalid) {
			t.Errorf("%q: %v", name, err)
		}
	}
	resp, err := sign("good", "server.example.com")
	if err != nil || strings.Contains(string(resp.Body), "PRIVATE") {
		t.Fatalf("error %v, or a key in the reply", err)
	}
	got, _ := calls.AutoEncryptSign.Decode(resp.Body)
	certs, err := pki.ParseCertificates(got.Cert)
	if _, verifyErr := pki.Verify(got.CA, got.Cert); err != nil || verifyErr != nil {
		t.Fatal(err, verifyErr)
	}
	c := certs[0]
	if c.IsCA || c.Subject.CommonName != "client.dc1.consul" || c.VerifyHostname("server.dc1.consul") == nil ||
		c.VerifyHostname("server.example.com") != nil || c.VerifyHostname("10.0.0.1") != nil {
		t.Errorf("certificate of %s for %v %v", c.Subject, c.DNSNames, c.IPAddresses)
	}
}
