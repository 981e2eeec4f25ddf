package tlsconf

import (
	"crypto/x509"
	"net/netip"
	"slices"
	"time"

	"example.com/muster/internal/pki"
)

// ownLifetime is long, in both directions, because the key never leaves memory, and a clock that jumps must not stop the cluster.
const ownLifetime = 365 * 24 * time.Hour

// Authority lets a server issue its own certificate.
type Authority struct {
	CA pki.Pair
	// Trusted holds the certificate of CA and, during a rotation, of others.
	Trusted []*x509.Certificate
	IPs     []netip.Addr
}

// takeFrom adds the authority's CAs, and a certificate if no file gave one.
func (m *material) takeFrom(a *Authority, name string, o Options) error {
	for _, ca := range a.Trusted {
		m.cas = append(m.cas, ca)
		m.pool.AddCert(ca)
	}
	return m.issue(a, name, o)
}

func (m *material) issue(a *Authority, name string, o Options) error {
	if m.CertFile != "" {
		return nil
	}
	server := "server." + o.Datacenter + "." + o.Domain
	pair, err := a.CA.Issue(pki.Leaf{
		Name: server, DNSNames: []string{server, "localhost"}, NotAfter: time.Now().Add(ownLifetime), Backdate: ownLifetime,
		IPs: append([]netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}, a.IPs...),
	})
	if err != nil {
		return err
	}
	pair.Cert += a.CA.Cert
	if m.cert, err = pair.TLS(); err != nil {
		return err
	}
	m.loaded = append(slices.DeleteFunc(slices.Clone(m.loaded), func(c Certificate) bool { return !c.CA }), describe(name, "", m.cert.Leaf, false))
	return nil
}

// Reissue replaces the certificates that the server made for itself. It reads no file.
func (c *Configurator) Reissue() (err error) {
	c.update(func(s *settings) {
		rpc, https := *s.rpc, *s.https
		if err = rpc.issue(s.opts.Authority, "internal_rpc", s.opts); err == nil {
			err = https.issue(s.opts.Authority, "https", s.opts)
		}
		if err == nil {
			s.rpc, s.https = &rpc, &https
		}
	})
	return err
}
