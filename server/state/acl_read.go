package state

import (
	"iter"
	"slices"
	"strings"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/model"
	"example.com/muster/server/internal/db"
)

// ACLToken returns the token with this accessor ID, or nil.
func ACLToken(r db.Reader, id string) *model.ACLToken { return aclTokens.Get(r, strings.ToLower(id)) }

// ACLTokenBySecret returns the token with this secret, or nil. It may have expired.
func ACLTokenBySecret(r db.Reader, secret string) *model.ACLToken {
	return aclTokensBySecret.First(r, aclDigest(secret))
}

// ACLPolicy returns the policy that a link names, by ID or else by name, or nil.
func ACLPolicy(r db.Reader, link model.ACLLink) *model.ACLPolicy {
	if link.ID != "" {
		return aclPolicies.Get(r, strings.ToLower(link.ID))
	}
	return aclPoliciesByName.First(r, strings.ToLower(link.Name))
}

// ACLRole returns the role that a link names, by ID or else by name, or nil.
func ACLRole(r db.Reader, link model.ACLLink) *model.ACLRole {
	if link.ID != "" {
		return aclRoles.Get(r, strings.ToLower(link.ID))
	}
	return aclRolesByName.First(r, strings.ToLower(link.Name))
}

// ACLTokens yields the tokens by accessor ID.
func ACLTokens(r db.Reader) iter.Seq[*model.ACLToken] { return aclTokens.All(r) }

// ACLPolicies yields the policies by name.
func ACLPolicies(r db.Reader) iter.Seq[*model.ACLPolicy] { return aclPoliciesByName.Find(r) }

// ACLRoles yields the roles by name.
func ACLRoles(r db.Reader) iter.Seq[*model.ACLRole] { return aclRolesByName.Find(r) }

// ACLNamedToken returns a copy of t whose links have their present names. Links to deleted objects are dropped.
func ACLNamedToken(r db.Reader, t *model.ACLToken) *model.ACLToken {
	named := *t
	named.Policies, named.Roles = aclNamedPolicies(r, t.Policies), nil
	for _, link := range t.Roles {
		if role := ACLRole(r, link); role != nil {
			named.Roles = append(named.Roles, model.ACLLink{ID: role.ID, Name: role.Name})
		}
	}
	return &named
}

// ACLNamedRole is ACLNamedToken for a role.
func ACLNamedRole(r db.Reader, role *model.ACLRole) *model.ACLRole {
	named := *role
	named.Policies = aclNamedPolicies(r, role.Policies)
	return &named
}

func aclNamedPolicies(r db.Reader, links []model.ACLLink) (named []model.ACLLink) {
	for _, link := range links {
		if p := ACLPolicy(r, link); p != nil {
			named = append(named, model.ACLLink{ID: p.ID, Name: p.Name})
		}
	}
	return named
}

// ACLGrantOf gathers what a token holds in a datacenter, directly and through its roles.
func ACLGrantOf(r db.Reader, t *model.ACLToken, datacenter string) model.ACLGrant {
	g := model.ACLGrant{AccessorID: t.AccessorID, Expires: t.ExpirationTime}
	applies := func(list []string) bool { return len(list) == 0 || slices.Contains(list, datacenter) }
	seen := map[string]bool{}
	add := func(held *model.ACLPrivileges) {
		for _, link := range held.Policies {
			if p := ACLPolicy(r, link); p != nil && !seen[p.ID] && applies(p.Datacenters) {
				seen[p.ID] = true
				g.Policies = append(g.Policies, model.ACLRules{Hash: p.Hash, Rules: p.Rules})
			}
		}
		for _, id := range held.ServiceIdentities {
			if applies(id.Datacenters) {
				g.Services = append(g.Services, id.ServiceName)
			}
		}
		for _, id := range held.NodeIdentities {
			if id.Datacenter == datacenter {
				g.Nodes = append(g.Nodes, id.NodeName)
			}
		}
		for _, p := range held.TemplatedPolicies {
			switch {
			case !applies(p.Datacenters):
			case p.TemplateName == model.ACLTemplateService:
				g.Services = append(g.Services, p.TemplateVariables.Name)
			case p.TemplateName == model.ACLTemplateNode:
				g.Nodes = append(g.Nodes, p.TemplateVariables.Name)
			case p.TemplateName == model.ACLTemplateDNS:
				g.DNS = true
			case !seen[p.TemplateName]:
				// As plain rules, which agents of every release can read.
				if rules, ok := acl.FixedTemplate(p.TemplateName); ok {
					seen[p.TemplateName] = true
					g.Policies = append(g.Policies, rules)
				}
			}
		}
	}
	add(&t.ACLPrivileges)
	for _, link := range t.Roles {
		if role := ACLRole(r, link); role != nil {
			add(&role.ACLPrivileges)
		}
	}
	return g
}

// ACLVersions lists what is replicated: every policy, role and global token, in that order.
func ACLVersions(r db.Reader) []model.ACLVersion {
	var all []model.ACLVersion
	add := func(kind model.ACLKind, id string, hash []byte) {
		all = append(all, model.ACLVersion{ACLRef: model.ACLRef{Kind: kind, ID: id}, Hash: hash})
	}
	for p := range aclPolicies.All(r) {
		add(model.ACLKindPolicy, p.ID, p.Hash)
	}
	for role := range aclRoles.All(r) {
		add(model.ACLKindRole, role.ID, role.Hash)
	}
	for t := range aclTokens.All(r) {
		if !t.Local {
			add(model.ACLKindToken, t.AccessorID, t.Hash)
		}
	}
	return all
}

// ACLHash returns the hash of an object, or nil if it does not exist.
func ACLHash(r db.Reader, ref model.ACLRef) []byte {
	id := strings.ToLower(ref.ID)
	switch ref.Kind {
	case model.ACLKindPolicy:
		if p := aclPolicies.Get(r, id); p != nil {
			return p.Hash
		}
	case model.ACLKindRole:
		if role := aclRoles.Get(r, id); role != nil {
			return role.Hash
		}
	case model.ACLKindToken:
		if t := aclTokens.Get(r, id); t != nil {
			return t.Hash
		}
	}
	return nil
}
