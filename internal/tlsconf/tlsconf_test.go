package tlsconf

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"example.com/muster/internal/pki"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newCA() pki.Pair {
	return must(pki.NewCA(pki.CAOptions{Name: "test", NotAfter: time.Now().Add(24 * time.Hour)}))
}

func issue(ca pki.Pair, name string, life time.Duration) pki.Pair {
	return must(ca.Issue(pki.Leaf{Name: name, DNSNames: []string{name}, NotAfter: time.Now().Add(life)}))
}

func save(t *testing.T, text string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "file.pem")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return file
}

// strict returns options with every check on, or without a certificate for the zero pair.
func strict(t *testing.T, ca, cert pki.Pair) Options {
	p := Protocol{CAFile: save(t, ca.Cert), VerifyOutgoing: true, VerifyServerHostname: true}
	if cert.Cert != "" {
		p.CertFile, p.KeyFile, p.VerifyIncoming = save(t, cert.Cert), save(t, cert.Key), true
	}
	return Options{InternalRPC: p, HTTPS: p, Datacenter: "dc1", Domain: "consul."}
}

// shake connects the two over loopback. A nil config speaks plain text.
func shake(t *testing.T, server, client *tls.Config) (state tls.ConnectionState, serverErr, clientErr error) {
	t.Helper()
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	defer l.Close()
	done := make(chan struct{})
	go func() {
		defer close(done)
		raw := must(l.Accept())
		defer raw.Close()
		conn := raw
		if server != nil {
			secure := tls.Server(raw, server)
			serverErr = secure.Handshake()
			conn, state = secure, secure.ConnectionState()
		}
		_, _ = io.WriteString(conn, "greetings")
		_ = raw.(*net.TCPConn).CloseWrite()
		_, _ = io.Copy(io.Discard, raw)
	}()
	conn := must(net.Dial("tcp", l.Addr().String()))
	if client != nil {
		conn = tls.Client(conn, client)
	}
	if _, clientErr = io.WriteString(conn, "greetings"); clientErr == nil {
		_, clientErr = conn.Read(make([]byte, 1))
	}
	conn.Close()
	<-done
	return state, serverErr, clientErr
}

func TestExplainNamesTheCauseOnBothSides(t *testing.T) {
	ca, other := newCA(), newCA()
	server, client := issue(ca, "server.dc1.consul", time.Hour), issue(ca, "client.dc1.consul", time.Hour)
	in := func(cert pki.Pair) *tls.Config { return must(New(strict(t, ca, cert))).IncomingRPC() }
	out := func(cert pki.Pair) *tls.Config { return must(New(strict(t, ca, cert))).OutgoingRPC("") }
	lax := strict(t, ca, client)
	lax.InternalRPC.VerifyServerHostname = false
	laxOut := must(New(lax)).OutgoingRPC("")
	for name, tc := range map[string]struct {
		server, client     *tls.Config
		atServer, atClient string
	}{
		"good":                    {in(server), out(client), "", ""},
		"no certificate may ask":  {in(server), out(pki.Pair{}), "", ""},
		"expired server":          {in(issue(ca, "server.dc1.consul", -time.Minute)), out(client), CauseRejected, CauseExpired},
		"expired client":          {in(server), out(issue(ca, "c", -time.Minute)), CauseExpired, CauseExpired},
		"foreign server":          {in(issue(other, "server.dc1.consul", time.Hour)), out(client), CauseRejected, CauseUnknownCA},
		"foreign client":          {in(server), out(issue(other, "c", time.Hour)), CauseUnknownCA, CauseUnknownCA},
		"client posing as server": {in(client), out(client), CauseRejected, CauseWrongName},
		"other datacenter":        {in(issue(ca, "server.dc2.consul", time.Hour)), out(client), CauseRejected, CauseWrongName},
		"name unchecked":          {in(client), laxOut, "", ""},
		"CA still checked":        {in(issue(other, "s", time.Hour)), laxOut, CauseRejected, CauseUnknownCA},
		"plain server":            {nil, out(client), "", CausePlainText},
		"plain client":            {in(server), nil, CausePlainText, ""},
		"HTTPS needs certificate": {must(New(strict(t, ca, server))).HTTPS(), out(pki.Pair{}), CauseNoCertificate, CauseNoCertificate},
	} {
		t.Run(name, func(t *testing.T) {
			_, serverErr, clientErr := shake(t, tc.server, tc.client)
			if got, _, _ := Explain(serverErr); got != tc.atServer {
				t.Errorf("server: %v is %q, want %q", serverErr, got, tc.atServer)
			}
			if got, _, _ := Explain(clientErr); got != tc.atClient {
				t.Errorf("client: %v is %q, want %q", clientErr, got, tc.atClient)
			}
			if tc.atServer+tc.atClient == "" && errors.Join(serverErr, clientErr) != nil {
				t.Errorf("the handshake failed: %v, %v", serverErr, clientErr)
			}
		})
	}
	if _, _, ok := Explain(io.EOF); ok {
		t.Error("EOF was taken for a TLS failure")
	}
}

func TestWhoIsAServer(t *testing.T) {
	ca, autoCA := newCA(), newCA()
	opts := strict(t, ca, issue(ca, "server.dc1.consul", time.Hour))
	server := must(New(opts))
	server.SetAutoCAs(must(pki.ParseCertificates(autoCA.Cert)))
	opts.InternalRPC.VerifyServerHostname = false
	lax := must(New(opts))
	for _, tc := range []struct {
		cert                 pki.Pair
		isServer, mayWhenLax bool
	}{
		{issue(ca, "server.dc1.consul", time.Hour), true, true},
		{issue(ca, "server.DC2.consul", time.Hour), true, true},
		{issue(ca, "*.dc1.consul", time.Hour), true, true},
		{issue(ca, "client.dc1.consul", time.Hour), false, true},
		{issue(ca, "server.consul", time.Hour), false, true},
		{issue(ca, "server.node.dc1.consul", time.Hour), false, true},
		{issue(ca, "server.dc1.consul.example", time.Hour), false, true},
		{issue(autoCA, "server.dc1.consul", time.Hour), false, false},
		{pki.Pair{}, false, false},
	} {
		state, err, _ := shake(t, server.IncomingRPC(), must(New(strict(t, ca, tc.cert))).OutgoingRPC("dc1"))
		if err != nil {
			t.Fatal(err)
		}
		if server.IsServer(state) != tc.isServer || server.MayActAsServer(state) != tc.isServer || lax.MayActAsServer(state) != tc.mayWhenLax {
			t.Errorf("%v: IsServer = %v, and without verify_server_hostname MayActAsServer = %v",
				state.PeerCertificates[0].DNSNames, server.IsServer(state), lax.MayActAsServer(state))
		}
	}
	plain := must(New(Options{}))
	if !server.RequireServerCert() || lax.RequireServerCert() || !plain.MayActAsServer(tls.ConnectionState{}) {
		t.Error("a server certificate must be required exactly with verify_incoming and verify_server_hostname")
	}
	if plain.IncomingRPC() != nil || plain.OutgoingRPC("") != nil || plain.HTTPS() != nil || plain.RequireIncoming() {
		t.Error("the zero Options must be plain text")
	}
}

func TestReload(t *testing.T) {
	oldCA, nextCA := newCA(), newCA()
	c := must(New(strict(t, oldCA, issue(oldCA, "server.dc1.consul", time.Hour))))
	listening := []*tls.Config{c.IncomingRPC(), c.HTTPS()}
	serves := func(ca pki.Pair) {
		t.Helper()
		for _, cfg := range listening {
			if _, serverErr, err := shake(t, cfg, must(New(strict(t, ca, issue(ca, "c", time.Hour)))).OutgoingRPC("")); err != nil || serverErr != nil {
				t.Fatal(serverErr, err)
			}
		}
	}
	next := issue(nextCA, "server.dc1.consul", 2*time.Hour)
	for want, spoil := range map[string]func(*Protocol){
		"not a PEM certificate and its key": func(p *Protocol) { p.KeyFile = save(t, oldCA.Key) },
		"holds no PEM certificate":          func(p *Protocol) { p.CAFile = save(t, "hello") },
		"both cert_file and key_file":       func(p *Protocol) { p.KeyFile = "" },
		"needs ca_file":                     func(p *Protocol) { p.CAFile = "" },
		"no file in":                        func(p *Protocol) { p.CAPath = t.TempDir() },
		"not remove it":                     func(p *Protocol) { *p = Protocol{} },
	} {
		bad := strict(t, nextCA, next)
		spoil(&bad.HTTPS)
		if err := c.Reload(bad); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		serves(oldCA)
	}
	// As Notepad saves them, with the CA in a folder beside other files.
	windows := func(s string) string { return "\uFEFF" + strings.ReplaceAll(s, "\n", "\r\n") }
	good := strict(t, pki.Pair{Cert: windows(nextCA.Cert)}, pki.Pair{Cert: windows(next.Cert), Key: windows(next.Key)})
	good.InternalRPC.CAFile, good.InternalRPC.CAPath = "", filepath.Dir(good.InternalRPC.CAFile)
	if err := errors.Join(os.WriteFile(filepath.Join(good.InternalRPC.CAPath, "README"), []byte("notes"), 0o600), c.Reload(good)); err != nil {
		t.Fatal(err)
	}
	serves(nextCA)
	if all := c.Certificates(); len(all) != 4 || all[0].CA || time.Until(all[0].NotAfter) < 90*time.Minute || !all[3].CA {
		t.Errorf("Certificates = %+v", all)
	}
}

func TestUselessAutoCertIsHeldBack(t *testing.T) {
	ca, autoCA := newCA(), newCA()
	server := must(New(strict(t, ca, issue(ca, "server.dc1.consul", time.Hour))))
	server.SetAutoCAs([]*x509.Certificate{must(autoCA.TLS()).Leaf})
	opts := strict(t, ca, pki.Pair{})
	opts.AutoTLS = true
	for cert, offered := range map[pki.Pair]bool{
		issue(autoCA, "c", time.Hour): true, issue(autoCA, "c", -time.Minute): false, issue(newCA(), "c", time.Hour): false,
	} {
		client := must(New(opts))
		client.SetAutoCert(must(cert.TLS()))
		state, serverErr, err := shake(t, server.IncomingRPC(), client.OutgoingRPC(""))
		if err != nil || serverErr != nil || (len(state.VerifiedChains) > 0) != offered || (len(client.AutoCertRejected()) == 0) != offered {
			t.Errorf("want offered = %v; got %d chains and %v, %v", offered, len(state.VerifiedChains), serverErr, err)
		}
	}
}
