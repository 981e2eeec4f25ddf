package calls

import (
	"example.com/muster/internal/capability"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// Tokens. Reads return nil for one that does not exist; deletes take an accessor ID.
var (
	ACLBootstrap   = rpc.NewWrite[ACLBootstrapRequest, *model.ACLToken]("ACL.Bootstrap", capability.V1)
	ACLTokenSet    = rpc.NewWrite[ACLTokenSetRequest, *model.ACLToken]("ACL.TokenSet", capability.V1)
	ACLTokenClone  = rpc.NewWrite[ACLTokenCloneRequest, *model.ACLToken]("ACL.TokenClone", capability.V1)
	ACLTokenDelete = rpc.NewWrite[ACLLookup, bool]("ACL.TokenDelete", capability.V1)
	ACLTokenRead   = rpc.NewRead[ACLLookup, *model.ACLTokenExpanded]("ACL.TokenRead", capability.V1)
	ACLTokenSelf   = rpc.NewRead[rpc.None, *model.ACLToken]("ACL.TokenSelf", capability.V1)
	ACLTokenList   = rpc.NewRead[ACLListRequest, []*model.ACLToken]("ACL.TokenList", capability.V1)
	// ACLResolve returns what the caller's own token holds.
	ACLResolve = rpc.NewRead[ACLResolveRequest, model.ACLGrant]("ACL.Resolve", capability.V1)
)

// Policies and roles. A Set with no ID creates one.
var (
	ACLPolicySet    = rpc.NewWrite[model.ACLPolicy, *model.ACLPolicy]("ACL.PolicySet", capability.V1)
	ACLPolicyDelete = rpc.NewWrite[ACLLookup, bool]("ACL.PolicyDelete", capability.V1)
	ACLPolicyRead   = rpc.NewRead[ACLLookup, *model.ACLPolicy]("ACL.PolicyRead", capability.V1)
	ACLPolicyList   = rpc.NewRead[rpc.None, []*model.ACLPolicy]("ACL.PolicyList", capability.V1)
	ACLRoleSet      = rpc.NewWrite[model.ACLRole, *model.ACLRole]("ACL.RoleSet", capability.V1)
	ACLRoleDelete   = rpc.NewWrite[ACLLookup, bool]("ACL.RoleDelete", capability.V1)
	ACLRoleRead     = rpc.NewRead[ACLLookup, *model.ACLRole]("ACL.RoleRead", capability.V1)
	ACLRoleList     = rpc.NewRead[ACLListRequest, []*model.ACLRole]("ACL.RoleList", capability.V1)
)

// Replication between datacenters.
var (
	// ACLVersions lists every policy, role and global token.
	ACLVersions = rpc.NewRead[rpc.None, []model.ACLVersion]("ACL.Versions", capability.V1)
	// ACLFetch returns as many of the objects, from the first on, as fit one raft entry.
	ACLFetch       = rpc.NewRead[[]model.ACLRef, ACLFetchResult]("ACL.Fetch", capability.V1)
	ACLReplication = rpc.NewRead[rpc.None, model.ACLReplicationStatus]("ACL.Replication", capability.V1)
)

// ACLBootstrapRequest may choose the first token's secret.
type ACLBootstrapRequest struct {
	BootstrapSecret string
	// Relayed is set by a secondary datacenter, so that two that each take the other for the primary cannot loop.
	Relayed bool `json:"-"`
}

// ACLTokenSetRequest creates or replaces a token.
type ACLTokenSetRequest struct {
	Token  model.ACLToken
	TTL    model.Duration
	Create bool
}

// ACLTokenCloneRequest copies a token. An empty Description keeps the original's.
type ACLTokenCloneRequest struct{ AccessorID, Description string }

// ACLLookup names an object by ID or, in reads of policies and roles, by name.
type ACLLookup struct {
	ID   string
	Name string
	// Expanded asks for a token's policies and roles too.
	Expanded bool
}

// ACLListRequest keeps only the objects that link to all that it names.
type ACLListRequest struct{ Policy, Role, ServiceName, AuthMethod string }

// ACLResolveRequest names the datacenter in which the token is being used.
type ACLResolveRequest struct{ Datacenter string }

// ACLFetchResult covers the first Count objects asked for.
type ACLFetchResult struct {
	Batch model.ACLBatch
	Count int
}
