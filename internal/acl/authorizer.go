// Package acl decides what a token may do.
package acl

import (
	"context"
	"fmt"
	"time"

	"example.com/muster/internal/rpc"
)

// Resource is a kind of thing that rules govern, spelled as in a policy.
type Resource string

// The resources. Keyring, Operator and ACL have no names.
const (
	Key      Resource = "key"
	Service  Resource = "service"
	Node     Resource = "node"
	Session  Resource = "session"
	Event    Resource = "event"
	Agent    Resource = "agent"
	Query    Resource = "query"
	Keyring  Resource = "keyring"
	Operator Resource = "operator"
	ACL      Resource = "acl"
)

// Level is a degree of access, spelled as in a policy.
type Level string

// The levels. Write includes List, which includes Read.
const (
	LevelDeny  Level = "deny"
	LevelRead  Level = "read"
	LevelList  Level = "list"
	LevelWrite Level = "write"
)

// Need is one permission that an action requires.
type Need struct {
	Resource Resource
	Name     string
	Level    Level
	// Tree asks for the level on every name that starts with Name.
	Tree bool
}

// Read is the need to read one name.
func Read(r Resource, name string) Need { return Need{Resource: r, Name: name, Level: LevelRead} }

// List is the need to list keys under a prefix.
func List(prefix string) Need { return Need{Resource: Key, Name: prefix, Level: LevelList} }

// Write is the need to write one name.
func Write(r Resource, name string) Need { return Need{Resource: r, Name: name, Level: LevelWrite} }

// WriteTree is the need to write every name under a prefix.
func WriteTree(r Resource, prefix string) Need {
	return Need{Resource: r, Name: prefix, Level: LevelWrite, Tree: true}
}

// Identity says whose permissions an Authorizer holds. It has no secret.
type Identity struct {
	AccessorID string
	// Expires is zero for a token that never does.
	Expires time.Time
}

// Authorizer holds one token's permissions. It is immutable.
type Authorizer interface {
	Allows(Need) bool
	Identity() Identity
}

// Resolver turns a token into its permissions, for routes that the agent answers itself.
// The empty token is the anonymous one.
type Resolver interface {
	Resolve(ctx context.Context, token string) (Authorizer, error)
}

// Require returns a Denied error that names the first need that a does not meet.
func Require(a Authorizer, needs ...Need) error {
	for _, n := range needs {
		if a.Allows(n) {
			continue
		}
		who, on := "this token", ""
		if id := a.Identity().AccessorID; id != "" {
			who = fmt.Sprintf("token with AccessorID '%s'", id)
		}
		if n.Name != "" || n.Tree {
			on = fmt.Sprintf(" on %q", n.Name)
		}
		return rpc.Errorf(rpc.Denied, "Permission denied: %s lacks permission '%s:%s'%s", who, n.Resource, n.Level, on)
	}
	return nil
}

// Fixed gives one answer to every need. Fixed(true) stands in for every token while ACLs are off.
type Fixed bool

// Allows returns f.
func (f Fixed) Allows(Need) bool { return bool(f) }

// Identity is empty.
func (Fixed) Identity() Identity { return Identity{} }

// Resolve returns f for every token.
func (f Fixed) Resolve(context.Context, string) (Authorizer, error) { return f, nil }
