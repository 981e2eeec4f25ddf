// Package attest is the part of attested joining that clients and servers share: a statement signed by
// the client's key, and a grant that only that client can read.
package attest

import (
	"bytes"
	"crypto"
	"crypto/ecdh"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hpke"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"slices"
	"strings"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/codec"
	"example.com/muster/internal/rpc"
)

const (
	// purpose keeps these signatures apart from the same key's in TLS.
	purpose      = "muster attested join 1\x00"
	maxStatement = 32 << 10
	maxNodeName  = 128
)

func digest(statement []byte) []byte {
	sum := sha256.Sum256(append([]byte(purpose), statement...))
	return sum[:]
}

// Challenge is what a proof must carry to be good for this request and no other. It covers the nonce and both keys.
func Challenge(q calls.AttestRequest) string { return hex.EncodeToString(digest(q.Statement)) }

func kem() hpke.KEM { return hpke.DHKEM(ecdh.X25519()) }

// Opener reads the reply to one request.
type Opener func(sealed []byte) (calls.AttestGrant, error)

// Sign completes s with the keys, and makes the request, which still lacks its proof.
func Sign(s calls.AttestStatement, key crypto.Signer) (q calls.AttestRequest, _ Opener, err error) {
	reply, err := kem().GenerateKey()
	if err != nil {
		return q, nil, err
	}
	s.ReplyKey = reply.PublicKey().Bytes()
	if s.Key, err = x509.MarshalPKIXPublicKey(key.Public()); err != nil {
		return q, nil, err
	}
	if q.Statement, err = codec.Encode(&s); err != nil {
		return q, nil, err
	}
	sum := digest(q.Statement)
	q.Signature, err = key.Sign(rand.Reader, sum, crypto.SHA256)
	return q, func(sealed []byte) (g calls.AttestGrant, _ error) {
		plain, err := hpke.Open(reply, hpke.HKDFSHA256(), hpke.AES256GCM(), sum, sealed)
		if err != nil {
			return g, err
		}
		return g, codec.Decode(plain, &g)
	}, err
}

// Verify returns the statement of a request, if the key that it names has signed it.
func Verify(q calls.AttestRequest) (s calls.AttestStatement, err error) {
	if len(q.Statement) > maxStatement || codec.Decode(q.Statement, &s) != nil || len(s.NodeID)+len(s.Advertised) > maxNodeName {
		return s, errors.New("the statement is malformed")
	}
	key, _ := x509.ParsePKIXPublicKey(s.Key)
	public, ok := key.(*ecdsa.PublicKey)
	if !ok || public.Curve != elliptic.P256() || !ecdsa.VerifyASN1(public, digest(q.Statement), q.Signature) {
		return s, errors.New("the statement is not signed by the P-256 key that it names")
	}
	_, err = kem().NewPublicKey(s.ReplyKey)
	return s, err
}

// Seal encrypts a grant for the maker of a verified statement, so that whoever replays a request gains nothing.
func Seal(q calls.AttestRequest, s calls.AttestStatement, g calls.AttestGrant) ([]byte, error) {
	key, err := kem().NewPublicKey(s.ReplyKey)
	if err != nil {
		return nil, err
	}
	plain, err := codec.Encode(&g)
	if err != nil {
		return nil, err
	}
	return hpke.Seal(key, hpke.HKDFSHA256(), hpke.AES256GCM(), digest(q.Statement), plain)
}

// KeysDigest identifies a keyring by its primary key, which is first, and by the others in any order.
func KeysDigest(keys [][]byte) rpc.Digest {
	if len(keys) > 1 {
		keys = slices.Clone(keys)
		slices.SortFunc(keys[1:], bytes.Compare)
	}
	return rpc.DigestOf(bytes.Join(keys, []byte(purpose)))
}

// ValidName reports whether a node may be admitted under this name. One that only looks like another's may not.
func ValidName(node string) bool {
	return node != "" && len(node) <= maxNodeName && strings.Trim(node, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.") == ""
}
