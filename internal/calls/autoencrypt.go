package calls

import (
	"example.com/muster/internal/capability"
	"example.com/muster/internal/rpc"
)

// AutoEncryptSign certifies a client agent's key.
var AutoEncryptSign = rpc.NewWrite[AutoEncryptRequest, AutoEncryptResult]("AutoEncrypt.Sign", capability.V1)

// AutoEncryptRequest asks for a certificate. The private key never leaves the client.
type AutoEncryptRequest struct {
	Node string
	// PublicKey is in PKIX DER.
	PublicKey []byte
	DNSNames  []string
	IPs       []string
}

// AutoEncryptResult holds the certificate and its CA's, in PEM.
type AutoEncryptResult struct{ Cert, CA string }
