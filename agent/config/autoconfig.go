package config

import (
	"cmp"
	"errors"
	"net/netip"
	"regexp"
	"strings"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/internal/model"
	"example.com/muster/internal/pki"
	"example.com/muster/server"
)

const introTokenVariable = "CONSUL_INTRO_TOKEN"

// AutoConfig lets a client join a closed cluster by its identity, and a server admit it.
type AutoConfig struct {
	Enabled    bool   `key:"enabled"`
	AuthMethod string `key:"auth_method"`
	// CAPins hold "sha256:" and the digest of a CA's public key, in lower case.
	CAPins []string `key:"ca_pin"`
	// IntroToken outranks IntroTokenFile, which is read at each use.
	IntroToken     string        `key:"intro_token,secret"`
	IntroTokenFile string        `key:"intro_token_file"`
	DNSSANs        []string      `key:"dns_sans"`
	IPSANs         []netip.Addr  `key:"ip_sans"`
	Authorization  Authorization `key:"authorization."`
}

// Authorization is a server's side of AutoConfig.
type Authorization struct {
	Enabled bool `key:"enabled"`
	// ShareDNSToken gives clients acl.tokens.dns or, without that, the cluster secret's DNS token.
	ShareDNSToken bool `key:"share_dns_token"`
	// Static is a jwt method for the clients that name none. Its Type is empty if there is none.
	Static          model.ACLAuthMethod `key:"static"`
	ClaimAssertions []string            `key:"static.claim_assertions"`
	AllowReuse      bool                `key:"static.allow_reuse"`
}

// autoConfigInput is what resolveAutoConfig works from.
type autoConfigInput struct {
	servers []*retryjoin.Source
	jwt     model.ACLJWTConfig
}

func (l *loader) autoConfigKeys() map[string]reader {
	const static = "auto_config.authorization.static."
	a, jwt := &l.config.AutoConfig, &l.autoConfig.jwt
	// A leeway below zero turns it off.
	leeway := func(to *model.Duration) reader {
		return set(to, parsed(`a duration such as "30s"`, parseSignedDuration))
	}
	return map[string]reader{
		"auto_config.enabled":          boolean(&a.Enabled),
		"auto_config.auth_method":      text(&a.AuthMethod),
		"auto_config.ca_pin":           list(&a.CAPins, parsed(`"sha256:" and 64 hex digits, as 'agent secret pin' prints`, pki.ParsePin)),
		"auto_config.intro_token":      text(&a.IntroToken),
		"auto_config.intro_token_file": set(&a.IntroTokenFile, asTokenPath),
		"auto_config.server_addresses": l.sources(&l.autoConfig.servers),
		"auto_config.dns_sans":         texts(&a.DNSSANs),
		"auto_config.ip_sans":          list(&a.IPSANs, parsed("an IP address", parseIP)),

		"auto_config.authorization.enabled":         boolean(&a.Authorization.Enabled),
		"auto_config.authorization.share_dns_token": boolean(&a.Authorization.ShareDNSToken),

		static + "allow_reuse":             boolean(&a.Authorization.AllowReuse),
		static + "claim_assertions":        list(&a.Authorization.ClaimAssertions, asAssertion),
		static + "jwt_validation_pub_keys": texts(&jwt.JWTValidationPubKeys),
		static + "jwt_supported_algs":      texts(&jwt.JWTSupportedAlgs),
		static + "jwks_url":                text(&jwt.JWKSURL),
		static + "jwks_ca_cert":            text(&jwt.JWKSCACert),
		static + "oidc_discovery_url":      text(&jwt.OIDCDiscoveryURL),
		static + "oidc_discovery_ca_cert":  text(&jwt.OIDCDiscoveryCACert),
		static + "bound_issuer":            text(&jwt.BoundIssuer),
		static + "bound_audiences":         texts(&jwt.BoundAudiences),
		static + "claim_mappings":          mapping(&jwt.ClaimMappings, asText),
		static + "list_claim_mappings":     mapping(&jwt.ListClaimMappings, asText),
		static + "expiration_leeway":       leeway(&jwt.ExpirationLeeway),
		static + "not_before_leeway":       leeway(&jwt.NotBeforeLeeway),
		static + "clock_skew_leeway":       leeway(&jwt.ClockSkewLeeway),
	}
}

// asTokenPath catches a token in the place of its file's name, which `agent info` would show.
func asTokenPath(v value) (string, error) {
	if text := strings.TrimSpace(v.text); (strings.HasPrefix(text, "eyJ") && strings.Count(text, ".") == 2) || joinTokenShape.MatchString(text) {
		return "", errors.New("holds a token, and must name a file; intro_token takes the token itself")
	}
	return asPath(v)
}

var joinTokenShape = regexp.MustCompile("^" + model.JoinTokenPrefix + "[A-Z2-7]{20,}$")

func asAssertion(v value) (string, error) {
	text, err := asText(v)
	if err == nil {
		err = invalid(server.CheckAssertion(text))
	}
	return text, err
}

// resolveAutoConfig comes before resolveTLS, whose demands it lifts.
func (l *loader) resolveAutoConfig() {
	c, a := l.config, &l.config.AutoConfig
	l.resolveAuthorization()
	if !a.Enabled {
		for _, key := range []string{"auto_config.auth_method", "auto_config.ca_pin"} {
			if l.isGiven(key) && !l.isGiven("auto_config.enabled") {
				l.caution(key, "does nothing until auto_config.enabled = true")
			}
		}
		return
	}
	a.IntroToken = strings.TrimSpace(cmp.Or(l.options.Getenv(introTokenVariable), a.IntroToken))
	for _, source := range l.autoConfig.servers {
		c.JoinLAN.Retry = append(c.JoinLAN.Retry, source.WithPort(c.Ports.Server))
	}
	hasCA := cmp.Or(l.tlsDefaults.CAFile, l.tlsDefaults.CAPath, c.TLS.InternalRPC.CAFile, c.TLS.InternalRPC.CAPath) != ""
	switch {
	case c.Server:
		l.reject("auto_config.enabled", "is for clients; a server takes cluster_secret_file, or auto_config.authorization")
	case c.AutoEncrypt.TLS:
		l.reject("auto_config.enabled", "cannot be combined with auto_encrypt.tls; remove that, since auto_config brings the certificate too")
	case !hasCA && len(a.CAPins) == 0:
		l.reject("auto_config.enabled", "needs auto_config.ca_pin or a ca_file, to tell the servers from impostors; 'agent secret pin' prints the pin")
	case l.offline:
	case a.AuthMethod == "" && a.IntroToken == "" && a.IntroTokenFile == "":
		l.caution("auto_config.enabled", "has no proof to show, so only an earlier admission can let this agent in; set auth_method, intro_token_file or "+introTokenVariable)
	case strings.Trim(c.Node.Name, nameCharacters+".") != "":
		l.reject("node_name", "must have only letters, digits, dots, hyphens and underscores, for auto_config")
	}
}

func (l *loader) resolveAuthorization() {
	const enabled = "auto_config.authorization.enabled"
	c, a, jwt := l.config, &l.config.AutoConfig.Authorization, l.autoConfig.jwt
	switch {
	case !a.Enabled:
		return
	case !c.Server:
		l.reject(enabled, "is for servers; a client takes auto_config.enabled")
	case !l.closed && cmp.Or(l.tlsDefaults.CertFile, c.TLS.InternalRPC.CertFile) == "":
		l.reject(enabled, "needs the server's own cert_file and key_file, or cluster_secret_file")
	}
	if a.Static.Config = model.NewACLAuthConfig(jwt); a.Static.Config == model.NewACLAuthConfig(model.ACLJWTConfig{}) && len(a.ClaimAssertions) == 0 {
		a.Static.Config = ""
		return
	}
	a.Static.Name, a.Static.Type = "static", model.ACLAuthJWT
	if err := server.CheckAuthMethod(model.ACLMethodDefinition{Method: a.Static}); err != nil {
		l.errorf(l.given[enabled], "auto_config.authorization.static is invalid: %v", err)
	} else if len(a.ClaimAssertions) == 0 {
		l.caution(enabled, `has no claim_assertions, so any good token may take any free name; add one such as value.node_name == "${node}"`)
	}
}
