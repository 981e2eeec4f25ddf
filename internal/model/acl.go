package model

import "time"

// The built-in ACL objects.
const (
	ACLManagementPolicyID = "00000000-0000-0000-0000-000000000001"
	ACLReadOnlyPolicyID   = "00000000-0000-0000-0000-000000000002"
	ACLAnonymousID        = "00000000-0000-0000-0000-000000000002"
	ACLAnonymousSecret    = "anonymous"
	// ACLHiddenSecret stands in for a secret that the caller may not see.
	ACLHiddenSecret = "<hidden>"
)

// The templated policies that Muster has.
const (
	ACLTemplateService = "builtin/service"
	ACLTemplateNode    = "builtin/node"
	ACLTemplateDNS     = "builtin/dns"
	// These two came with capability 2.
	ACLTemplateNomadServer = "builtin/nomad-server"
	ACLTemplateNomadClient = "builtin/nomad-client"
)

// ACLLink refers to a policy or a role. Only the ID is stored, so a link survives a rename.
type ACLLink struct {
	ID   string
	Name string
}

// ACLServiceIdentity grants what a service needs to register itself and discover others.
type ACLServiceIdentity struct {
	ServiceName string
	// Datacenters is empty for all of them.
	Datacenters []string `json:",omitempty"`
}

// ACLNodeIdentity grants what an agent needs to keep its node in the catalog.
type ACLNodeIdentity struct {
	NodeName   string
	Datacenter string
}

// ACLTemplatedPolicy is a built-in policy with a name filled in.
type ACLTemplatedPolicy struct {
	TemplateName      string
	TemplateVariables ACLTemplateVariables `json:",omitzero"`
	Datacenters       []string             `json:",omitempty"`
}

// ACLTemplateVariables fill in a templated policy.
type ACLTemplateVariables struct {
	Name string `json:"name,omitempty"`
}

// ACLTemplate describes a templated policy. Schema is the JSON schema of its variables, if it has any.
type ACLTemplate struct{ TemplateName, Schema, Template, Description string }

// ACLPrivileges is what tokens and roles can both hold.
type ACLPrivileges struct {
	Policies          []ACLLink            `json:",omitempty"`
	ServiceIdentities []ACLServiceIdentity `json:",omitempty"`
	NodeIdentities    []ACLNodeIdentity    `json:",omitempty"`
	TemplatedPolicies []ACLTemplatedPolicy `json:",omitempty"`
}

// ACLToken is a secret and what it may do.
type ACLToken struct {
	AccessorID  string
	SecretID    string
	Name        string `json:",omitempty"`
	Description string
	ACLPrivileges
	Roles []ACLLink `json:",omitempty"`
	// Local tokens exist only in the datacenter that made them.
	Local bool
	// AuthMethod names the method whose login made the token.
	AuthMethod     string    `json:",omitempty" since:"2" codec:",omitempty"`
	ExpirationTime time.Time `json:",omitzero"`
	CreateTime     time.Time
	Hash           []byte
	RaftIndex
}

// Expired reports whether the token's time is up.
func (t *ACLToken) Expired(now time.Time) bool {
	return !t.ExpirationTime.IsZero() && !now.Before(t.ExpirationTime)
}

// ACLTokenExpanded is a token with the policies and roles that it leads to.
type ACLTokenExpanded struct {
	ExpandedPolicies      []*ACLPolicy
	ExpandedRoles         []*ACLRole
	AgentACLDefaultPolicy string
	AgentACLDownPolicy    string
	ResolvedByAgent       string
	ACLToken
}

// ACLPolicy is a named set of rules.
type ACLPolicy struct {
	ID          string
	Name        string
	Description string
	// Rules is left out of lists.
	Rules string `json:",omitempty"`
	// Datacenters is empty for all of them.
	Datacenters []string `json:",omitempty"`
	Hash        []byte
	RaftIndex
}

// ACLRole is a named set of policies and identities.
type ACLRole struct {
	ID          string
	Name        string
	Description string
	ACLPrivileges
	Hash []byte
	RaftIndex
}

// ACLGrant is all that a token holds in one datacenter, with its roles unfolded. It has no secret.
type ACLGrant struct {
	AccessorID string
	Expires    time.Time
	Policies   []ACLRules
	// Services and Nodes are the names of its identities.
	Services []string
	Nodes    []string
	DNS      bool
}

// ACLRules is a policy's text, and the hash that identifies that version of the policy.
type ACLRules struct {
	Hash  []byte
	Rules string
}

// ACLReplicationStatus says how far a datacenter has copied the primary's ACLs.
type ACLReplicationStatus struct {
	Enabled              bool
	Running              bool
	SourceDatacenter     string
	ReplicationType      string
	ReplicatedIndex      uint64
	ReplicatedRoleIndex  uint64
	ReplicatedTokenIndex uint64
	LastSuccess          time.Time
	LastError            time.Time
	LastErrorMessage     string
}

// ACLKind is a kind of replicated object.
type ACLKind uint8

// The kinds, in an order in which links only point backwards.
const (
	ACLKindPolicy ACLKind = iota
	ACLKindRole
	ACLKindToken
)

// ACLRef names one object.
type ACLRef struct {
	Kind ACLKind
	ID   string
}

// ACLVersion names one version of an object.
type ACLVersion struct {
	ACLRef
	Hash []byte
}

// ACLBatch is a step of replication: objects as the primary stores them, and those that it no longer has.
type ACLBatch struct {
	Deleted  []ACLRef
	Policies []*ACLPolicy
	Roles    []*ACLRole
	Tokens   []*ACLToken
}
