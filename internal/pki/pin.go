package pki

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"strings"
)

const pinPrefix = "sha256:"

// PinOf names a certificate's public key. It is not secret.
func PinOf(c *x509.Certificate) string {
	sum := sha256.Sum256(c.RawSubjectPublicKeyInfo)
	return pinPrefix + hex.EncodeToString(sum[:])
}

// ParsePin returns a pin as PinOf spells it. The digits may have either case, and openssl's colons.
func ParsePin(text string) (string, bool) {
	digits, ok := strings.CutPrefix(strings.ToLower(text), pinPrefix)
	digits = strings.ReplaceAll(digits, ":", "")
	sum, err := hex.DecodeString(digits)
	return pinPrefix + digits, ok && err == nil && len(sum) == sha256.Size
}

// PEM is the text of some certificates.
func PEM(certs ...*x509.Certificate) string {
	var text strings.Builder
	for _, c := range certs {
		text.WriteString(encode("CERTIFICATE", c.Raw))
	}
	return text.String()
}
