// Package tlsconf turns the TLS settings into crypto/tls configurations that follow reloads.
// A reload affects later handshakes; open connections are left alone.
package tlsconf

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"example.com/muster/internal/notify"
)

// Configurator holds the certificates in force. It is safe for concurrent use.
type Configurator struct {
	mu       sync.Mutex // serialises updates
	current  atomic.Pointer[settings]
	rejected notify.Bell
}

// settings is immutable once stored.
type settings struct {
	opts       Options
	rpc, https *material
	autoCert   *tls.Certificate
	autoCAs    []*x509.Certificate
	learnedCAs []*x509.Certificate
	// clientCAs is the internal RPC CAs and autoCAs.
	clientCAs *x509.CertPool
}

// New reads the files that opts name.
func New(opts Options) (*Configurator, error) {
	c := &Configurator{rejected: notify.NewBell()}
	c.current.Store(&settings{})
	if err := c.Reload(opts); err != nil {
		return nil, err
	}
	return c, nil
}

// Reload reads the files again. After an error the earlier settings stay in force.
func (c *Configurator) Reload(opts Options) error {
	opts.Domain = strings.ToLower(cmp.Or(strings.Trim(opts.Domain, "."), "consul"))
	opts.AutoTLS = opts.AutoTLS || opts.Attested
	rpc, err := load("internal_rpc", opts.InternalRPC, opts)
	if err != nil {
		return err
	}
	https, err := load("https", opts.HTTPS, opts)
	if err != nil {
		return err
	}
	if opts.SendCA {
		rpc.appendCA()
	}
	if opts.outgoing() && len(rpc.cas)+len(opts.Pins) == 0 {
		return errors.New("tls.internal_rpc: verify_outgoing, verify_server_hostname and auto_encrypt.tls need ca_file or ca_path, to check the servers with")
	}
	if old := c.current.Load(); old.rpc != nil && ((old.rpc.cert != nil && rpc.cert == nil) || (old.https.cert != nil && https.cert == nil)) && !opts.AutoTLS {
		return errors.New("tls: a reload can replace cert_file but not remove it; restart the agent to turn TLS off")
	}
	c.update(func(s *settings) { s.opts, s.rpc, s.https = opts, rpc, https })
	return nil
}

func (o Options) outgoing() bool {
	return o.AutoTLS || o.InternalRPC.VerifyOutgoing || o.InternalRPC.VerifyServerHostname
}

func (c *Configurator) update(change func(*settings)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := *c.current.Load()
	change(&s)
	s.clientCAs = s.rpc.pool.Clone()
	for _, ca := range s.autoCAs {
		s.clientCAs.AddCert(ca)
	}
	c.current.Store(&s)
}

// SetAutoCert installs a client's auto_encrypt certificate, whose Leaf must be set.
// It is used for calls to servers, and for HTTPS unless that has a cert_file.
func (c *Configurator) SetAutoCert(cert *tls.Certificate) {
	c.update(func(s *settings) { s.autoCert = cert })
}

// SetAutoCAs replaces the CAs that a server trusts for auto_encrypt clients. They never vouch for a server.
func (c *Configurator) SetAutoCAs(cas []*x509.Certificate) {
	c.update(func(s *settings) { s.autoCAs = cas })
}

// AutoCertRejected receives when a server does not trust the CA of the auto_encrypt certificate,
// as after the cluster was rebuilt.
func (c *Configurator) AutoCertRejected() <-chan struct{} { return c.rejected }

// IncomingRPC returns the configuration of the server port, or nil if there is no certificate.
// A client certificate is verified if one is given; the caller applies RequireIncoming, so that
// auto_encrypt clients can connect to ask for theirs. The result follows reloads.
func (c *Configurator) IncomingRPC() *tls.Config {
	if c.current.Load().rpc.cert == nil {
		return nil
	}
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		s := c.current.Load()
		cfg := s.rpc.base()
		cfg.GetCertificate = serve(s.rpc.cert)
		cfg.SessionTicketsDisabled = true
		if len(s.rpc.cas)+len(s.autoCAs) > 0 {
			cfg.ClientAuth, cfg.ClientCAs = tls.VerifyClientCertIfGiven, s.clientCAs
		}
		return cfg, nil
	}}
}

func serve(cert *tls.Certificate) func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	return func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		if cert == nil {
			return nil, errors.New("auto_encrypt has not obtained a certificate yet")
		}
		return cert, nil
	}
}

// RequireIncoming reports whether callers of the server port must use TLS with a verified certificate.
func (c *Configurator) RequireIncoming() bool { return c.current.Load().rpc.VerifyIncoming }

// RequireServerCert reports whether raft and server-to-server calls must pass IsServer. That is so
// with both verify_incoming and verify_server_hostname: without the first a peer need show no
// certificate, and without the second the servers' own certificates need not carry the name.
func (c *Configurator) RequireServerCert() bool {
	rpc := c.current.Load().rpc
	return rpc.VerifyIncoming && rpc.VerifyServerHostname
}

// IsServer reports whether the peer proved, by a configured CA, to be server.<any datacenter>.<domain>.
func (c *Configurator) IsServer(state tls.ConnectionState) bool {
	s := c.current.Load()
	if !s.byConfiguredCA(state) {
		return false
	}
	leaf := state.VerifiedChains[0][0]
	// The local name is tried as a host name too, since a wildcard may cover it.
	return leaf.VerifyHostname(s.serverName("")) == nil || slices.ContainsFunc(leaf.DNSNames, func(name string) bool {
		rest, isServer := strings.CutPrefix(strings.ToLower(name), "server.")
		datacenter, inDomain := strings.CutSuffix(rest, "."+s.opts.Domain)
		return isServer && inDomain && datacenter != "" && !strings.Contains(datacenter, ".")
	})
}

// MayActAsServer is the whole rule for raft and server-to-server calls; state is zero for plain text.
// Beyond RequireServerCert and IsServer, it refuses auto_encrypt certificates under verify_incoming alone.
func (c *Configurator) MayActAsServer(state tls.ConnectionState) bool {
	if c.RequireServerCert() {
		return c.IsServer(state)
	}
	s := c.current.Load()
	return !s.rpc.VerifyIncoming || s.byConfiguredCA(state)
}

func (s *settings) byConfiguredCA(state tls.ConnectionState) bool {
	return slices.ContainsFunc(state.VerifiedChains, func(chain []*x509.Certificate) bool {
		return slices.ContainsFunc(s.rpc.cas, chain[len(chain)-1].Equal)
	})
}

func (s *settings) serverName(datacenter string) string {
	return "server." + cmp.Or(datacenter, s.opts.Datacenter) + "." + s.opts.Domain
}

// OutgoingRPC returns the configuration for one connection to a server of the datacenter ("" for
// the local one), or nil for plain text. Ask again for each dial.
func (c *Configurator) OutgoingRPC(datacenter string) *tls.Config {
	s := c.current.Load()
	if !s.opts.outgoing() {
		return nil
	}
	cfg := s.rpc.base()
	cfg.RootCAs, cfg.GetClientCertificate = s.rpc.pool, c.clientCertificate
	if s.opts.Attested {
		// crypto/tls cannot take a root from the handshake, so the whole check is done here.
		cfg.ServerName, cfg.InsecureSkipVerify = s.serverName(datacenter), true
		cfg.VerifyConnection = func(state tls.ConnectionState) error {
			return s.verifyServer(state.PeerCertificates, s.serverName(datacenter))
		}
		return cfg
	}
	if s.rpc.VerifyServerHostname {
		cfg.ServerName = s.serverName(datacenter)
		return cfg
	}
	// crypto/tls cannot check the chain without the name, so that is done here.
	cfg.ServerName, cfg.InsecureSkipVerify = s.opts.ServerName, true
	cfg.VerifyConnection = func(state tls.ConnectionState) error {
		opts := x509.VerifyOptions{Roots: s.rpc.pool, Intermediates: x509.NewCertPool()}
		for _, cert := range state.PeerCertificates[1:] {
			opts.Intermediates.AddCert(cert)
		}
		_, err := state.PeerCertificates[0].Verify(opts)
		return err
	}
	return cfg
}

// OutgoingCheck returns the configuration for a health check that uses the agent's CA and certificate.
func (c *Configurator) OutgoingCheck() *tls.Config {
	s := c.current.Load()
	cfg := s.rpc.base()
	if len(s.rpc.cas)+len(s.learnedCAs) > 0 {
		cfg.RootCAs = s.serverRoots()
	}
	if cert := cmp.Or(s.autoCert, s.rpc.cert); cert != nil {
		cfg.Certificates = []tls.Certificate{*cert}
	}
	return cfg
}

// clientCertificate offers a configured certificate even if it will fail, so that the failure names
// its cause. It holds back a useless auto_encrypt one, which would shut out the call that replaces it.
func (c *Configurator) clientCertificate(req *tls.CertificateRequestInfo) (*tls.Certificate, error) {
	s := c.current.Load()
	if auto := s.autoCert; auto != nil {
		if time.Now().Before(auto.Leaf.NotAfter) && req.SupportsCertificate(auto) == nil {
			return auto, nil
		}
		c.rejected.Ring()
	}
	return cmp.Or(s.rpc.cert, &tls.Certificate{}), nil
}

// HTTPS returns the configuration of the HTTPS port, or nil if it has no certificate and expects
// none from auto_encrypt. The result follows reloads.
func (c *Configurator) HTTPS() *tls.Config {
	if s := c.current.Load(); s.https.cert == nil && !s.opts.AutoTLS {
		return nil
	}
	protocols := []string{"h2", "http/1.1"}
	return &tls.Config{NextProtos: slices.Clone(protocols), GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		s := c.current.Load()
		cfg := s.https.base()
		cfg.NextProtos, cfg.GetCertificate = protocols, serve(cmp.Or(s.https.cert, s.autoCert))
		if s.https.VerifyIncoming {
			// A resumed session would outlive the removal of its CA.
			cfg.ClientAuth, cfg.ClientCAs, cfg.SessionTicketsDisabled = tls.RequireAndVerifyClientCert, s.https.pool, true
		}
		return cfg, nil
	}}
}

// Certificate describes a loaded certificate.
type Certificate struct {
	// Use is "internal_rpc", "https" or "auto_encrypt".
	Use string
	// File is empty for auto_encrypt.
	File      string
	Subject   string
	CA        bool
	NotBefore time.Time
	NotAfter  time.Time
}

func describe(use, file string, c *x509.Certificate, ca bool) Certificate {
	return Certificate{Use: use, File: file, Subject: c.Subject.CommonName, CA: ca, NotBefore: c.NotBefore, NotAfter: c.NotAfter}
}

// Certificates lists the certificates in force, the first to expire first.
func (c *Configurator) Certificates() []Certificate {
	s := c.current.Load()
	all := slices.Concat(s.rpc.loaded, s.https.loaded)
	if s.autoCert != nil {
		all = append(all, describe("auto_encrypt", "", s.autoCert.Leaf, false))
	}
	for _, ca := range s.autoCAs {
		all = append(all, describe("auto_encrypt", "", ca, true))
	}
	slices.SortStableFunc(all, func(a, b Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
	return all
}
