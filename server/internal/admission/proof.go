package admission

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"net/netip"
	"strings"
	"time"

	"example.com/muster/internal/attest"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/internal/authmethod"
	"example.com/muster/server/internal/db"
	"example.com/muster/server/state"
)

// No auth method's name has a space, so these two stand apart from them all.
const (
	byJoinToken = "join token"
	byStaticJWT = "static JWT"
)

// The names that one identity may hold.
const maxOwnNames, maxSharedNames = 32, 20_000

// endlessProofMemory is how long the first use of a token with no expiry is remembered.
const endlessProofMemory = 365 * 24 * time.Hour

// identify checks the proof, and that its owner may ask for this name.
func (d *Desk) identify(ctx context.Context, v *db.View, q calls.AttestRequest, s calls.AttestStatement, from netip.Addr) (args state.AdmitArgs, _ error) {
	if strings.HasPrefix(q.Proof, model.JoinTokenPrefix) {
		return byToken(v, q.Proof, s.Node)
	}
	method := d.opts.Static
	if s.AuthMethod != "" {
		if method = d.opts.Method(v, s.AuthMethod); method == nil {
			return args, denied("there is no auth method %.128q; create it, or correct auto_config.auth_method", s.AuthMethod)
		}
		args.Method, args.MethodIndex = method.Name, method.CreateIndex
	} else if args.Method = byStaticJWT; method == nil {
		return args, denied("the intro token is not a join token, and the servers have no auto_config.authorization.static; set auto_config.auth_method on this client")
	}
	id, err := d.opts.Verifiers.Verify(ctx, method, authmethod.Proof{Bearer: q.Proof, Challenge: attest.Challenge(q)})
	if err != nil {
		return args, err
	}
	if s.AuthMethod != "" {
		err = authmethod.Admit(state.ACLBindingRules(v, method.Name), id, s.Node)
	} else {
		err = d.assert(id, s.Node)
	}
	// An AWS session is one machine, but the pods of a service account are one identity.
	most := maxSharedNames
	if method.Type == model.ACLAuthAWS {
		most = maxOwnNames
	}
	if args.Node, args.Subject = s.Node, id.Subject; err == nil && state.OtherNamesOf(v, args.Admission) >= most {
		err = denied("this identity holds %d names, which is the limit; revoke those that it no longer uses, or keep its node_name", most)
	}
	// An AWS proof is good for this request alone. The others work for whoever shows them.
	if err == nil && method.Type != model.ACLAuthAWS && (s.AuthMethod != "" || !d.opts.AllowReuse) {
		args.Proof = &state.UsedProof{ID: id.ProofID, Node: s.Node, Address: from.String(), Key: s.Key, Until: id.Expires}
		if id.Expires.IsZero() {
			args.Proof.Until = time.Now().Add(endlessProofMemory)
		}
		if err = args.Proof.Check(v); err != nil && s.AuthMethod == "" {
			err = rpc.Errorf(rpc.Denied, "%v, or set allow_reuse on the servers", err)
		}
	}
	return args, err
}

func (d *Desk) assert(id authmethod.Identity, node string) error {
	for _, assertion := range d.opts.Assertions {
		if holds, err := authmethod.Assert(assertion, id, AssertionVars(node)); err != nil || !holds {
			return denied("Failed JWT claim assertion %q, for node %q", assertion, node)
		}
	}
	return nil
}

// AssertionVars are the variables of claim_assertions.
func AssertionVars(node string) map[string]string {
	return map[string]string{"node": node, "segment": "", "partition": "default"}
}

func byToken(v *db.View, secret, node string) (args state.AdmitArgs, _ error) {
	id, digest := joinTokenID(secret)
	t := state.JoinTokenByID(v, id)
	if t != nil && subtle.ConstantTimeCompare(t.Digest, digest) != 1 {
		t = nil
	}
	if err := t.Usable(time.Now()); err != nil {
		return args, err
	}
	prefix, wild := strings.CutSuffix(strings.ToLower(t.Node), "*")
	if name := strings.ToLower(node); name != prefix && (!wild || !strings.HasPrefix(name, prefix)) {
		return args, denied("join token %s admits only the name %q, not %q", id, t.Node, node)
	}
	args.Method, args.Subject, args.JoinToken = byJoinToken, id, id
	return args, nil
}

func joinTokenID(secret string) (id string, digest []byte) {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:8]), sum[:]
}
