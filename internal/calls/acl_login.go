package calls

import (
	"example.com/muster/internal/capability"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// Auth methods, which ACLLookup names by Name, and binding rules, which it names by ID.
var (
	ACLAuthMethodSet    = rpc.NewWrite[ACLAuthMethodSetRequest, *model.ACLAuthMethod]("ACL.AuthMethodSet", capability.V2)
	ACLAuthMethodDelete = rpc.NewWrite[ACLLookup, bool]("ACL.AuthMethodDelete", capability.V2)
	ACLAuthMethodRead   = rpc.NewRead[ACLLookup, *model.ACLAuthMethod]("ACL.AuthMethodRead", capability.V2)
	ACLAuthMethodList   = rpc.NewRead[rpc.None, []*model.ACLAuthMethod]("ACL.AuthMethodList", capability.V2)

	// ACLBindingRuleSet creates a rule that has no ID.
	ACLBindingRuleSet    = rpc.NewWrite[model.ACLBindingRule, *model.ACLBindingRule]("ACL.BindingRuleSet", capability.V2)
	ACLBindingRuleDelete = rpc.NewWrite[ACLLookup, bool]("ACL.BindingRuleDelete", capability.V2)
	ACLBindingRuleRead   = rpc.NewRead[ACLLookup, *model.ACLBindingRule]("ACL.BindingRuleRead", capability.V2)
	// ACLBindingRuleList takes a method's name, or "" for all.
	ACLBindingRuleList = rpc.NewRead[string, []*model.ACLBindingRule]("ACL.BindingRuleList", capability.V2)
)

// Login trades a proof for a token. Logout deletes the caller's own.
var (
	ACLLogin  = rpc.NewWrite[ACLLoginRequest, *model.ACLToken]("ACL.Login", capability.V2)
	ACLLogout = rpc.NewWrite[ACLLogoutRequest, bool]("ACL.Logout", capability.V2)
)

// ACLAuthMethodSetRequest replaces a method or, with Create, may add it.
type ACLAuthMethodSetRequest struct {
	Method model.ACLAuthMethod
	Create bool
}

// ACLLoginRequest holds a proof. Meta goes into the token's description.
type ACLLoginRequest struct {
	AuthMethod  string
	BearerToken string
	Meta        map[string]string `json:",omitempty"`
}

// ACLLogoutRequest has Relayed as ACLBootstrapRequest does.
type ACLLogoutRequest struct{ Relayed bool }
