package admission

import (
	"cmp"
	"context"
	"crypto/rand"
	"strings"
	"time"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/attest"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/state"
)

const (
	defaultTokenTTL = time.Hour
	maxTokenTTL     = 365 * 24 * time.Hour
	maxTokenUses    = 100_000
	maxDescription  = 256
)

func registerOperator(d *dispatch.Dispatcher) {
	read, write := acl.Read(acl.ACL, ""), acl.Write(acl.ACL, "")
	dispatch.Write(d, calls.JoinTokenCreate, dispatch.Always[calls.JoinTokenRequest](write), createToken)
	dispatch.Write(d, calls.JoinTokenDelete, dispatch.Always[string](write), deleteToken)
	dispatch.Write(d, calls.AdmissionRevoke, dispatch.Always[string](write), revoke)
	dispatch.Read(d, calls.JoinTokenList, dispatch.Always[rpc.None](read), func(c *dispatch.Context, _ rpc.None) (list []model.JoinToken, _ uint64, _ error) {
		for t := range state.JoinTokens(c.View) {
			if c.Sees(read) {
				list = append(list, t.JoinToken)
			}
		}
		return list, state.ACLIndex(c.View), nil
	})
	dispatch.Read(d, calls.AdmissionList, dispatch.Always[rpc.None](read), func(c *dispatch.Context, _ rpc.None) (list []model.Admission, _ uint64, _ error) {
		for a := range state.Admissions(c.View) {
			if a.Key != nil && c.Sees(read) {
				list = append(list, a.Admission)
			}
		}
		return list, state.ACLIndex(c.View), nil
	})
}

func createToken(ctx context.Context, c *dispatch.Context, q calls.JoinTokenRequest) (out model.NewJoinToken, _ error) {
	ttl, uses, node := cmp.Or(q.TTL.Std(), defaultTokenTTL), cmp.Or(q.Uses, 1), cmp.Or(q.Node, "*")
	switch {
	case ttl < 0 || ttl > maxTokenTTL:
		return out, rpc.Errorf(rpc.Invalid, "a join token's TTL must be above zero, and at most %s", maxTokenTTL)
	case uses < 0 || uses > maxTokenUses:
		return out, rpc.Errorf(rpc.Invalid, "a join token must have from 1 to %d uses", maxTokenUses)
	case node != "*" && !attest.ValidName(strings.TrimSuffix(node, "*")):
		return out, rpc.Errorf(rpc.Invalid, "a join token's Node must be a node's name, or the start of one followed by *")
	case len(q.Description) > maxDescription:
		return out, rpc.Errorf(rpc.Invalid, "a join token's Description may have at most %d bytes", maxDescription)
	}
	out.Secret = model.JoinTokenPrefix + rand.Text()
	id, digest := joinTokenID(out.Secret)
	out.JoinToken = model.JoinToken{ID: id, Description: q.Description, Node: node, UsesLeft: uses, ExpirationTime: time.Now().Add(ttl).UTC()}
	_, err := state.JoinTokenAdd.Run(ctx, c.Log, state.StoredJoinToken{JoinToken: out.JoinToken, Digest: digest})
	return out, err
}

func deleteToken(ctx context.Context, c *dispatch.Context, id string) (bool, error) {
	// Reporting success would leave the caller believing that a live token is gone. The ID may be a secret, and is not repeated.
	if id = strings.ToLower(id); state.JoinTokenByID(c.View, id) == nil {
		return false, rpc.Errorf(rpc.NotFound, "no join token has that ID; 'agent join-token list' shows the IDs")
	}
	return state.JoinTokenDelete.Run(ctx, c.Log, id)
}

func revoke(ctx context.Context, c *dispatch.Context, node string) (bool, error) {
	if a := state.AdmissionOf(c.View, node); a == nil || a.Key == nil {
		return false, rpc.Errorf(rpc.NotFound, "no node is admitted as %.128q; 'agent admission list' shows those that are", node)
	}
	return state.AdmissionRevoke.Run(ctx, c.Log, node)
}
