package tlsconf

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	"example.com/muster/internal/pki"
)

const untrustedText = "matches neither auto_config.ca_pin nor ca_file"

// SetLearnedCAs replaces the CAs that trusted servers have named. They carry a client across a change of CA.
func (c *Configurator) SetLearnedCAs(cas []*x509.Certificate) {
	c.update(func(s *settings) { s.learnedCAs = cas })
}

// ServerCAs lists the configured CAs of the server port.
func (c *Configurator) ServerCAs() []*x509.Certificate { return c.current.Load().rpc.cas }

func (s *settings) serverRoots() *x509.CertPool {
	roots := s.rpc.pool.Clone()
	for _, ca := range s.learnedCAs {
		roots.AddCert(ca)
	}
	return roots
}

// verifyServer checks a chain and its name. Anyone can show a pinned CA's certificate, but only its owner can sign with it.
func (s *settings) verifyServer(chain []*x509.Certificate, name string) error {
	opts := x509.VerifyOptions{Roots: s.serverRoots(), Intermediates: x509.NewCertPool()}
	for _, cert := range chain[1:] {
		if slices.Contains(s.opts.Pins, pki.PinOf(cert)) {
			opts.Roots.AddCert(cert)
		} else {
			opts.Intermediates.AddCert(cert)
		}
	}
	_, err := chain[0].Verify(opts)
	if _, unknown := errors.AsType[x509.UnknownAuthorityError](err); unknown {
		// The pin that it showed is left out, so that nobody mends the error by pasting a stranger's.
		return fmt.Errorf("its CA, %.64q, %s", chain[0].Issuer.CommonName, untrustedText)
	}
	if err != nil {
		return err
	}
	return chain[0].VerifyHostname(name)
}

// appendCA ends the certificate's chain with the CA that signed it.
func (m *material) appendCA() {
	if m.cert == nil {
		return
	}
	last, err := x509.ParseCertificate(m.cert.Certificate[len(m.cert.Certificate)-1])
	if err != nil {
		return
	}
	for _, ca := range m.cas {
		if !bytes.Equal(ca.Raw, last.Raw) && last.CheckSignatureFrom(ca) == nil {
			m.cert.Certificate = append(m.cert.Certificate, ca.Raw)
			return
		}
	}
}
