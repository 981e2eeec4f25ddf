package state

import (
	"cmp"
	"iter"
	"slices"
	"strings"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/internal/db"
)

// The commands for auth methods and binding rules, which belong to one datacenter.
var (
	// ACLAuthMethodSet replaces the method of that name or, with Create, may add it.
	ACLAuthMethodSet = newCommand(51, capability.V2, aclMethodSet)
	// ACLAuthMethodDelete removes a method, if it exists, with its rules and tokens.
	ACLAuthMethodDelete = newCommand(52, capability.V2, aclMethodDelete)
	// ACLBindingRuleSet creates or replaces a rule.
	ACLBindingRuleSet = newCommand(53, capability.V2, aclRuleSet)
	// ACLBindingRuleDelete removes the rule with this ID, if it exists.
	ACLBindingRuleDelete = newCommand(54, capability.V2, aclRuleDelete)
	// ACLLogin makes a token. It fails with ErrACLLoginStale if the method or its rules have changed since they were read.
	ACLLogin = newCommand(55, capability.V2, aclLogin)
)

// Refusals that a handler may give before it proposes anything.
var (
	ErrACLMethodMissing = rpc.Errorf(rpc.NotFound, "Cannot find auth method to update: ACL not found")
	ErrACLMethodType    = aclInvalid("the Type field of an Auth Method is immutable; delete the method, or use another name")
	ErrACLRuleMissing   = rpc.Errorf(rpc.NotFound, "Cannot find binding rule to update: ACL not found")
	ErrACLLoginStale    = rpc.Errorf(rpc.Conflict, "the auth method or its binding rules changed during the login; try again")
)

// aclMaxRules, for each method, bounds the work of a login.
const aclMaxRules = 1024

var (
	aclTokensByMethod = db.NewIndex("acl-tokens-by-method", func(t *model.ACLToken) []string {
		if t.AuthMethod == "" {
			return nil
		}
		return []string{db.Key(strings.ToLower(t.AuthMethod))}
	})
	aclRulesByMethod = db.NewIndex("acl-binding-rules-by-method", func(r *model.ACLBindingRule) []string {
		return []string{db.Key(strings.ToLower(r.AuthMethod))}
	})

	aclMethods = db.NewTable("acl-auth-methods", func(m *model.ACLAuthMethod) string { return strings.ToLower(m.Name) }).Marking(aclTouch)
	aclRules   = db.NewTable("acl-binding-rules", func(r *model.ACLBindingRule) string { return r.ID }, aclRulesByMethod).Marking(aclTouch)
)

// ACLAuthMethodDeleteArgs name a method. A secondary datacenter sets LocalOnly: its global tokens came from the primary's methods.
type ACLAuthMethodDeleteArgs struct {
	Name      string
	LocalOnly bool
}

// ACLLoginArgs are a new token, and the version of what granted it.
type ACLLoginArgs struct {
	Token   model.ACLToken
	Version ACLLoginVersion
}

// ACLLoginVersion differs after any change to a method or its rules.
type ACLLoginVersion struct {
	Newest uint64
	Rules  int
}

// ACLLoginVersionOf returns the version of a method with all its rules.
func ACLLoginVersionOf(m *model.ACLAuthMethod, rules []*model.ACLBindingRule) ACLLoginVersion {
	v := ACLLoginVersion{m.ModifyIndex, len(rules)}
	for _, r := range rules {
		v.Newest = max(v.Newest, r.ModifyIndex)
	}
	return v
}

// ACLAuthMethod returns the method with this name, or nil.
func ACLAuthMethod(r db.Reader, name string) *model.ACLAuthMethod {
	return aclMethods.Get(r, strings.ToLower(name))
}

// ACLAuthMethods yields the methods by name.
func ACLAuthMethods(r db.Reader) iter.Seq[*model.ACLAuthMethod] { return aclMethods.All(r) }

// ACLBindingRule returns the rule with this ID, or nil.
func ACLBindingRule(r db.Reader, id string) *model.ACLBindingRule {
	return aclRules.Get(r, strings.ToLower(id))
}

// ACLBindingRules returns the rules of a method, or all if it is "".
func ACLBindingRules(r db.Reader, method string) []*model.ACLBindingRule {
	if method == "" {
		return slices.Collect(aclRulesByMethod.Find(r))
	}
	return slices.Collect(aclRulesByMethod.Find(r, strings.ToLower(method)))
}

func aclMethodSet(tx *db.Tx, q ACLSetArgs[model.ACLAuthMethod]) (*model.ACLAuthMethod, error) {
	m, created := q.Object, uint64(0)
	switch old := ACLAuthMethod(tx, m.Name); {
	case old == nil && !q.Create:
		return nil, ErrACLMethodMissing
	case old != nil && old.Type != m.Type:
		return nil, ErrACLMethodType
	case old != nil:
		m.Name, created = old.Name, old.CreateIndex
	}
	m.RaftIndex = stamp(tx, created)
	aclMethods.Put(tx, &m)
	return &m, nil
}

func aclMethodDelete(tx *db.Tx, q ACLAuthMethodDeleteArgs) (rpc.None, error) {
	key := strings.ToLower(q.Name)
	if aclMethods.Delete(tx, key) == nil {
		return rpc.None{}, nil
	}
	for _, rule := range ACLBindingRules(tx, key) {
		aclRules.Delete(tx, rule.ID)
	}
	for _, t := range slices.Collect(aclTokensByMethod.Find(tx, key)) {
		if t.Local || !q.LocalOnly {
			aclRemove(tx, model.ACLRef{Kind: model.ACLKindToken, ID: t.AccessorID})
		}
	}
	return rpc.None{}, nil
}

func aclRuleSet(tx *db.Tx, q ACLSetArgs[model.ACLBindingRule]) (*model.ACLBindingRule, error) {
	rule := q.Object
	old, method := aclRules.Get(tx, rule.ID), ACLAuthMethod(tx, rule.AuthMethod)
	switch {
	case old == nil && !q.Create:
		return nil, ErrACLRuleMissing
	case method == nil:
		return nil, aclInvalid("cannot find auth method with name %.128q", rule.AuthMethod)
	case old != nil && old.AuthMethod != method.Name:
		return nil, aclInvalid("the AuthMethod field of a Binding Rule is immutable; create another rule")
	case old == nil && len(ACLBindingRules(tx, method.Name)) >= aclMaxRules:
		return nil, aclInvalid("auth method %q has %d binding rules, which is the limit; put an attribute in BindName, so that one rule serves many", method.Name, aclMaxRules)
	}
	rule.AuthMethod, rule.RaftIndex = method.Name, stamp(tx, cmp.Or(old, &model.ACLBindingRule{}).CreateIndex)
	aclRules.Put(tx, &rule)
	return &rule, nil
}

func aclRuleDelete(tx *db.Tx, id string) (rpc.None, error) {
	aclRules.Delete(tx, id)
	return rpc.None{}, nil
}

func aclLogin(tx *db.Tx, q ACLLoginArgs) (*model.ACLToken, error) {
	m := ACLAuthMethod(tx, q.Token.AuthMethod)
	if m == nil || ACLLoginVersionOf(m, ACLBindingRules(tx, m.Name)) != q.Version {
		return nil, ErrACLLoginStale
	}
	return aclTokenSet(tx, ACLSetArgs[model.ACLToken]{q.Token, true})
}
