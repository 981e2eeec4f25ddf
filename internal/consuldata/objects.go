package consuldata

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/go-uuid"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/model"
)

// Objects are a cluster's ACLs and prepared queries.
type Objects struct {
	Policies []*Policy
	Roles    []*Role
	Tokens   []*Token
	Methods  []*AuthMethod
	Rules    []*BindingRule
	Queries  []*Query
}

// Checks say why a server would refuse to create something.
type Checks struct {
	Query  func(*model.PreparedQuery) error
	Method func(*model.ACLAuthMethod) error
	Rule   func(*model.ACLAuthMethod, *model.ACLBindingRule) error
}

// unreadable takes the place of rules that might allow more here than they do in Consul. No release can parse it,
// so every token that holds it is refused.
const unreadable = "mend_this_in_consul = \"agent migrate names the rule\"\n"

// Convert returns Muster's form of the objects, in an order in which links only point backwards.
// What might allow more than it did becomes a problem in the report, and allows nothing.
func (o *Objects) Convert(checks Checks, report *Report) []model.CopiedObject {
	c := converter{checks: checks, report: report}
	for _, p := range o.Policies {
		c.policy(p)
	}
	for _, r := range o.Roles {
		c.role(r)
	}
	rules := map[string][]*BindingRule{}
	for _, r := range o.Rules {
		rules[strings.ToLower(r.AuthMethod)] = append(rules[strings.ToLower(r.AuthMethod)], r)
	}
	for _, m := range o.Methods {
		c.method(m, rules[strings.ToLower(m.Name)])
	}
	for _, t := range o.Tokens {
		c.token(t)
	}
	for _, q := range o.Queries {
		c.query(q)
	}
	return slices.Concat(c.policies, c.rest)
}

// Scoped reports whether any permission depends on the name of the datacenter.
func (o *Objects) Scoped() bool {
	scoped := func(p *model.ACLPrivileges) bool {
		return len(p.NodeIdentities) > 0 ||
			slices.ContainsFunc(p.ServiceIdentities, func(id model.ACLServiceIdentity) bool { return len(id.Datacenters) > 0 }) ||
			slices.ContainsFunc(p.TemplatedPolicies, func(t model.ACLTemplatedPolicy) bool { return len(t.Datacenters) > 0 })
	}
	return slices.ContainsFunc(o.Policies, func(p *Policy) bool { return len(p.Datacenters) > 0 }) ||
		slices.ContainsFunc(o.Roles, func(r *Role) bool { return scoped(&r.ACLPrivileges) }) ||
		slices.ContainsFunc(o.Tokens, func(t *Token) bool { return scoped(&t.ACLPrivileges) })
}

type converter struct {
	checks         Checks
	report         *Report
	policies, rest []model.CopiedObject
}

// version includes the index of creation, since a token that is made again under its ID may have another secret.
func version(kind model.CopyKind, id string, at model.RaftIndex) model.CopyVersion {
	return model.CopyVersion{Kind: kind, ID: id, Version: fmt.Sprintf("%d-%d", at.CreateIndex, at.ModifyIndex)}
}

func (c *converter) addPolicy(p model.ACLPolicy, at model.RaftIndex) {
	c.policies = append(c.policies, model.CopiedObject{CopyVersion: version(model.CopyPolicy, p.ID, at), Policy: &p})
}

func (c *converter) policy(p *Policy) {
	id := strings.ToLower(p.ID)
	if id == model.ACLManagementPolicyID || id == model.ACLReadOnlyPolicyID {
		return
	}
	rules, err := acl.Adopt(p.Rules, p.Syntax != 0)
	if err = cmp.Or(err, p.Check()); err != nil {
		c.report.Refuse("policy %.128q: %v", p.Name, err)
		rules = unreadable
	}
	c.addPolicy(model.ACLPolicy{ID: id, Name: p.Name, Description: p.Description, Rules: rules, Datacenters: p.Datacenters}, p.RaftIndex)
	c.report.Take("ACL policies", 1)
}

// ownPolicy makes a policy for one token or role, with an ID that follows from its holder's.
func (c *converter) ownPolicy(kind model.CopyKind, holder, rules string, at model.RaftIndex) model.ACLLink {
	sum := sha256.Sum256([]byte(string(kind) + holder))
	id, _ := uuid.FormatUUID(sum[:16]) // the length is right
	c.addPolicy(model.ACLPolicy{ID: id, Name: "consul-" + string(kind) + "-" + holder, Description: "The rules of one " + string(kind) + " in Consul", Rules: rules}, at)
	return model.ACLLink{ID: id}
}

func links(in []model.ACLLink) (out []model.ACLLink) {
	for _, link := range in {
		// A link without an ID leads nowhere in Consul, and would be followed by its name here.
		if link.ID != "" {
			out = append(out, model.ACLLink{ID: strings.ToLower(link.ID)})
		}
	}
	return out
}

// privileges cannot just drop a template: its narrow read may be what holds back another policy's wide write.
func privileges(p model.ACLPrivileges) (model.ACLPrivileges, error) {
	p.Policies = links(p.Policies)
	for _, t := range p.TemplatedPolicies {
		if _, err := acl.CheckTemplate(t.TemplateName, t.TemplateVariables); err != nil {
			return model.ACLPrivileges{}, err
		}
	}
	return p, nil
}

func (c *converter) role(r *Role) {
	out := &model.ACLRole{ID: strings.ToLower(r.ID), Name: r.Name, Description: r.Description}
	var err error
	if out.ACLPrivileges, err = privileges(r.ACLPrivileges); cmp.Or(err, r.Check()) != nil {
		c.report.Refuse("role %.256q: %v", r.Name, cmp.Or(err, r.Check()))
		out.Policies = []model.ACLLink{c.ownPolicy(model.CopyRole, out.ID, unreadable, r.RaftIndex)}
	}
	c.rest = append(c.rest, model.CopiedObject{CopyVersion: version(model.CopyRole, out.ID, r.RaftIndex), Role: out})
	c.report.Take("ACL roles", 1)
}

func (c *converter) token(t *Token) {
	out := &model.ACLToken{
		AccessorID: strings.ToLower(t.AccessorID), SecretID: t.SecretID, Description: t.Description, Roles: links(t.Roles),
		Local: t.Local, AuthMethod: t.AuthMethod, ExpirationTime: t.ExpirationTime.UTC(), CreateTime: t.CreateTime.UTC(),
	}
	switch {
	case t.SecretID == "" || t.SecretID == model.ACLHiddenSecret:
		c.report.Refuse("token %.64q: its secret cannot be read; use a management token", t.AccessorID)
		return
	case t.SecretID == model.ACLAnonymousSecret:
		out.AccessorID = model.ACLAnonymousID
	case out.AccessorID == "":
		out.AccessorID, _ = uuid.GenerateUUID() // crypto/rand does not fail
	}
	var err error
	if out.ACLPrivileges, err = privileges(t.ACLPrivileges); err == nil {
		err = cmp.Or(t.Check(), c.legacyRules(t, out))
	}
	if err != nil {
		c.report.Refuse("token %.64q (%.64q): %v", out.AccessorID, t.Description, err)
		out.Policies = []model.ACLLink{c.ownPolicy(model.CopyToken, out.AccessorID, unreadable, t.RaftIndex)}
	}
	c.rest = append(c.rest, model.CopiedObject{CopyVersion: version(model.CopyToken, out.AccessorID, t.RaftIndex), Token: out})
	c.report.Take("ACL tokens", 1)
}

// legacyRules gives out a policy in place of the type and the rules of a token from before Consul 1.4.
func (c *converter) legacyRules(t *Token, out *model.ACLToken) error {
	linked := len(t.Policies)+len(t.Roles)+len(t.ServiceIdentities)+len(t.NodeIdentities)+len(t.TemplatedPolicies) > 0
	switch {
	case t.Type == "management" && !linked:
		out.Policies = []model.ACLLink{{ID: model.ACLManagementPolicyID}}
	case t.Type == "management" || t.Rules == "":
	case linked && len(t.Policies) == 1 && t.Policies[0].ID == model.ACLManagementPolicyID:
		// This is how the API shows a legacy management token, whose rules count for nothing.
	case linked:
		return errors.New("it has both legacy rules and links; run 'consul acl token update -upgrade-legacy' on it")
	default:
		rules, err := acl.Adopt(t.Rules, true)
		if err != nil {
			return err
		}
		out.Policies = []model.ACLLink{c.ownPolicy(model.CopyToken, out.AccessorID, rules, t.RaftIndex)}
		c.report.Take("legacy tokens' rules, as policies", 1)
	}
	return nil
}

func (c *converter) query(q *Query) {
	s, name := &q.Service, cmp.Or(q.Name, "(no name)")
	out := &model.PreparedQuery{ID: q.ID, Name: q.Name, Token: q.Token, Template: q.Template, DNS: q.DNS, Service: model.ServiceQuery{
		Service: s.Service, Failover: s.Failover.QueryFailover, OnlyPassing: s.OnlyPassing, IgnoreCheckIDs: s.IgnoreCheckIDs,
		Near: s.Near, Tags: s.Tags, NodeMeta: s.NodeMeta, ServiceMeta: s.ServiceMeta,
	}}
	peered := s.Peer != "" || s.SamenessGroup != ""
	for _, target := range s.Failover.Targets {
		peered = peered || target.Peer != ""
		out.Service.Failover.Datacenters = append(slices.Clip(out.Service.Failover.Datacenters), target.Datacenter)
	}
	switch {
	case q.Session != "":
		c.report.Leave("prepared queries that end with a session", name)
	case s.Connect || peered || s.Check() != nil:
		c.report.Leave("prepared queries for the mesh, a peer or a namespace", name)
	case c.checks.Query(out) != nil:
		c.report.Leave("prepared queries that Muster cannot run (creating one says why)", name)
	default:
		c.rest = append(c.rest, model.CopiedObject{CopyVersion: version(model.CopyQuery, q.ID, q.RaftIndex), Query: out})
		c.report.Take("prepared queries", 1)
	}
}
