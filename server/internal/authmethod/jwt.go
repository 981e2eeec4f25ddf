package authmethod

import (
	"cmp"
	"context"
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	josejson "github.com/go-jose/go-jose/v4/json"
	"github.com/go-jose/go-jose/v4/jwt"

	"example.com/muster/internal/model"
)

const (
	defaultLeeway = 150 * time.Second
	defaultSkew   = time.Minute
)

// publicKeyAlgorithms leaves out "none", and HMAC, whose key would be the public one.
func publicKeyAlgorithms() []jose.SignatureAlgorithm {
	return []jose.SignatureAlgorithm{
		jose.RS256, jose.RS384, jose.RS512, jose.ES256, jose.ES384, jose.ES512, jose.PS256, jose.PS384, jose.PS512, jose.EdDSA,
	}
}

type jwtVerifier struct {
	config     model.ACLJWTConfig
	algorithms []jose.SignatureAlgorithm
	// Either static or remote is set.
	static []jose.JSONWebKey
	remote *remoteKeys
}

func newJWT(text model.ACLAuthConfig) (*jwtVerifier, error) {
	c, err := text.JWT()
	if err != nil {
		return nil, err
	}
	v := &jwtVerifier{config: c}
	for _, name := range c.JWTSupportedAlgs {
		if !slices.Contains(publicKeyAlgorithms(), jose.SignatureAlgorithm(name)) {
			return nil, fmt.Errorf("JWTSupportedAlgs holds %.20q; choose from %v", name, publicKeyAlgorithms())
		}
		v.algorithms = append(v.algorithms, jose.SignatureAlgorithm(name))
	}
	if v.algorithms == nil {
		v.algorithms = publicKeyAlgorithms()
	}
	switch static, jwks, discovery := len(c.JWTValidationPubKeys) > 0, c.JWKSURL != "", c.OIDCDiscoveryURL != ""; {
	case (c.JWKSCACert != "" && !jwks) || (c.OIDCDiscoveryCACert != "" && !discovery):
		err = errors.New("JWKSCACert needs JWKSURL, and OIDCDiscoveryCACert needs OIDCDiscoveryURL")
	case static && !jwks && !discovery:
		v.static, err = parseKeys(c.JWTValidationPubKeys)
	case !static && jwks != discovery:
		v.remote = &remoteKeys{url: c.JWKSURL + c.OIDCDiscoveryURL, discovery: discovery}
		if _, err = parseURL(v.remote.setting(), v.remote.url, "https", "http"); err == nil {
			v.remote.client, err = newClient(strings.TrimSuffix(v.remote.setting(), "URL")+"CACert", c.JWKSCACert+c.OIDCDiscoveryCACert)
		}
	default:
		err = errors.New("exactly one of JWTValidationPubKeys, JWKSURL and OIDCDiscoveryURL must be set")
	}
	return v, cmp.Or(err, checkMappings("ClaimMappings", c.ClaimMappings), checkMappings("ListClaimMappings", c.ListClaimMappings))
}

func parseKeys(texts []string) (keys []jose.JSONWebKey, _ error) {
	if len(texts) > maxKeys {
		return nil, fmt.Errorf("JWTValidationPubKeys may hold %d keys", maxKeys)
	}
	for i, text := range texts {
		key := jose.JSONWebKey{Key: parsePublicKey(text)}
		if !key.IsPublic() || !key.Valid() {
			return nil, fmt.Errorf("item %d of JWTValidationPubKeys is not an RSA, ECDSA or Ed25519 public key or certificate in PEM", i+1)
		}
		keys = append(keys, key)
	}
	return keys, nil
}

// parsePublicKey returns nil if text holds none.
func parsePublicKey(text string) crypto.PublicKey {
	block, _ := pem.Decode([]byte(strings.TrimLeft(text, "\ufeff \t")))
	if block == nil {
		return nil
	}
	if key, err := x509.ParsePKIXPublicKey(block.Bytes); err == nil {
		return key
	}
	if key, err := x509.ParsePKCS1PublicKey(block.Bytes); err == nil {
		return key
	}
	if cert, err := x509.ParseCertificate(block.Bytes); err == nil {
		return cert.PublicKey
	}
	return nil
}

func (v *jwtVerifier) attributes() (names []string) {
	for _, name := range v.config.ClaimMappings {
		names = append(names, "value."+name)
	}
	slices.Sort(names)
	return names
}

func (v *jwtVerifier) verify(ctx context.Context, p Proof) (Identity, error) {
	token, err := jose.ParseSignedCompact(p.Bearer, v.algorithms)
	if wrong, ok := errors.AsType[*jose.ErrUnexpectedSignatureAlgorithm](err); ok {
		return Identity{}, refused("error verifying token: its algorithm is %.20q, and the method takes %v", wrong.Got, v.algorithms)
	}
	if err != nil {
		return Identity{}, refused("error verifying token: it is not a signed JWT")
	}
	payload, discovered, err := v.open(ctx, token)
	if err != nil {
		return Identity{}, err
	}
	// This decoder, unlike the standard one, tells "exp" from "EXP" and refuses a claim that is given twice.
	var claims jwt.Claims
	if josejson.Unmarshal(payload, &claims) != nil {
		return Identity{}, refused("error validating claims: they are not a JSON object with well-formed iss, sub, aud and times")
	}
	id := Identity{ProofID: proofID(payload)}
	if claims.Subject != "" {
		id.Subject = fmt.Sprintf("jwt:%q:%q", claims.Issuer, claims.Subject)
	}
	id.Expires, err = v.checkTimes(claims, time.Now())
	if err = cmp.Or(err, v.checkParties(claims, discovered)); err == nil {
		err = mapClaims(payload, v.config, &id)
	}
	if err != nil {
		return Identity{}, refused("error validating claims: %v", err)
	}
	return id, nil
}

// open returns the payload of a token that a known key signed, and the issuer if discovery named one.
func (v *jwtVerifier) open(ctx context.Context, token *jose.JSONWebSignature) (payload []byte, issuer string, err error) {
	header := token.Signatures[0].Protected
	for _, missing := range []bool{false, true} {
		set := keySet{keys: v.static}
		if v.remote != nil {
			if set, err = v.remote.current(ctx, missing); err != nil {
				return nil, "", undecided("the method's "+v.remote.setting(), err)
			}
		}
		for _, key := range set.keys {
			if differ(key.KeyID, header.KeyID) || differ(key.Algorithm, header.Algorithm) {
				continue
			}
			if payload, err := token.Verify(key.Key); err == nil {
				return payload, set.issuer, nil
			}
		}
		if v.remote == nil {
			break
		}
	}
	return nil, "", refused("error verifying token: no known key successfully validated the token signature")
}

func differ(a, b string) bool { return a != "" && b != "" && a != b }

// checkTimes returns when the token stops being accepted. The two leeways only stand in for absent claims.
func (v *jwtVerifier) checkTimes(c jwt.Claims, now time.Time) (time.Time, error) {
	leeway := func(set model.Duration, usual time.Duration) time.Duration { return max(cmp.Or(set.Std(), usual), 0) }
	skew, from, until := leeway(v.config.ClockSkewLeeway, defaultSkew), c.NotBefore.Time(), c.Expiry.Time()
	if issued := c.IssuedAt.Time(); issued.After(from) {
		from = issued
	}
	switch {
	case from.IsZero() && until.IsZero():
		return time.Time{}, errors.New("the token has none of iat, nbf and exp")
	case until.IsZero():
		until = from.Add(leeway(v.config.ExpirationLeeway, defaultLeeway))
	case from.IsZero():
		from = until.Add(-leeway(v.config.NotBeforeLeeway, defaultLeeway))
	}
	switch {
	case now.Add(skew).Before(from):
		return time.Time{}, fmt.Errorf("the token is not valid before %s; check the clocks", from.UTC().Format(time.RFC3339))
	case !now.Add(-skew).Before(until):
		return time.Time{}, fmt.Errorf("the token expired at %s", until.UTC().Format(time.RFC3339))
	}
	return until.Add(skew), nil
}

func (v *jwtVerifier) checkParties(c jwt.Claims, discovered string) error {
	bound := v.config.BoundAudiences
	switch {
	case (v.config.BoundIssuer != "" && c.Issuer != v.config.BoundIssuer) || (discovered != "" && c.Issuer != discovered):
		return fmt.Errorf("the issuer %.200q is not the method's", c.Issuer)
	case len(bound) == 0 && len(c.Audience) > 0:
		return errors.New("the token has an audience, and the method has no BoundAudiences")
	case len(bound) > 0 && !slices.ContainsFunc(bound, c.Audience.Contains):
		return fmt.Errorf("the audience %.200q is not among the method's BoundAudiences", strings.Join(c.Audience, ","))
	}
	return nil
}
