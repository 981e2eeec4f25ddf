package calls

import (
	"example.com/muster/internal/capability"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// Calls that answer an operator's question in one read.
var (
	// HealthSummary gives every service, by name in lower case.
	HealthSummary = rpc.NewRead[rpc.None, []model.ServiceSummary]("Health.Summary", capability.V2)
	// KVLocks gives the held keys under a prefix, in order.
	KVLocks = rpc.NewRead[string, []model.Lock]("KV.Locks", capability.V2)
	// ACLExplain says what a token may do in the datacenter that answers.
	ACLExplain = rpc.NewRead[ACLExplainRequest, model.ACLExplanation]("ACL.Explain", capability.V2)
	// ACLCheckRules parses a policy's rules, and stores nothing.
	ACLCheckRules = rpc.NewRead[string, model.ACLRulesVerdict]("ACL.CheckRules", capability.V2)
)

// ACLExplainRequest asks about one name. With no Resource, it asks only for all of the token's rules.
type ACLExplainRequest struct {
	// AccessorID is empty for the caller's own token.
	AccessorID string
	Resource   string
	Name       string
}
