package aclsystem

import (
	"cmp"
	"context"
	"strings"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/capability"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/internal/authmethod"
	"example.com/muster/server/state"
)

func (s *System) registerMethods(d *dispatch.Dispatcher) {
	dispatch.Write(d, calls.ACLAuthMethodSet, requires[calls.ACLAuthMethodSetRequest](s, needWrite), s.setMethod)
	dispatch.Write(d, calls.ACLAuthMethodDelete, requires[calls.ACLLookup](s, needWrite), s.deleteMethod)
	dispatch.Read(d, calls.ACLAuthMethodRead, requires[calls.ACLLookup](s, needRead), readMethod)
	dispatch.Read(d, calls.ACLAuthMethodList, requires[rpc.None](s, needRead), listMethods)

	dispatch.Write(d, calls.ACLBindingRuleSet, requires[model.ACLBindingRule](s, needWrite), setRule)
	dispatch.Write(d, calls.ACLBindingRuleDelete, requires[calls.ACLLookup](s, needWrite), deleteRule)
	dispatch.Read(d, calls.ACLBindingRuleRead, requires[calls.ACLLookup](s, needRead), readRule)
	dispatch.Read(d, calls.ACLBindingRuleList, requires[string](s, needRead), listRules)
}

func (s *System) setMethod(ctx context.Context, c *dispatch.Context, q calls.ACLAuthMethodSetRequest) (*model.ACLAuthMethod, error) {
	m := q.Method
	if old := state.ACLAuthMethod(c.View, m.Name); old != nil {
		if m.Type = cmp.Or(m.Type, old.Type); m.Type != old.Type {
			return nil, state.ErrACLMethodType
		}
	} else if !q.Create {
		return nil, state.ErrACLMethodMissing
	}
	if m.TokenLocality == "global" && !s.primary() {
		return nil, invalid("Invalid Auth Method: TokenLocality global is only for the primary datacenter, %s", s.opts.PrimaryDatacenter)
	}
	if err := state.Require(ctx, c.Log, capability.V2); err != nil {
		return nil, err
	}
	if err := s.verifiers.Check(ctx, &m); err != nil {
		return nil, err
	}
	return state.ACLAuthMethodSet.Run(ctx, c.Log, state.ACLSetArgs[model.ACLAuthMethod]{Object: m, Create: q.Create})
}

func (s *System) deleteMethod(ctx context.Context, c *dispatch.Context, q calls.ACLLookup) (bool, error) {
	_, err := state.ACLAuthMethodDelete.Run(ctx, c.Log, state.ACLAuthMethodDeleteArgs{Name: q.Name, LocalOnly: !s.primary()})
	return err == nil, err
}

func readMethod(c *dispatch.Context, q calls.ACLLookup) (*model.ACLAuthMethod, uint64, error) {
	m := state.ACLAuthMethod(c.View, q.Name)
	if m != nil && m.Type == model.ACLAuthKubernetes && !c.Authz.Allows(needWrite) {
		config, _ := m.Config.Kubernetes() // it was checked when it was written
		config.ServiceAccountJWT = model.ACLHiddenSecret
		m = new(*m)
		m.Config = model.NewACLAuthConfig(config)
	}
	return m, state.ACLIndex(c.View), nil
}

func listMethods(c *dispatch.Context, _ rpc.None) (list []*model.ACLAuthMethod, _ uint64, _ error) {
	for m := range state.ACLAuthMethods(c.View) {
		brief := *m
		brief.Config = ""
		list = append(list, &brief)
	}
	return list, state.ACLIndex(c.View), nil
}

func setRule(ctx context.Context, c *dispatch.Context, rule model.ACLBindingRule) (*model.ACLBindingRule, error) {
	create := rule.ID == ""
	if old := state.ACLBindingRule(c.View, rule.ID); old != nil {
		rule.AuthMethod = cmp.Or(rule.AuthMethod, old.AuthMethod)
	} else if !create {
		return nil, state.ErrACLRuleMissing
	}
	if rule.AuthMethod == "" {
		return nil, invalid("Invalid Binding Rule: no AuthMethod is set")
	}
	m := state.ACLAuthMethod(c.View, rule.AuthMethod)
	if m == nil {
		return nil, invalid("cannot find auth method with name %.128q", rule.AuthMethod)
	}
	if err := authmethod.ValidateRule(m, &rule); err != nil {
		return nil, err
	}
	rule.ID = cmp.Or(strings.ToLower(rule.ID), newID())
	return state.ACLBindingRuleSet.Run(ctx, c.Log, state.ACLSetArgs[model.ACLBindingRule]{Object: rule, Create: create})
}

func deleteRule(ctx context.Context, c *dispatch.Context, q calls.ACLLookup) (bool, error) {
	_, err := state.ACLBindingRuleDelete.Run(ctx, c.Log, strings.ToLower(q.ID))
	return err == nil, err
}

func readRule(c *dispatch.Context, q calls.ACLLookup) (*model.ACLBindingRule, uint64, error) {
	return state.ACLBindingRule(c.View, q.ID), state.ACLIndex(c.View), nil
}

func listRules(c *dispatch.Context, method string) ([]*model.ACLBindingRule, uint64, error) {
	return state.ACLBindingRules(c.View, method), state.ACLIndex(c.View), nil
}
