package tlsconf

import (
	"errors"
	"strings"
)

// The causes that Explain gives.
const (
	CauseExpired       = "expired"
	CauseUnknownCA     = "unknown CA"
	CauseWrongName     = "wrong name"
	CauseNoCertificate = "missing client certificate"
	CausePlainText     = "one side in plain text"
	CauseWrongUsage    = "wrong key usage"
	CauseIncompatible  = "no common version or cipher"
	// CauseRejected is for a peer that refused this side's certificate without saying why.
	CauseRejected = "certificate rejected"
)

// Failures that a transport finds outside the handshake. Explain knows them by their text.
var (
	ErrPlainText     = errors.New("one side uses TLS and the other plain text")
	ErrNoCertificate = errors.New("the caller has no client certificate")
	ErrNotServer     = errors.New("the caller's certificate is not a server's")
)

// LacksCertificate reports whether a server turned a call away because its connection has no certificate.
func LacksCertificate(err error) bool {
	return err.Error() == "Permission denied: "+ErrNoCertificate.Error()
}

// Explain classifies a handshake error seen on either side and says what to do. It goes by the text,
// since crypto/tls does not export received alerts and an error may have been relayed by another agent.
func Explain(err error) (cause, hint string, ok bool) {
	if err == nil {
		return "", "", false
	}
	text := err.Error()
	has := func(parts ...string) bool {
		for _, p := range parts {
			if strings.Contains(text, p) {
				return true
			}
		}
		return false
	}
	switch {
	case has("x509: certificate has expired"):
		return CauseExpired, "the peer's certificate or its CA is out of date: renew it and run 'agent reload' there, or correct the clocks", true
	case has("tls: expired certificate"):
		return CauseExpired, "the peer finds this agent's certificate out of date: renew cert_file and run 'agent reload', or correct the clocks", true
	case has("x509: certificate signed by unknown authority"):
		return CauseUnknownCA, "add the CA that signed the peer's certificate to this agent's ca_file, or reissue that certificate", true
	case has(untrustedText):
		return CauseUnknownCA, "set auto_config.ca_pin to what 'agent secret pin' prints on a server; if it is that already, this is not one of your servers", true
	case has("tls: unknown certificate authority"):
		return CauseUnknownCA, "add the CA that signed this agent's cert_file to the peer's ca_file, or reissue the certificate", true
	case has("x509: certificate is valid for", "x509: certificate is not valid for any names", "legacy Common Name", "x509: cannot validate certificate for", ErrNotServer.Error()):
		return CauseWrongName, "a server's certificate needs the DNS name server.<datacenter>.<domain>: make one with 'agent tls cert create -server -dc <datacenter>'", true
	case has("tls: certificate required", "tls: client didn't provide a certificate", ErrNoCertificate.Error()):
		return CauseNoCertificate, "the listener has verify_incoming: give the caller cert_file and key_file, or auto_encrypt.tls", true
	case has("does not look like a TLS handshake", "HTTP response to HTTPS client", "tls: oversized record", "tls: unsupported SSLv2", ErrPlainText.Error()):
		return CausePlainText, "set verify_outgoing and ca_file on every agent, and cert_file and key_file on every server", true
	case has("x509: certificate specifies an incompatible key usage"):
		return CauseWrongUsage, "an agent's certificate must allow both server and client authentication: make one with 'agent tls cert create'", true
	case has("tls: protocol version not supported", "unsupported versions", "unsupported protocol version", "tls: no cipher suite supported", "tls: handshake failure"):
		return CauseIncompatible, "make tls_min_version and tls_cipher_suites agree on both sides", true
	case has("tls: bad certificate", "tls: unknown certificate", "tls: unsupported certificate"):
		return CauseRejected, "the peer's log says why: check cert_file's dates, CA, names and key usage", true
	}
	return "", "", false
}
