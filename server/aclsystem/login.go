package aclsystem

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/internal/throttle"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/internal/authmethod"
	"example.com/muster/server/state"
)

// newLoginThrottle counts by agent. It allows twice what an agent allows one of its callers, who so cannot shut the others out.
func newLoginThrottle() *throttle.Throttle {
	return throttle.New("logins", throttle.Limits{Rate: 50, Burst: 500, AtOnce: 64, Timeout: 10 * time.Second})
}

// Verifiers returns the cache of keys and connections that all who check proofs on this server share.
func (s *System) Verifiers() *authmethod.Verifiers { return s.verifiers }

func (s *System) registerLogin(d *dispatch.Dispatcher) {
	dispatch.Write(d, calls.ACLLogin, dispatch.Open[calls.ACLLoginRequest]("the proof in the body stands in for a token"), s.login)
	dispatch.Write(d, calls.ACLLogout, requires[calls.ACLLogoutRequest](s), s.logout)
}

func (s *System) login(ctx context.Context, c *dispatch.Context, q calls.ACLLoginRequest) (*model.ACLToken, error) {
	if !s.opts.Enabled {
		return nil, acl.ErrDisabled
	}
	description := "token created via login"
	if len(q.Meta) > 0 {
		meta, _ := json.Marshal(q.Meta) // it holds only strings
		description += ": " + string(meta)
	}
	m := s.Method(c.View, q.AuthMethod)
	switch {
	case len(description) > maxDescription:
		return nil, invalid("the Meta is too long: it goes into a description of at most %d bytes", maxDescription)
	case m == nil:
		return nil, rpc.Errorf(rpc.Denied, "ACL not found: %s has no auth method %.128q", s.opts.Datacenter, q.AuthMethod)
	case m.TokenLocality == "global" && !s.primary():
		return nil, invalid("the auth method makes global tokens, which only the primary datacenter can; make its TokenLocality local")
	}
	var args state.ACLLoginArgs
	var id authmethod.Identity
	err := s.logins.Do(ctx, c.Agent(), func(ctx context.Context) (err error) {
		if id, err = s.verifiers.Verify(ctx, m, authmethod.Proof{Bearer: q.BearerToken}); err == nil {
			args, err = s.grant(ctx, m, id)
		}
		return err
	})
	if err != nil {
		s.opts.Logger.Debug("refused a login", "method", m.Name, "values", id.Values, "lists", id.Lists, "error", err)
		return nil, err
	}
	args.Token.Description = description
	t, err := state.ACLLogin.Run(ctx, c.Log, args)
	if err == nil {
		s.opts.Logger.Info("login", "method", m.Name, "subject", id.Subject, "accessor", t.AccessorID)
	}
	return t, err
}

// grant builds the token from the rules as they are now, since checking the proof may have taken seconds.
func (s *System) grant(ctx context.Context, m *model.ACLAuthMethod, id authmethod.Identity) (none state.ACLLoginArgs, _ error) {
	v := s.store.View().Untracked()
	if now := state.ACLAuthMethod(v, m.Name); now == nil || now.ModifyIndex != m.ModifyIndex {
		return none, state.ErrACLLoginStale
	}
	rules := state.ACLBindingRules(v, m.Name)
	bound, err := authmethod.Bind(ctx, rules, id, s.opts.Datacenter)
	if err != nil {
		return none, err
	}
	t := model.ACLToken{AccessorID: newID(), SecretID: newID(), AuthMethod: m.Name, Local: m.TokenLocality != "global", ACLPrivileges: bound.ACLPrivileges}
	named := slices.Concat(bound.Roles, bound.Policies)
	t.Roles = slices.DeleteFunc(bound.Roles, func(link model.ACLLink) bool { return state.ACLRole(v, link) == nil })
	t.Policies = slices.DeleteFunc(bound.Policies, func(link model.ACLLink) bool { return state.ACLPolicy(v, link) == nil })
	switch held := len(t.Roles) + len(t.Policies) + len(t.ServiceIdentities) + len(t.NodeIdentities) + len(t.TemplatedPolicies); {
	case held == 0 && len(named) > 0:
		return none, rpc.Errorf(rpc.Denied, "Permission denied: the binding rules give only roles or policies that do not exist, such as %q", named[0].Name)
	case held == 0:
		return none, rpc.Errorf(rpc.Denied, "Permission denied: the proof is good, but no binding rule of auth method %q gives it anything", m.Name)
	}
	if m.MaxTokenTTL != 0 {
		t.ExpirationTime = time.Now().Add(m.MaxTokenTTL.Std())
	}
	err = checkPrivileges(&t.ACLPrivileges, len(t.Roles), t.Local)
	return state.ACLLoginArgs{Token: t, Version: state.ACLLoginVersionOf(m, rules)}, err
}

func (s *System) logout(ctx context.Context, c *dispatch.Context, q calls.ACLLogoutRequest) (bool, error) {
	if c.Options.Token == "" {
		return false, rpc.Errorf(rpc.Denied, "ACL not found: the request has no token")
	}
	t, err := s.token(c.View, c.Options.Token)
	switch {
	case err != nil:
		return false, err
	case !t.Local && !s.primary() && q.Relayed:
		return false, s.notPrimary()
	case !t.Local && !s.primary():
		gone := func(bool) model.ACLVersion { return version(model.ACLKindToken, t.AccessorID, nil) }
		return forward(ctx, s, c, calls.ACLLogout, calls.ACLLogoutRequest{Relayed: true}, gone)
	case t.AuthMethod == "":
		return false, rpc.Errorf(rpc.Denied, "Permission denied: no login made this token; delete it with 'agent acl token delete'")
	}
	_, err = state.ACLDelete.Run(ctx, c.Log, model.ACLRef{Kind: model.ACLKindToken, ID: t.AccessorID})
	return err == nil, err
}
