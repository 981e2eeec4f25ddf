package aclsystem

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/state"
)

const maxTTL = 10 * 365 * 24 * time.Hour

func (s *System) registerTokens(d *dispatch.Dispatcher) {
	dispatch.Write(d, calls.ACLBootstrap, dispatch.Open[calls.ACLBootstrapRequest]("it makes the first token, once"), s.bootstrap)
	dispatch.Write(d, calls.ACLTokenSet, requires[calls.ACLTokenSetRequest](s, needWrite), s.setToken)
	dispatch.Write(d, calls.ACLTokenClone, requires[calls.ACLTokenCloneRequest](s, needWrite), s.cloneToken)
	dispatch.Write(d, calls.ACLTokenDelete, requires[calls.ACLLookup](s, needWrite), s.remover(calls.ACLTokenDelete, model.ACLKindToken))
	dispatch.Read(d, calls.ACLTokenRead, requires[calls.ACLLookup](s, needRead), s.readToken)
	dispatch.Read(d, calls.ACLTokenList, requires[calls.ACLListRequest](s, needRead), listTokens)
	dispatch.Read(d, calls.ACLTokenSelf, requires[rpc.None](s), s.self)
	dispatch.Read(d, calls.ACLResolve, requires[calls.ACLResolveRequest](s), s.resolve)
}

func tokenVersion(t *model.ACLToken) model.ACLVersion {
	return version(model.ACLKindToken, t.AccessorID, t.Hash)
}

func (s *System) setToken(ctx context.Context, c *dispatch.Context, q calls.ACLTokenSetRequest) (*model.ACLToken, error) {
	t := q.Token
	// An update of a local token is judged here even if it wrongly says that the token is global.
	if old := state.ACLToken(c.View, t.AccessorID); !s.primary() && !t.Local && (old == nil || !old.Local) {
		return forward(ctx, s, c, calls.ACLTokenSet, q, tokenVersion)
	}
	if err := cmp.Or(checkDescription("Token", t.Description), checkPrivileges(&t.ACLPrivileges, len(t.Roles), t.Local)); err != nil {
		return nil, err
	}
	if err := gateTemplates(ctx, c.Log, &t.ACLPrivileges); err != nil {
		return nil, err
	}
	if q.Create && t.AuthMethod != "" {
		return nil, invalid("Invalid Token: only a login sets AuthMethod, and its token cannot be cloned; log in again")
	}
	if len(t.Name) > maxName {
		return nil, invalid("Invalid Token: the Name is longer than %d bytes", maxName)
	}
	t.AccessorID = strings.ToLower(t.AccessorID)
	if q.Create {
		t.AccessorID, t.SecretID = cmp.Or(t.AccessorID, newID()), cmp.Or(t.SecretID, newID())
		if err := cmp.Or(checkID("AccessorID", t.AccessorID), checkID("SecretID", t.SecretID), setExpiry(&t, q.TTL.Std())); err != nil {
			return nil, err
		}
	} else if q.TTL != 0 {
		return nil, invalid("Cannot change expiration time of a token; create a new one")
	}
	return state.ACLTokenSet.Run(ctx, c.Log, state.ACLSetArgs[model.ACLToken]{Object: t, Create: q.Create})
}

func setExpiry(t *model.ACLToken, ttl time.Duration) error {
	now := time.Now()
	switch {
	case ttl != 0 && !t.ExpirationTime.IsZero():
		return invalid("Token Expiration TTL and Expiration Time cannot both be set")
	case ttl != 0:
		t.ExpirationTime = now.Add(ttl)
	}
	if t.Expired(now) || t.ExpirationTime.After(now.Add(maxTTL)) {
		return invalid("ExpirationTime must be in the future, by at most 10 years")
	}
	return nil
}

func (s *System) cloneToken(ctx context.Context, c *dispatch.Context, q calls.ACLTokenCloneRequest) (*model.ACLToken, error) {
	old := state.ACLToken(c.View, q.AccessorID)
	if !s.primary() && (old == nil || !old.Local) {
		return forward(ctx, s, c, calls.ACLTokenClone, q, tokenVersion)
	}
	if old == nil || old.Expired(time.Now()) {
		return nil, rpc.Errorf(rpc.NotFound, "Cannot find token to clone: ACL not found")
	}
	t := *state.ACLNamedToken(c.View, old)
	t.AccessorID, t.SecretID, t.Description = "", "", cmp.Or(q.Description, t.Description)
	return s.setToken(ctx, c, calls.ACLTokenSetRequest{Token: t, Create: true})
}

// remover returns the handler that deletes objects of one kind.
func (s *System) remover(m rpc.Write[calls.ACLLookup, bool], kind model.ACLKind) func(context.Context, *dispatch.Context, calls.ACLLookup) (bool, error) {
	return func(ctx context.Context, c *dispatch.Context, q calls.ACLLookup) (bool, error) {
		t := state.ACLToken(c.View, q.ID)
		if local := kind == model.ACLKindToken && t != nil && t.Local; !s.primary() && !local {
			return forward(ctx, s, c, m, q, func(bool) model.ACLVersion { return version(kind, q.ID, nil) })
		}
		// Reporting success would leave the caller believing that a live token is revoked.
		if kind == model.ACLKindToken && t == nil && state.ACLTokenBySecret(c.View, q.ID) != nil {
			return false, invalid("that is a token's SecretID; delete the token by its AccessorID")
		}
		_, err := state.ACLDelete.Run(ctx, c.Log, model.ACLRef{Kind: kind, ID: strings.ToLower(q.ID)})
		return err == nil, err
	}
}

// shown returns t as the caller may see it.
func shown(c *dispatch.Context, t *model.ACLToken) *model.ACLToken {
	t = state.ACLNamedToken(c.View, t)
	if !c.Authz.Allows(needWrite) {
		t.SecretID = model.ACLHiddenSecret
	}
	return t
}

func (s *System) readToken(c *dispatch.Context, q calls.ACLLookup) (*model.ACLTokenExpanded, uint64, error) {
	t := state.ACLToken(c.View, q.ID)
	if t == nil {
		return nil, state.ACLIndex(c.View), nil
	}
	out := &model.ACLTokenExpanded{ACLToken: *shown(c, t)}
	if !q.Expanded {
		return out, state.ACLIndex(c.View), nil
	}
	out.AgentACLDefaultPolicy, out.AgentACLDownPolicy, out.ResolvedByAgent = s.opts.DefaultPolicy, s.opts.DownPolicy, s.opts.Node
	links := slices.Clone(out.Policies)
	for _, link := range out.Roles {
		role := state.ACLNamedRole(c.View, state.ACLRole(c.View, link))
		out.ExpandedRoles, links = append(out.ExpandedRoles, role), append(links, role.Policies...)
	}
	seen := map[string]bool{}
	for _, link := range links {
		if !seen[link.ID] {
			seen[link.ID] = true
			out.ExpandedPolicies = append(out.ExpandedPolicies, state.ACLPolicy(c.View, link))
		}
	}
	return out, state.ACLIndex(c.View), nil
}

func listTokens(c *dispatch.Context, q calls.ACLListRequest) (list []*model.ACLToken, _ uint64, _ error) {
	for t := range state.ACLTokens(c.View) {
		if matches(q, &t.ACLPrivileges, t.Roles, t.AuthMethod) {
			list = append(list, shown(c, t))
		}
	}
	return list, state.ACLIndex(c.View), nil
}

func matches(q calls.ACLListRequest, p *model.ACLPrivileges, roles []model.ACLLink, method string) bool {
	has := func(links []model.ACLLink, id string) bool {
		return id == "" || slices.Contains(links, model.ACLLink{ID: strings.ToLower(id)})
	}
	service := q.ServiceName == "" ||
		slices.ContainsFunc(p.ServiceIdentities, func(id model.ACLServiceIdentity) bool { return id.ServiceName == q.ServiceName }) ||
		slices.ContainsFunc(p.TemplatedPolicies, func(t model.ACLTemplatedPolicy) bool {
			return t.TemplateName == model.ACLTemplateService && t.TemplateVariables.Name == q.ServiceName
		})
	return (q.AuthMethod == "" || strings.EqualFold(q.AuthMethod, method)) && service && has(p.Policies, q.Policy) && has(roles, q.Role)
}

func (s *System) self(c *dispatch.Context, _ rpc.None) (*model.ACLToken, uint64, error) {
	if c.Options.Token == "" {
		return nil, 0, rpc.Errorf(rpc.Denied, "ACL not found: the request has no token")
	}
	t, err := s.token(c.View, c.Options.Token)
	if err != nil {
		return nil, 0, err
	}
	return state.ACLNamedToken(c.View, t), state.ACLIndex(c.View), nil
}

func (s *System) resolve(c *dispatch.Context, q calls.ACLResolveRequest) (model.ACLGrant, uint64, error) {
	t, err := s.token(c.View, c.Options.Token)
	if err != nil {
		return model.ACLGrant{}, 0, err
	}
	datacenter := cmp.Or(q.Datacenter, s.opts.Datacenter)
	if t.Local && datacenter != s.opts.Datacenter {
		return model.ACLGrant{}, 0, acl.ErrNotFound
	}
	return state.ACLGrantOf(c.View, t, datacenter), state.ACLIndex(c.View), nil
}
