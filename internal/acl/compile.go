package acl

import (
	"crypto/sha256"
	"fmt"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// Errors whose text Consul's clients match.
var (
	ErrNotFound error = &rpc.Error{Code: rpc.Denied, Message: "ACL not found"}
	ErrDisabled error = &rpc.Error{Code: rpc.Disabled, Message: "ACL support disabled"}
)

// maxCompiled leaves room for a policy for each node of a large cluster.
const maxCompiled = 8192

// Compiler turns grants into authorizers, parsing each version of a policy once. It is safe for concurrent use.
type Compiler struct {
	defaultAllow bool
	compiled     *lru.Cache[[sha256.Size]byte, *Policy]
}

// NewCompiler returns a Compiler whose authorizers fall back on the given default policy.
func NewCompiler(defaultAllow bool) *Compiler {
	compiled, _ := lru.New[[sha256.Size]byte, *Policy](maxCompiled) // fails only for a size below 1
	return &Compiler{defaultAllow: defaultAllow, compiled: compiled}
}

// Authorizer returns the permissions of a grant.
func (c *Compiler) Authorizer(g model.ACLGrant) (Authorizer, error) {
	policies := make([]*Policy, 0, len(g.Policies)+1)
	for _, source := range g.Policies {
		p, err := c.policy(source)
		if err != nil {
			// Leaving the policy out could drop a deny.
			return nil, rpc.Errorf(rpc.Denied, "Permission denied: this agent cannot read a policy of token %s, so upgrade it: %v", g.AccessorID, err)
		}
		policies = append(policies, p)
	}
	if g.DNS || len(g.Services)+len(g.Nodes) > 0 {
		policies = append(policies, identityPolicy(g))
	}
	return New(Identity{AccessorID: g.AccessorID, Expires: g.Expires}, c.defaultAllow, policies...), nil
}

func (c *Compiler) policy(source model.ACLRules) (*Policy, error) {
	if len(source.Hash) != sha256.Size {
		return Parse(source.Rules)
	}
	key := [sha256.Size]byte(source.Hash)
	if p, ok := c.compiled.Get(key); ok {
		return p, nil
	}
	p, err := Parse(source.Rules)
	if err == nil {
		c.compiled.Add(key, p)
	}
	return p, err
}

func identityPolicy(g model.ACLGrant) *Policy {
	p := new(Policy).add(Service, "", true, canRead)
	for _, name := range g.Services {
		p.add(Service, name, false, canWrite).add(Service, name+"-sidecar-proxy", false, canWrite)
	}
	for _, name := range g.Nodes {
		p.add(Node, name, false, canWrite)
	}
	if g.DNS || len(g.Services) > 0 {
		p.add(Node, "", true, canRead)
	}
	if g.DNS {
		p.add(Query, "", true, canRead)
	}
	return p.seal()
}

// Recovery returns the permissions of the agent recovery token on a node.
func Recovery(node string) Authorizer {
	p := new(Policy).add(Agent, node, false, canWrite).add(Node, "", true, canRead).seal()
	return New(Identity{AccessorID: "agent-recovery:" + node}, false, p)
}

// Everything returns rules that give one level on every resource.
func Everything(level Level) string {
	var b strings.Builder
	for _, r := range unnamed {
		fmt.Fprintf(&b, "%s = %q\n", r, level)
	}
	for _, r := range named {
		fmt.Fprintf(&b, "%s_prefix \"\" {\n  policy = %q\n}\n", r, level)
	}
	return b.String()
}
