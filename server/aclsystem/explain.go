package aclsystem

import (
	"cmp"
	"iter"
	"slices"
	"sort"
	"strings"
	"time"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/state"
)

const (
	maxExplained = 500
	// ruleBytesPerRow is how much of a policy's text takes as long to parse as a row takes to visit.
	ruleBytesPerRow = 4
)

// RegisterExplain adds the calls that explain a token's rules, and check a policy's.
func (s *System) RegisterExplain(d *dispatch.Dispatcher) {
	// Any token may learn its own rules, as it can with ACL.Resolve.
	dispatch.Read(d, calls.ACLExplain, dispatch.Check(func(c *dispatch.Context, q calls.ACLExplainRequest) error {
		switch {
		case !s.opts.Enabled:
			return acl.ErrDisabled
		case q.AccessorID != "":
			return acl.Require(c.Authz, needRead)
		}
		return nil
	}), s.explain)
	dispatch.Read(d, calls.ACLCheckRules, requires[string](s, needWrite), checkRules)
}

func checkRules(c *dispatch.Context, rules string) (model.ACLRulesVerdict, uint64, error) {
	c.Visit(min(len(rules), acl.MaxRules) / ruleBytesPerRow)
	if _, err := acl.Parse(rules); err != nil {
		return model.ACLRulesVerdict{Error: err.Error()}, 0, nil
	}
	return model.ACLRulesVerdict{Valid: true}, 0, nil
}

func (s *System) explain(c *dispatch.Context, q calls.ACLExplainRequest) (out model.ACLExplanation, _ uint64, _ error) {
	resource := acl.Resource(q.Resource)
	if resource != "" && !slices.Contains(acl.Resources(), resource) {
		return out, 0, invalid("unknown resource %.40q; use one of %v", q.Resource, acl.Resources())
	}
	t, err := s.explained(c, q.AccessorID)
	if err != nil {
		return out, 0, err
	}
	if out.Rules, err = s.rulesOf(c, t, resource, q.Name); err != nil {
		return out, 0, err
	}
	out.Rules, out.MoreRules = out.Rules[:min(len(out.Rules), maxExplained)], max(0, len(out.Rules)-maxExplained)
	out.Allowed, out.DefaultPolicy = []string{}, s.opts.DefaultPolicy
	// The verdict is that of the authorizer which serves the token, and is not worked out from the rules above.
	whole, err := s.authorizerOf(c, t)
	if err != nil || resource == "" {
		return out, state.ACLIndex(c.View), err
	}
	for _, level := range []acl.Level{acl.LevelRead, acl.LevelList, acl.LevelWrite} {
		if (level != acl.LevelList || resource == acl.Key) && whole.Allows(acl.Need{Resource: resource, Name: q.Name, Level: level}) {
			out.Allowed = append(out.Allowed, string(level))
		}
	}
	out.WriteTree = whole.Allows(acl.WriteTree(resource, q.Name))
	return out, state.ACLIndex(c.View), nil
}

func (s *System) explained(c *dispatch.Context, accessor string) (*model.ACLToken, error) {
	if accessor == "" {
		return s.token(c.View, c.Options.Token)
	}
	if t := state.ACLToken(c.View, accessor); t != nil && !t.Expired(time.Now()) {
		return t, nil
	}
	// The ID is not repeated, since it may be a secret that was pasted by mistake.
	return nil, rpc.Errorf(rpc.NotFound, "no token has that AccessorID, or it has expired")
}

func (s *System) authorizerOf(c *dispatch.Context, t *model.ACLToken) (acl.Authorizer, error) {
	grant := state.ACLGrantOf(c.View, t, s.opts.Datacenter)
	for _, p := range grant.Policies {
		c.Visit(1 + len(p.Rules)/ruleBytesPerRow)
	}
	return s.compiler.Authorizer(grant)
}

// rulesOf gives the rules that match a name by precedence or, with no resource, all of them by name.
func (s *System) rulesOf(c *dispatch.Context, t *model.ACLToken, resource acl.Resource, name string) ([]model.ACLRule, error) {
	type sourced struct {
		acl.Rule
		source model.ACLRuleSource
	}
	var found []sourced
	for source, held := range holdings(c, t) {
		alone, err := s.authorizerOf(c, &model.ACLToken{ACLPrivileges: held})
		if err != nil {
			return nil, err
		}
		for rule := range acl.Rules(alone) {
			if c.Visit(1); resource == "" || rule.Matches(resource, name) {
				found = append(found, sourced{rule, source})
			}
		}
	}
	sort.SliceStable(found, func(i, j int) bool {
		a, b := &found[i], &found[j]
		if resource != "" {
			return acl.ByPrecedence(a.Rule, b.Rule) < 0
		}
		return cmp.Or(cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Name, b.Name), acl.ByPrecedence(a.Rule, b.Rule)) < 0
	})
	rules := make([]model.ACLRule, len(found))
	for i, r := range found {
		rules[i] = model.ACLRule{Resource: string(r.Resource), Name: r.Name, Prefix: r.Prefix, Level: string(r.Level), ACLRuleSource: r.source}
	}
	return rules, nil
}

// holdings yields each policy and identity of a token and of its roles, alone.
func holdings(c *dispatch.Context, t *model.ACLToken) iter.Seq2[model.ACLRuleSource, model.ACLPrivileges] {
	return func(yield func(model.ACLRuleSource, model.ACLPrivileges) bool) {
		t = state.ACLNamedToken(c.View, t)
		for _, link := range append([]model.ACLLink{{}}, t.Roles...) {
			held := t.ACLPrivileges
			if link.ID != "" {
				held = state.ACLNamedRole(c.View, state.ACLRole(c.View, link)).ACLPrivileges
			}
			for _, one := range oneByOne(held) {
				c.Visit(1)
				if one.source.Role = link; link.ID != "" && !c.Authz.Allows(needRead) {
					one.source.Policy = model.ACLLink{}
				}
				if !yield(one.source, one.held) {
					return
				}
			}
		}
	}
}

type holding struct {
	source model.ACLRuleSource
	held   model.ACLPrivileges
}

func oneByOne(p model.ACLPrivileges) (all []holding) {
	identity := func(kind, name string, held model.ACLPrivileges) {
		all = append(all, holding{model.ACLRuleSource{Identity: strings.TrimSpace(kind + " " + name)}, held})
	}
	for i, link := range p.Policies {
		all = append(all, holding{model.ACLRuleSource{Policy: link}, model.ACLPrivileges{Policies: p.Policies[i : i+1]}})
	}
	for i, id := range p.ServiceIdentities {
		identity("service identity", id.ServiceName, model.ACLPrivileges{ServiceIdentities: p.ServiceIdentities[i : i+1]})
	}
	for i, id := range p.NodeIdentities {
		identity("node identity", id.NodeName, model.ACLPrivileges{NodeIdentities: p.NodeIdentities[i : i+1]})
	}
	for i, t := range p.TemplatedPolicies {
		identity("template "+t.TemplateName, t.TemplateVariables.Name, model.ACLPrivileges{TemplatedPolicies: p.TemplatedPolicies[i : i+1]})
	}
	return all
}
