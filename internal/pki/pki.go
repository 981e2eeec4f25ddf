// Package pki makes certificate authorities and signs certificates, with ECDSA P-256 keys.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net/netip"
	"time"
)

// backdate lets a machine whose clock is behind accept a new certificate.
const backdate = 5 * time.Minute

// ErrNoCertificate means that a text has no certificate in it.
var ErrNoCertificate = errors.New("holds no PEM certificate")

// Pair is a certificate and its private key, both in PEM.
type Pair struct {
	Cert string
	Key  string
}

// TLS parses the pair.
func (p Pair) TLS() (*tls.Certificate, error) {
	cert, err := tls.X509KeyPair([]byte(p.Cert), []byte(p.Key))
	if err != nil {
		return nil, err
	}
	return &cert, nil
}

// CAOptions describe a new CA.
type CAOptions struct {
	// Name is the common name. A random suffix keeps it apart from every other CA's.
	Name string
	// ExactName leaves the suffix out.
	ExactName bool
	NotAfter  time.Time
	// Domains, if any, are the only ones that the CA may sign for.
	Domains []string
}

// NewCA makes a self-signed CA.
func NewCA(o CAOptions) (Pair, error) {
	key, keyPEM, err := NewKey()
	if err != nil {
		return Pair{}, err
	}
	if !o.ExactName {
		o.Name += " " + rand.Text()
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: o.Name},
		NotBefore: time.Now().Add(-backdate), NotAfter: o.NotAfter,
		IsCA: true, BasicConstraintsValid: true,
		KeyUsage:            x509.KeyUsageCertSign | x509.KeyUsageCRLSign | x509.KeyUsageDigitalSignature,
		PermittedDNSDomains: o.Domains, PermittedDNSDomainsCritical: len(o.Domains) > 0,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return Pair{Cert: encode("CERTIFICATE", der), Key: keyPEM}, err
}

// NewKey makes a private key, and returns it in PEM too.
func NewKey() (crypto.Signer, string, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, "", err
	}
	der, err := x509.MarshalECPrivateKey(key)
	return key, encode("EC PRIVATE KEY", der), err
}

// Leaf describes a certificate to sign.
type Leaf struct {
	Name     string
	DNSNames []string
	IPs      []netip.Addr
	// Backdate, if set, allows for clocks that are further behind than is usual.
	Backdate time.Duration
	// NotAfter is cut short to the CA's own.
	NotAfter time.Time
}

// Sign has the CA p certify a public key for both ends of a connection, and returns the PEM.
func (p Pair) Sign(leaf Leaf, public crypto.PublicKey) (string, error) {
	ca, err := p.TLS()
	switch {
	case err != nil:
		return "", fmt.Errorf("loading the CA and its key: %w", err)
	case !ca.Leaf.IsCA:
		return "", fmt.Errorf("the certificate of %q is not a CA's", ca.Leaf.Subject.CommonName)
	case time.Now().After(ca.Leaf.NotAfter):
		return "", fmt.Errorf("the CA expired on %s; make a new one", ca.Leaf.NotAfter.Format(time.DateOnly))
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: leaf.Name}, DNSNames: leaf.DNSNames,
		NotBefore: time.Now().Add(-max(backdate, leaf.Backdate)), NotAfter: leaf.NotAfter,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	if template.NotAfter.After(ca.Leaf.NotAfter) {
		template.NotAfter = ca.Leaf.NotAfter
	}
	for _, ip := range leaf.IPs {
		template.IPAddresses = append(template.IPAddresses, ip.AsSlice())
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, public, ca.PrivateKey)
	return encode("CERTIFICATE", der), err
}

// Issue makes a key and has the CA p certify it.
func (p Pair) Issue(leaf Leaf) (Pair, error) {
	key, keyPEM, err := NewKey()
	if err != nil {
		return Pair{}, err
	}
	cert, err := p.Sign(leaf, key.Public())
	return Pair{Cert: cert, Key: keyPEM}, err
}

// ParseCertificates returns every certificate in a PEM text, and at least one.
func ParseCertificates(text string) ([]*x509.Certificate, error) {
	var certs []*x509.Certificate
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("certificate %d: %w", len(certs)+1, err)
		}
		certs = append(certs, cert)
	}
	if len(certs) == 0 {
		return nil, ErrNoCertificate
	}
	return certs, nil
}

func encode(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

// Verify checks a certificate against its CA, name constraints included, and returns when it expires.
func Verify(caPEM, certPEM string) (time.Time, error) {
	certs, err := ParseCertificates(certPEM)
	if err != nil {
		return time.Time{}, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(caPEM))
	_, err = certs[0].Verify(x509.VerifyOptions{Roots: roots})
	return certs[0].NotAfter, err
}
