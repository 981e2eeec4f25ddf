package autoconfig

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"example.com/muster/internal/awsproof"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/model"
	"example.com/muster/internal/textenc"
)

const (
	serviceAccountFile = "/var/run/secrets/kubernetes.io/serviceaccount/token"
	maxTokenFile       = 32 << 10
)

// Proofs are the settings that say how this machine proves who it is.
type Proofs struct {
	AuthMethod string
	// Token outranks TokenFile.
	Token, TokenFile string
}

// make returns a proof of the kind that the auth method takes, and words for it that hold no secret.
func (p Proofs) make(ctx context.Context, wanted calls.AttestChallenge, challenge string) (proof, shown string, err error) {
	switch wanted.MethodType {
	case model.ACLAuthAWS:
		proof, err = awsproof.Sign(ctx, awsproof.Options{Challenge: challenge, ServerID: wanted.ServerID, IncludeEntity: wanted.EntityDetails})
		if err != nil {
			return "", "", fault.New(fault.ProofUnavailable, "auth method %q takes an AWS identity, and this machine has none: %v", p.AuthMethod, err).
				Fix("give the instance or the task an IAM role; it needs no permission")
		}
		return proof, fmt.Sprintf("this machine's AWS identity, for auth method %q", p.AuthMethod), nil
	case model.ACLAuthKubernetes:
		p.TokenFile = cmp.Or(p.TokenFile, serviceAccountFile)
	case "":
		if p.AuthMethod != "" {
			return "", "", fault.New(fault.AttestRefused, "the servers have no auth method %q", p.AuthMethod).
				Fix("correct auto_config.auth_method, or create it: 'agent acl auth-method list' shows those that exist")
		}
	}
	proof, from, err := p.token()
	switch {
	case strings.HasPrefix(proof, model.JoinTokenPrefix):
		shown = "the join token in " + from
	case p.AuthMethod == "":
		shown = "the JWT in " + from
	default:
		shown = fmt.Sprintf("the %s token in %s, for auth method %q", wanted.MethodType, from, p.AuthMethod)
	}
	return proof, shown, err
}

// token reads the file afresh, since its owner replaces it before it expires.
func (p Proofs) token() (token, from string, err error) {
	const remedy = "put a token there; 'agent join-token create' makes one. The file is read again at each try"
	switch {
	case p.Token != "":
		return p.Token, "intro_token", nil
	case p.TokenFile == "":
		return "", "", fault.New(fault.ProofUnavailable, "the servers want a proof, and this client has none").
			Fix("set auto_config.intro_token_file, or auto_config.auth_method with an AWS or Kubernetes identity")
	}
	text, err := textenc.ReadFile(p.TokenFile, maxTokenFile)
	if err != nil {
		return "", "", fault.New(fault.ProofUnavailable, "the token cannot be read: %v", err).Fix(remedy)
	}
	words := strings.Fields(text)
	if len(words) != 1 {
		return "", "", fault.New(fault.ProofUnavailable, "%s has %d words, and must hold one token and nothing else", p.TokenFile, len(words)).Fix(remedy)
	}
	return strings.Trim(words[0], `"'`), p.TokenFile, nil
}
