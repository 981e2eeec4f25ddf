package config

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"example.com/muster/internal/textenc"
)

const (
	encryptVariable = "MUSTER_ENCRYPT"
	maxKeyFileSize  = 4 * kib
)

func (l *loader) resolveGossipKey() {
	name, at, encoded := "encrypt", l.given["encrypt"], l.encrypt
	switch {
	case l.encrypt != "" && l.encryptFile != "":
		l.reject("encrypt_file", "cannot be combined with encrypt, which is set at %s", where(at))
		return
	case l.encrypt != "":
	case l.encryptFile != "" && l.offline:
		return
	case l.encryptFile != "":
		var err error
		if encoded, err = textenc.ReadFile(l.encryptFile, maxKeyFileSize); err != nil {
			l.reject("encrypt_file", "cannot be read: %v", err)
			return
		}
		name, at = "the key in encrypt_file", l.given["encrypt_file"]
	default:
		if encoded = l.options.Getenv(encryptVariable); encoded == "" {
			return
		}
		name, at = "the gossip key", place(encryptVariable, 0)
	}
	key, err := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded))
	switch {
	case err != nil:
		l.errorf(at, "%s is not valid base64; make a key with the keygen command", name)
	case len(key) != 16 && len(key) != 24 && len(key) != 32:
		l.errorf(at, "%s has %d bytes, but must have 16, 24 or 32; make a key with the keygen command", name, len(key))
	default:
		l.config.Gossip.Key = key
	}
}

func (l *loader) resolveTLS() {
	c := l.config
	rpc, https := &c.TLS.InternalRPC, &c.TLS.HTTPS
	l.inheritTLS("internal_rpc", rpc)
	l.inheritTLS("https", https)
	if l.closed {
		l.closeTLS(rpc)
	}
	rpc.VerifyOutgoing = rpc.VerifyOutgoing || rpc.VerifyServerHostname
	https.VerifyServerHostname = false

	if c.AutoEncrypt.TLS && c.Server {
		l.reject("auto_encrypt.tls", "is for clients; a server takes auto_encrypt.allow_tls")
	}
	if c.AutoEncrypt.AllowTLS && !c.Server {
		l.reject("auto_encrypt.allow_tls", "is for servers; a client takes auto_encrypt.tls")
	}
	if c.AutoEncrypt.AllowTLS && c.Server && rpc.CertFile == "" && !l.closed {
		l.reject("auto_encrypt.allow_tls", "needs the server's own cert_file and key_file")
	}
	l.checkTLS("internal_rpc", rpc)
	if c.Ports.HTTPS == 0 {
		return
	}
	l.checkTLS("https", https)
	if https.CertFile == "" && !l.getsCertificate() {
		l.reject("ports.https", "needs cert_file and key_file, or auto_encrypt.tls")
	}
}

// getsCertificate reports whether the agent has a certificate with no cert_file.
func (l *loader) getsCertificate() bool {
	return l.closed || l.config.AutoEncrypt.TLS || l.config.AutoConfig.Enabled
}

// tlsKey returns the key that decides one of a protocol's settings.
func (l *loader) tlsKey(protocol, setting string) string {
	if own := "tls." + protocol + "." + setting; l.isGiven(own) {
		return own
	}
	return "tls.defaults." + setting
}

func (l *loader) inheritTLS(protocol string, p *TLSProtocol) {
	own := func(setting string) bool { return l.isGiven("tls." + protocol + "." + setting) }
	d := l.tlsDefaults
	inherit(&p.CAFile, d.CAFile, own("ca_file"))
	inherit(&p.CAPath, d.CAPath, own("ca_path"))
	inherit(&p.CertFile, d.CertFile, own("cert_file"))
	inherit(&p.KeyFile, d.KeyFile, own("key_file"))
	inherit(&p.MinVersion, d.MinVersion, own("tls_min_version"))
	inherit(&p.CipherSuites, d.CipherSuites, own("tls_cipher_suites"))
	inherit(&p.VerifyIncoming, d.VerifyIncoming, own("verify_incoming"))
	inherit(&p.VerifyOutgoing, d.VerifyOutgoing, own("verify_outgoing"))
	inherit(&p.VerifyServerHostname, d.VerifyServerHostname, own("verify_server_hostname"))
}

func inherit[T any](setting *T, fallback T, hasOwn bool) {
	if !hasOwn {
		*setting = fallback
	}
}

func (l *loader) checkTLS(protocol string, p *TLSProtocol) {
	needs := func(setting, what string) {
		l.errorf(l.given[l.tlsKey(protocol, setting)], "%s needs %s (for %s)", setting, what, protocol)
	}
	switch {
	case p.CertFile != "" && p.KeyFile == "":
		needs("cert_file", "key_file")
	case p.KeyFile != "" && p.CertFile == "":
		needs("key_file", "cert_file")
	}
	hasCA := p.CAFile != "" || p.CAPath != "" || l.closed || (protocol != "https" && l.config.AutoConfig.Enabled)
	switch {
	case p.VerifyIncoming && !hasCA:
		needs("verify_incoming", "ca_file or ca_path")
	case p.VerifyIncoming && p.CertFile == "" && !l.getsCertificate():
		needs("verify_incoming", "cert_file and key_file")
	case protocol == "https" || hasCA:
	case p.VerifyServerHostname:
		needs("verify_server_hostname", "ca_file or ca_path")
	case p.VerifyOutgoing:
		needs("verify_outgoing", "ca_file or ca_path")
	}
}

func asTLSVersion(v value) (uint16, error) {
	return parsed("TLS_AUTO, TLSv1_0, TLSv1_1, TLSv1_2 or TLSv1_3", func(s string) (uint16, bool) {
		version, ok := map[string]uint16{
			"tlsv1_0": tls.VersionTLS10, "tls10": tls.VersionTLS10,
			"tlsv1_1": tls.VersionTLS11, "tls11": tls.VersionTLS11,
			"tlsv1_2": tls.VersionTLS12, "tls12": tls.VersionTLS12, "tls_auto": tls.VersionTLS12, "": tls.VersionTLS12,
			"tlsv1_3": tls.VersionTLS13, "tls13": tls.VersionTLS13,
		}[strings.ToLower(s)]
		return version, ok
	})(v)
}

// asCipherSuites reads Consul's comma-separated names.
func asCipherSuites(v value) ([]uint16, error) {
	items, err := asTexts(v)
	if err != nil {
		return nil, err
	}
	known := append(tls.CipherSuites(), tls.InsecureCipherSuites()...)
	var ids []uint16
	for _, name := range strings.Fields(strings.ReplaceAll(strings.Join(items, ","), ",", " ")) {
		// The ChaCha20 suites once had names without their hash.
		i := slices.IndexFunc(known, func(s *tls.CipherSuite) bool {
			return s.Name == name || strings.HasSuffix(name, "POLY1305") && s.Name == name+"_SHA256"
		})
		if i < 0 {
			return nil, fmt.Errorf("has an unknown suite at position %d; use names such as %s",
				len(ids)+1, tls.CipherSuiteName(tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256))
		}
		ids = append(ids, known[i].ID)
	}
	return ids, nil
}

func (l *loader) resolveACL() {
	c, a := l.config, &l.config.ACL
	if l.aclDatacenter != "" && !l.isGiven("acl.enabled") {
		a.Enabled = true
	}
	if c.AutoConfig.Enabled {
		return
	}
	if !a.Enabled && a.DefaultPolicy == "deny" {
		l.caution("acl.default_policy", "protects nothing until acl.enabled = true")
	}
	if c.Health.ScriptChecks && !a.Enabled && len(c.HTTP.AllowWriteFrom) == 0 {
		l.caution("enable_script_checks", "without ACLs lets anyone who reaches the API run commands; prefer enable_local_script_checks")
	}
}
