// Package authmethod turns a proof into an identity, and an identity into what binding rules give it.
// Its errors may be shown to the stranger who sent the proof, so they hold no secret and no address.
package authmethod

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

const (
	// MaxBearer bounds a proof, in bytes.
	MaxBearer = 32 << 10

	maxConfig      = 256 << 10
	maxMethodName  = 128
	maxDescription = 4096
	maxTokenTTL    = 10 * 365 * 24 * time.Hour
	keptVerifiers  = 256
)

// Proof is what a caller presents.
type Proof struct {
	Bearer string
	// Challenge is what an AWS proof must have signed. The other types cannot carry one.
	Challenge string
}

// Identity is who a proof shows its sender to be.
type Identity struct {
	// Subject tells the identities of one method apart. It is empty for a JWT that has no sub.
	Subject string
	// Expires is when the proof stops being accepted, or zero if that is not known.
	Expires time.Time
	// ProofID is the same for every encoding of one proof.
	ProofID string
	// Values and Lists hold the attributes by their full names, such as "value.team" and "list.groups".
	Values map[string]string
	Lists  map[string][]string

	// kind is the method's type.
	kind string
}

// verifier checks the proofs of one method.
type verifier interface {
	verify(ctx context.Context, p Proof) (Identity, error)
	// attributes names the Values that an identity can have.
	attributes() []string
}

// build makes a verifier without touching the network.
func build(m *model.ACLAuthMethod) (verifier, error) {
	switch m.Type {
	case model.ACLAuthJWT:
		return newJWT(m.Config)
	case model.ACLAuthKubernetes:
		return newKubernetes(m.Config, m.ReviewerTokenFile)
	case model.ACLAuthAWS:
		return newAWS(m.Config)
	}
	return nil, errors.New("its Type should be one of: [aws-iam jwt kubernetes]")
}

func invalidMethod(err error) error { return rpc.Errorf(rpc.Invalid, "Invalid Auth Method: %v", err) }

// Validate checks a method without touching the network.
func Validate(m *model.ACLAuthMethod) error {
	var err error
	switch ttl := m.MaxTokenTTL.Std(); {
	case m.Name == "":
		err = errors.New("no Name is set")
	case !acl.ValidName(m.Name, maxMethodName):
		err = fmt.Errorf("invalid Name. Use 1 to %d letters, digits, '-' and '_'", maxMethodName)
	case len(m.Description) > maxDescription || len(m.DisplayName) > acl.MaxName:
		err = fmt.Errorf("the Description may have %d bytes, and the DisplayName %d", maxDescription, acl.MaxName)
	case len(m.Config) > maxConfig:
		err = fmt.Errorf("the Config has %d bytes and the limit is %d", len(m.Config), maxConfig)
	case ttl != 0 && (ttl < time.Second || ttl > maxTokenTTL):
		err = fmt.Errorf(`MaxTokenTTL %s must be from 1s to 10 years, such as "1h", or 0 for tokens that never expire`, ttl)
	case m.TokenLocality != "" && m.TokenLocality != "local" && m.TokenLocality != "global":
		err = errors.New("TokenLocality should be local or global")
	default:
		_, err = build(m)
	}
	if err != nil {
		return invalidMethod(err)
	}
	return nil
}

// Verifiers keeps each method's keys and connections between proofs. It is safe for concurrent use.
type Verifiers struct {
	kept *lru.Cache[verifierKey, verifier]
}

type verifierKey struct {
	kind, tokenFile string
	config          model.ACLAuthConfig
}

// NewVerifiers returns an empty Verifiers.
func NewVerifiers() *Verifiers {
	kept, _ := lru.New[verifierKey, verifier](keptVerifiers) // fails only for a size below 1
	return &Verifiers{kept}
}

func keyOf(m *model.ACLAuthMethod) verifierKey {
	return verifierKey{m.Type, m.ReviewerTokenFile, m.Config}
}

// Check validates a method, and fetches its keys afresh if they are remote.
func (vs *Verifiers) Check(ctx context.Context, m *model.ACLAuthMethod) error {
	if err := Validate(m); err != nil {
		return err
	}
	v, err := build(m)
	if j, ok := v.(*jwtVerifier); ok && err == nil && j.remote != nil {
		if _, err = j.remote.current(ctx, false); err != nil {
			err = fmt.Errorf("error checking %s: %w", j.remote.setting(), err)
		}
	}
	if err != nil {
		return invalidMethod(err)
	}
	vs.kept.Add(keyOf(m), v)
	return nil
}

// Verify fails with rpc.Denied for a bad proof, and with rpc.Internal if the identity service gave no verdict.
func (vs *Verifiers) Verify(ctx context.Context, m *model.ACLAuthMethod, p Proof) (Identity, error) {
	if len(p.Bearer) > MaxBearer {
		return Identity{}, rpc.Errorf(rpc.TooLarge, "the bearer token has %d bytes and the limit is %d", len(p.Bearer), MaxBearer)
	}
	if p.Bearer = strings.TrimSpace(p.Bearer); p.Bearer == "" {
		return Identity{}, refused("the bearer token is empty")
	}
	v, ok := vs.kept.Get(keyOf(m))
	if !ok {
		var err error
		if v, err = build(m); err != nil {
			return Identity{}, invalidMethod(err)
		}
		if raced, ok, _ := vs.kept.PeekOrAdd(keyOf(m), v); ok {
			v = raced
		}
	}
	id, err := v.verify(ctx, p)
	if err != nil {
		return Identity{}, err
	}
	id.kind = m.Type
	return id, nil
}

func refused(format string, args ...any) error {
	return rpc.Errorf(rpc.Denied, "Permission denied: "+format, args...)
}

func undecided(service string, err error) error {
	return rpc.Errorf(rpc.Internal, "the proof could not be checked with %s: %v", service, err)
}

func proofID(signed []byte) string {
	sum := sha256.Sum256(signed)
	return hex.EncodeToString(sum[:])
}
