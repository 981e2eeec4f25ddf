package state

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"example.com/muster/internal/model"
	"example.com/muster/server/internal/db"
)

// aclDomain uses the command codes 40 to 59.
func aclDomain() domain {
	return domain{
		tables: []db.AnyTable{aclTokens, aclPolicies, aclRoles, aclSetups, aclIndexes, aclMethods, aclRules, autoEncryptCAs},
		commands: []anyCommand{
			ACLInit, ACLBootstrap, ACLTokenSet, ACLPolicySet, ACLRoleSet, ACLDelete, ACLReap, ACLReplicate,
			ACLAuthMethodSet, ACLAuthMethodDelete, ACLBindingRuleSet, ACLBindingRuleDelete, ACLLogin,
			AutoEncryptCAInit,
		},
	}
}

var (
	// Tokens are found by a digest, so that the time a search takes says nothing about any secret.
	aclTokensBySecret = db.NewIndex("acl-tokens-by-secret", func(t *model.ACLToken) []string {
		return []string{db.Key(aclDigest(t.SecretID))}
	})
	aclTokensByExpiry = db.NewIndex("acl-tokens-by-expiry", func(t *model.ACLToken) []string {
		if t.ExpirationTime.IsZero() {
			return nil
		}
		return []string{db.Key(fmt.Sprintf("%016x%08x", t.ExpirationTime.Unix(), t.ExpirationTime.Nanosecond()))}
	})
	aclPoliciesByName = db.NewIndex("acl-policies-by-name", func(p *model.ACLPolicy) []string {
		return []string{db.Key(strings.ToLower(p.Name))}
	})
	aclRolesByName = db.NewIndex("acl-roles-by-name", func(r *model.ACLRole) []string {
		return []string{db.Key(strings.ToLower(r.Name))}
	})

	aclTokens   = db.NewTable("acl-tokens", func(t *model.ACLToken) string { return t.AccessorID }, aclTokensBySecret, aclTokensByExpiry, aclTokensByMethod).Marking(aclTouch)
	aclPolicies = db.NewTable("acl-policies", func(p *model.ACLPolicy) string { return p.ID }, aclPoliciesByName).Marking(aclTouch)
	aclRoles    = db.NewTable("acl-roles", func(r *model.ACLRole) string { return r.ID }, aclRolesByName).Marking(aclTouch)
	aclSetups   = db.NewTable("acl-setup", func(*ACLSetup) string { return "" })
	aclIndexes  = db.NewTable("acl-index", func(*aclIndex) string { return "" })
)

// ACLSetup records the steps that happen once.
type ACLSetup struct {
	Initialized bool
	// BootstrapIndex is the entry that closed bootstrapping, or 0 while it is open.
	BootstrapIndex uint64
	// InitialDigest identifies the configured management secret that was last installed.
	InitialDigest []byte
}

// Installed reports whether secret is the configured management secret that was last installed.
func (s ACLSetup) Installed(secret string) bool { return string(s.InitialDigest) == aclDigest(secret) }

// ACLSetupOf returns the one ACLSetup.
func ACLSetupOf(r db.Reader) ACLSetup {
	if s := aclSetups.Get(r, ""); s != nil {
		return *s
	}
	return ACLSetup{}
}

type aclIndex struct{ Index uint64 }

// ACLIndex is the index of the last change to any token, policy, role, auth method or binding rule.
func ACLIndex(r db.Reader) uint64 {
	if row := aclIndexes.Get(r, ""); row != nil {
		return row.Index
	}
	return 0
}

func aclTouch(tx *db.Tx) { aclIndexes.Put(tx, &aclIndex{tx.Index()}) }

func aclDigest(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return string(sum[:])
}

// ACLNextExpiry returns when the first token expires, or zero if none will.
func ACLNextExpiry(r db.Reader) time.Time {
	if t := aclTokensByExpiry.First(r); t != nil {
		return t.ExpirationTime
	}
	return time.Time{}
}
