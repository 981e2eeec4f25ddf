// Package jwtmock stands in for an issuer of JWTs in tests.
package jwtmock

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"maps"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
)

// Claims are a token's payload.
type Claims = map[string]any

// Key signs with ES256.
type Key struct {
	t   testing.TB
	key jose.JSONWebKey
}

// NewKey returns a random key.
func NewKey(t testing.TB) Key {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	return Key{t, jose.JSONWebKey{Key: private, KeyID: rand.Text()}}
}

// PEM returns the public key, for JWTValidationPubKeys.
func (k Key) PEM() string {
	der, err := x509.MarshalPKIXPublicKey(k.key.Public().Key)
	check(k.t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}))
}

// JWK returns the public key, as an item of a key set.
func (k Key) JWK() string {
	text, err := k.key.Public().MarshalJSON()
	check(k.t, err)
	return string(text)
}

// Sign returns a token that lasts an hour from now, unless the claims say otherwise. A nil claim is left out.
func (k Key) Sign(claims Claims) string {
	all := Claims{"iat": time.Now().Unix(), "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(all, claims)
	maps.DeleteFunc(all, func(_ string, v any) bool { return v == nil })
	payload, err := json.Marshal(all)
	check(k.t, err)
	return k.SignText(string(payload))
}

// SignText signs any payload.
func (k Key) SignText(payload string) string {
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: k.key}, nil)
	check(k.t, err)
	signed, err := signer.Sign([]byte(payload))
	check(k.t, err)
	token, err := signed.CompactSerialize()
	check(k.t, err)
	return token
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
