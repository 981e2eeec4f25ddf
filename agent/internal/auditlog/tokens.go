package auditlog

import (
	"cmp"
	"context"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

const (
	// With no server in reach, a read must still be quick: probes and `agent info` are reads.
	readPatience  = 250 * time.Millisecond
	writePatience = 3 * time.Second

	keptTokens = 4096
	// A description is used for descriptionLife, and one that could not be had is asked for again after descriptionRetry.
	descriptionLife  = time.Minute
	descriptionRetry = 5 * time.Second
)

// Why an event names no token.
const (
	unknownToken = "unknown token"
	unchecked    = "not checked"
)

type auth struct {
	AccessorID  string    `json:"accessor_id,omitempty"`
	Description string    `json:"description,omitempty"`
	CreateTime  time.Time `json:"create_time,omitzero"`
	Error       string    `json:"error,omitempty"`
}

type described struct {
	auth
	until time.Time
}

// tokenBook keeps descriptions by accessor, and so holds no secret.
type tokenBook struct {
	rpc   rpc.Caller
	known *lru.Cache[string, described]
}

func newTokenBook(c rpc.Caller) *tokenBook {
	known, _ := lru.New[string, described](keptTokens) // fails only for a size below 1
	return &tokenBook{c, known}
}

func (b *tokenBook) identify(ctx context.Context, c Caller) auth {
	if c.ACL == nil {
		return auth{Error: unchecked}
	}
	authz, err := c.ACL.Resolve(ctx, c.Token)
	switch {
	case err != nil && strings.Contains(err.Error(), acl.ErrNotFound.Error()):
		return auth{Error: unknownToken}
	case err != nil || authz.Identity().AccessorID == "":
		return auth{Error: unchecked}
	}
	accessor := authz.Identity().AccessorID
	d, _ := b.known.Get(accessor)
	if time.Now().Before(d.until) {
		return d.auth
	}
	// The recovery token is the agent's own, and no server can describe it.
	d.AccessorID, d.until = accessor, time.Now().Add(descriptionRetry)
	if !strings.HasPrefix(accessor, "agent-recovery:") {
		t, _, err := calls.ACLTokenSelf.Call(ctx, b.rpc, rpc.Options{Token: cmp.Or(c.Token, model.ACLAnonymousSecret)}, rpc.None{})
		if err == nil && t != nil && t.AccessorID == accessor {
			d.Description, d.CreateTime, d.until = clip(t.Description, maxText), t.CreateTime, time.Now().Add(descriptionLife)
		}
	}
	b.known.Add(accessor, d)
	return d.auth
}
