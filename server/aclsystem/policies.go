package aclsystem

import (
	"cmp"
	"context"
	"strings"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/state"
)

func (s *System) registerPolicies(d *dispatch.Dispatcher) {
	dispatch.Write(d, calls.ACLPolicySet, requires[model.ACLPolicy](s, needWrite), s.setPolicy)
	dispatch.Write(d, calls.ACLPolicyDelete, requires[calls.ACLLookup](s, needWrite), s.remover(calls.ACLPolicyDelete, model.ACLKindPolicy))
	dispatch.Read(d, calls.ACLPolicyRead, requires[calls.ACLLookup](s, needRead), readPolicy)
	dispatch.Read(d, calls.ACLPolicyList, requires[rpc.None](s, needRead), listPolicies)
}

func (s *System) registerRoles(d *dispatch.Dispatcher) {
	dispatch.Write(d, calls.ACLRoleSet, requires[model.ACLRole](s, needWrite), s.setRole)
	dispatch.Write(d, calls.ACLRoleDelete, requires[calls.ACLLookup](s, needWrite), s.remover(calls.ACLRoleDelete, model.ACLKindRole))
	dispatch.Read(d, calls.ACLRoleRead, requires[calls.ACLLookup](s, needRead), readRole)
	dispatch.Read(d, calls.ACLRoleList, requires[calls.ACLListRequest](s, needRead), listRoles)
}

func (s *System) setPolicy(ctx context.Context, c *dispatch.Context, p model.ACLPolicy) (*model.ACLPolicy, error) {
	if !s.primary() {
		return forward(ctx, s, c, calls.ACLPolicySet, p, func(p *model.ACLPolicy) model.ACLVersion {
			return version(model.ACLKindPolicy, p.ID, p.Hash)
		})
	}
	name := p.Name
	if p.ID == model.ACLReadOnlyPolicyID {
		name = strings.TrimPrefix(name, "builtin/")
	}
	if err := checkNamed("Policy", name, p.Description, maxPolicyName); err != nil {
		return nil, err
	}
	if _, err := acl.Parse(p.Rules); err != nil {
		return nil, invalid("Failed to parse ACL rules: %v", err)
	}
	create := p.ID == ""
	p.ID = cmp.Or(strings.ToLower(p.ID), newID())
	return state.ACLPolicySet.Run(ctx, c.Log, state.ACLSetArgs[model.ACLPolicy]{Object: p, Create: create})
}

func readPolicy(c *dispatch.Context, q calls.ACLLookup) (*model.ACLPolicy, uint64, error) {
	return state.ACLPolicy(c.View, model.ACLLink{ID: q.ID, Name: q.Name}), state.ACLIndex(c.View), nil
}

func listPolicies(c *dispatch.Context, _ rpc.None) (list []*model.ACLPolicy, _ uint64, _ error) {
	for p := range state.ACLPolicies(c.View) {
		brief := *p
		brief.Rules = ""
		list = append(list, &brief)
	}
	return list, state.ACLIndex(c.View), nil
}

func (s *System) setRole(ctx context.Context, c *dispatch.Context, role model.ACLRole) (*model.ACLRole, error) {
	if !s.primary() {
		return forward(ctx, s, c, calls.ACLRoleSet, role, func(r *model.ACLRole) model.ACLVersion {
			return version(model.ACLKindRole, r.ID, r.Hash)
		})
	}
	if err := cmp.Or(checkNamed("Role", role.Name, role.Description, maxName), checkPrivileges(&role.ACLPrivileges, 0, false)); err != nil {
		return nil, err
	}
	if err := gateTemplates(ctx, c.Log, &role.ACLPrivileges); err != nil {
		return nil, err
	}
	create := role.ID == ""
	role.ID = cmp.Or(strings.ToLower(role.ID), newID())
	return state.ACLRoleSet.Run(ctx, c.Log, state.ACLSetArgs[model.ACLRole]{Object: role, Create: create})
}

func readRole(c *dispatch.Context, q calls.ACLLookup) (*model.ACLRole, uint64, error) {
	role := state.ACLRole(c.View, model.ACLLink{ID: q.ID, Name: q.Name})
	if role != nil {
		role = state.ACLNamedRole(c.View, role)
	}
	return role, state.ACLIndex(c.View), nil
}

func listRoles(c *dispatch.Context, q calls.ACLListRequest) (list []*model.ACLRole, _ uint64, _ error) {
	for role := range state.ACLRoles(c.View) {
		if matches(q, &role.ACLPrivileges, nil, "") {
			list = append(list, state.ACLNamedRole(c.View, role))
		}
	}
	return list, state.ACLIndex(c.View), nil
}
