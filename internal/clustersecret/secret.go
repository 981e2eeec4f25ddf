// Package clustersecret derives all that the servers of a closed cluster need from one secret.
// Released servers must agree with later ones, so no derivation here may ever change.
package clustersecret

import (
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"example.com/muster/internal/pki"
)

const (
	// Prefix marks the secrets that New makes. Any other long random text will do, such as a secret store's own.
	Prefix = "muster-secret-"
	// MinLength and minVariety turn away what a person made up: the pin lets anyone test guesses.
	MinLength  = 32
	minVariety = 12
	maxSecrets = 4
)

// Secret is one cluster secret. It prints as "hidden".
type Secret struct{ key []byte }

func (Secret) String() string { return "hidden" }

// GoString keeps it out of %#v too.
func (Secret) GoString() string { return "hidden" }

// New returns the text of a fresh secret, of 260 bits.
func New() string { return Prefix + rand.Text() + rand.Text() }

// Split finds the secrets in a file or a variable. Space or commas part them, and a line that starts with # is a comment.
func Split(text string) (words []string) {
	for line := range strings.Lines(text) {
		if !strings.HasPrefix(strings.TrimSpace(line), "#") {
			words = append(words, strings.FieldsFunc(line, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`,"'`, r) })...)
		}
	}
	return words
}

// Set is the secrets that a server accepts. The first is in use; the others are there during a rotation.
type Set []Secret

// Parse reads the words that Split found. Its errors never quote them.
func Parse(words []string) (Set, error) {
	switch {
	case len(words) == 0:
		return nil, errors.New("is empty; make a secret with 'agent secret create'")
	case len(words) > maxSecrets:
		return nil, fmt.Errorf("has %d words, and may hold at most %d secrets; make one with 'agent secret create'", len(words), maxSecrets)
	}
	set := make(Set, len(words))
	for i, word := range words {
		random, ours := strings.CutPrefix(word, Prefix)
		variety := map[rune]bool{}
		for _, r := range random {
			variety[r] = true
		}
		switch {
		case strings.HasPrefix(word, "sha256:"):
			return nil, errors.New("holds a pin, which is public and is for the clients; give the servers the secret that it was made from")
		case ours && len(word) != len(New()):
			return nil, fmt.Errorf("has a secret of %d characters, where 'agent secret create' makes %d; copy it again, whole", len(word), len(New()))
		case len(random) < MinLength || len(variety) < minVariety:
			return nil, fmt.Errorf("has a secret that could be guessed; it needs at least %d random characters, as from 'agent secret create'", MinLength)
		}
		var err error
		if set[i].key, err = hkdf.Extract(sha256.New, []byte(word), []byte("muster cluster secret")); err != nil {
			return nil, err
		}
	}
	return set, nil
}

func (s Secret) derive(purpose string) []byte {
	key, _ := hkdf.Expand(sha256.New, s.key, purpose, sha256.Size) // fails only for a length over 8,160
	return key
}

// GossipKey is a new cluster's first gossip key.
func (s Secret) GossipKey() []byte { return s.derive("gossip key") }

// CA is the authority that vouches for the servers.
func (s Secret) CA() (pki.Pair, *x509.Certificate, error) {
	// One scalar in 2³² is too large for the curve.
	ca, err := pki.Pair{}, error(nil)
	for try := range 4 {
		if ca, err = pki.DeriveCA("Muster cluster CA", s.derive("ca key "+strconv.Itoa(try))); err == nil {
			break
		}
	}
	if err != nil {
		return ca, nil, err
	}
	certs, err := pki.ParseCertificates(ca.Cert)
	if err != nil {
		return ca, nil, err
	}
	return ca, certs[0], nil
}
