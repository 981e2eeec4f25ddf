package pki

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"math/big"
	"time"
)

// DeriveCA makes the CA whose private key is these 32 bytes. Every call gives the same certificate, which never expires.
func DeriveCA(name string, scalar []byte) (Pair, error) {
	key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), scalar)
	if err != nil {
		return Pair{}, err
	}
	public, err := key.PublicKey.Bytes()
	if err != nil {
		return Pair{}, err
	}
	id := sha256.Sum256(public)
	template := &x509.Certificate{
		SerialNumber: new(big.Int).SetBytes(id[:16]), Subject: pkix.Name{CommonName: fmt.Sprintf("%s %x", name, id[:8])},
		NotBefore: time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC), NotAfter: time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	// With no source of randomness, the signature is RFC 6979's.
	cert, err := x509.CreateCertificate(nil, template, template, key.Public(), key)
	if err != nil {
		return Pair{}, err
	}
	der, err := x509.MarshalECPrivateKey(key)
	return Pair{Cert: encode("CERTIFICATE", cert), Key: encode("EC PRIVATE KEY", der)}, err
}
