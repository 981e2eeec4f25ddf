package tlsconf

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"example.com/muster/internal/pki"
	"example.com/muster/internal/textenc"
)

// Protocol is the settings of one protocol. A config.TLSProtocol converts to it.
type Protocol struct {
	CAFile   string
	CAPath   string
	CertFile string
	KeyFile  string
	// MinVersion and CipherSuites hold crypto/tls constants. Zero values take safe defaults.
	MinVersion           uint16
	CipherSuites         []uint16
	VerifyIncoming       bool
	VerifyOutgoing       bool
	VerifyServerHostname bool
}

// Options configure a Configurator. The zero value is plain text everywhere.
type Options struct {
	InternalRPC Protocol
	HTTPS       Protocol
	// ServerName is sent to servers as the SNI name while their names are not verified.
	ServerName string
	// Domain defaults to "consul". A final dot is ignored.
	Domain     string
	Datacenter string
	// AutoTLS is auto_encrypt.tls: calls to servers use TLS, and SetAutoCert will supply the certificate.
	AutoTLS bool
	// Attested is auto_config on a client. It implies AutoTLS, and that servers' names are verified. Their CA may then be
	// one that has a key among Pins, or that SetLearnedCAs gives.
	Attested bool
	Pins     []string
	// SendCA makes a server show its CA's certificate with its own, for callers that have only a pin.
	SendCA bool
	// Authority is set on a server with a cluster secret.
	Authority *Authority
}

const maxPEM = 4 << 20

// material is one protocol's settings with its files read.
type material struct {
	Protocol
	cert *tls.Certificate
	cas  []*x509.Certificate
	// pool is never nil, since crypto/tls would take nil to mean the system's roots.
	pool   *x509.CertPool
	loaded []Certificate
}

func load(name string, p Protocol, o Options) (*material, error) {
	p.MinVersion = cmp.Or(p.MinVersion, tls.VersionTLS12)
	m := &material{Protocol: p, pool: x509.NewCertPool()}
	err := errors.Join(m.loadCAs(name), m.loadCert(name))
	if err == nil && o.Authority != nil {
		err = m.takeFrom(o.Authority, name, o)
	}
	switch {
	case err != nil:
	case p.VerifyIncoming && len(m.cas) == 0 && (name == "https" || !o.Attested):
		err = errors.New("verify_incoming needs ca_file or ca_path")
	case p.VerifyIncoming && m.cert == nil && !o.AutoTLS:
		err = errors.New("verify_incoming needs cert_file and key_file")
	}
	if err != nil {
		return nil, fmt.Errorf("tls.%s: %w", name, err)
	}
	return m, nil
}

func (m *material) loadCert(name string) error {
	if m.CertFile == "" && m.KeyFile == "" {
		return nil
	}
	if m.CertFile == "" || m.KeyFile == "" {
		return errors.New("set both cert_file and key_file, or neither")
	}
	certPEM, err := textenc.ReadFile(m.CertFile, maxPEM)
	if err != nil {
		return fmt.Errorf("cert_file: %w", err)
	}
	keyPEM, err := textenc.ReadFile(m.KeyFile, maxPEM)
	if err != nil {
		return fmt.Errorf("key_file: %w", err)
	}
	if strings.Contains(keyPEM, "ENCRYPTED") {
		return fmt.Errorf("key_file %s has a passphrase; remove it with 'openssl pkey'", m.KeyFile)
	}
	cert, err := tls.X509KeyPair([]byte(certPEM), []byte(keyPEM))
	if err != nil {
		return fmt.Errorf("cert_file %s and key_file %s are not a PEM certificate and its key: %w", m.CertFile, m.KeyFile, err)
	}
	m.cert = &cert
	m.loaded = append(m.loaded, describe(name, m.CertFile, cert.Leaf, false))
	return nil
}

func (m *material) loadCAs(name string) error {
	if m.CAFile != "" {
		if err := m.addCAs(name, m.CAFile); err != nil {
			return fmt.Errorf("ca_file: %w", err)
		}
	}
	if m.CAPath == "" {
		return nil
	}
	entries, err := os.ReadDir(m.CAPath)
	if err != nil {
		return fmt.Errorf("ca_path: %w", err)
	}
	before := len(m.cas)
	for _, entry := range entries {
		file := filepath.Join(m.CAPath, entry.Name())
		// Stat follows the links that mounted secrets are made of.
		if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() {
			continue
		}
		// Such a folder often holds keys, notes and an editor's leavings too.
		err := m.addCAs(name, file)
		if _, binary := errors.AsType[*textenc.Error](err); err != nil && !binary && !errors.Is(err, pki.ErrNoCertificate) {
			return fmt.Errorf("ca_path: %w", err)
		}
	}
	if len(m.cas) == before {
		return fmt.Errorf("ca_path: no file in %s holds a PEM certificate", m.CAPath)
	}
	return nil
}

func (m *material) addCAs(name, file string) error {
	text, err := textenc.ReadFile(file, maxPEM)
	if err != nil {
		return err
	}
	certs, err := pki.ParseCertificates(text)
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	for _, c := range certs {
		m.cas = append(m.cas, c)
		m.pool.AddCert(c)
		m.loaded = append(m.loaded, describe(name, file, c, true))
	}
	return nil
}

func (m *material) base() *tls.Config {
	return &tls.Config{MinVersion: m.MinVersion, CipherSuites: m.CipherSuites}
}
