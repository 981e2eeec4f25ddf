package calls

import (
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// Tokens. Reads return nil for one that does not exist; deletes take an accessor ID.
const (
	ACLBootstrap   rpc.Write[ACLBootstrapRequest, *model.ACLToken]  = "ACL.Bootstrap"
	ACLTokenSet    rpc.Write[ACLTokenSetRequest, *model.ACLToken]   = "ACL.TokenSet"
	ACLTokenClone  rpc.Write[ACLTokenCloneRequest, *model.ACLToken] = "ACL.TokenClone"
	ACLTokenDelete rpc.Write[ACLLookup, bool]                       = "ACL.TokenDelete"
	ACLTokenRead   rpc.Read[ACLLookup, *model.ACLTokenExpanded]     = "ACL.TokenRead"
	ACLTokenSelf   rpc.Read[rpc.None, *model.ACLToken]              = "ACL.TokenSelf"
	ACLTokenList   rpc.Read[ACLListRequest, []*model.ACLToken]      = "ACL.TokenList"
	// ACLResolve returns what the caller's own token holds.
	ACLResolve rpc.Read[ACLResolveRequest, model.ACLGrant] = "ACL.Resolve"
)

// Policies and roles. A Set with no ID creates one.
const (
	ACLPolicySet    rpc.Write[model.ACLPolicy, *model.ACLPolicy] = "ACL.PolicySet"
	ACLPolicyDelete rpc.Write[ACLLookup, bool]                   = "ACL.PolicyDelete"
	ACLPolicyRead   rpc.Read[ACLLookup, *model.ACLPolicy]        = "ACL.PolicyRead"
	ACLPolicyList   rpc.Read[rpc.None, []*model.ACLPolicy]       = "ACL.PolicyList"
	ACLRoleSet      rpc.Write[model.ACLRole, *model.ACLRole]     = "ACL.RoleSet"
	ACLRoleDelete   rpc.Write[ACLLookup, bool]                   = "ACL.RoleDelete"
	ACLRoleRead     rpc.Read[ACLLookup, *model.ACLRole]          = "ACL.RoleRead"
	ACLRoleList     rpc.Read[ACLListRequest, []*model.ACLRole]   = "ACL.RoleList"
)

// Replication between datacenters.
const (
	// ACLVersions lists every policy, role and global token.
	ACLVersions rpc.Read[rpc.None, []model.ACLVersion] = "ACL.Versions"
	// ACLFetch returns as many of the objects, from the first on, as fit one raft entry.
	ACLFetch       rpc.Read[[]model.ACLRef, ACLFetchResult]       = "ACL.Fetch"
	ACLReplication rpc.Read[rpc.None, model.ACLReplicationStatus] = "ACL.Replication"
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
