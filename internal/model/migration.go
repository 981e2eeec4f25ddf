package model

import (
	"crypto/sha256"
	"encoding/binary"
	"iter"
	"slices"
	"strings"
)

// HeldInConsul stands in for the session of a copied key that is locked in Consul. No session has this ID, so a
// reader sees that the lock is taken, and its holder, once moved, sees that it has lost it.
const HeldInConsul = "00000000-0000-0000-0000-0000000000c0"

// Migration is a move from Consul that is under way. Consul owns every key that no cut covers.
type Migration struct {
	ID string
	// Servers are the node IDs of Consul's servers, by which that cluster is told from any other.
	Servers []string
	// Cuts are in the order in which they were made.
	Cuts []MigrationCut
	// Attempt numbers the cut-overs that were begun. Only the latest can succeed.
	Attempt uint64
	// Revision counts the changes to copied ACL objects and queries.
	Revision uint64
	// DeletedLocks are the latest keys to have been deleted in Consul after use as a lock. They may be locked there again.
	DeletedLocks []string
}

// MigrationCut is a prefix that Muster owns.
type MigrationCut struct {
	Prefix  string
	Attempt uint64
	// Index is Consul's index at the cut, and Keys how many keys Consul then had there, outside earlier cuts.
	Index uint64
	Keys  int
}

// CutOf returns the cut that gave Muster a key, or every key under a prefix. It is nil for what Consul owns.
func (m *Migration) CutOf(key string) *MigrationCut {
	if i := slices.IndexFunc(m.Cuts, func(c MigrationCut) bool { return strings.HasPrefix(key, c.Prefix) }); i >= 0 {
		return &m.Cuts[i]
	}
	return nil
}

// Complete reports whether Muster owns every key, and with them the ACLs and the queries.
func (m *Migration) Complete() bool { return m.CutOf("") != nil }

// From reports whether these servers are of the Consul cluster that is moving.
func (m *Migration) From(servers []string) bool {
	return slices.ContainsFunc(servers, func(id string) bool { return slices.Contains(m.Servers, id) })
}

// MigrationStatus is what a cluster says about itself to the command that moves data into it.
type MigrationStatus struct {
	// Migration is nil if none is under way.
	Migration  *Migration
	Datacenter string
	Index      uint64
	ACL        ACLSettings
}

// ACLSettings decide, with the rules, what a token may do.
type ACLSettings struct {
	Enabled, DefaultAllow, KeyListPolicy bool
	// Secondary is set where another datacenter owns the ACLs.
	Secondary bool
}

// MigrationStep is one change to the migration with this ID. Exactly one other field is set.
type MigrationStep struct {
	ID string
	// Begin starts it with these servers and cuts.
	Begin *Migration `json:",omitempty"`
	// Servers replace Consul's, with which they must have one in common.
	Servers []string `json:",omitempty"`
	// Keys are copies to store or delete. Those that Muster owns are passed over.
	Keys    []KVChange        `json:",omitempty"`
	Objects *MigrationObjects `json:",omitempty"`
	// Mirror edits mirrored nodes. Any other node is left alone.
	Mirror []MirrorEdit `json:",omitempty"`
	// NewAttempt voids every cut-over under way.
	NewAttempt bool              `json:",omitempty"`
	CutOver    *MigrationCutOver `json:",omitempty"`
	End        MigrationEnd      `json:",omitempty"`
}

// MigrationCutOver makes a cut, if Muster's copies are what Consul has.
type MigrationCutOver struct {
	Cut MigrationCut
	// Digest is DigestKeys of the keys that Consul owns under the prefix.
	Digest []byte
	// Revision is the one at which the ACLs and queries were equal. Only the cut of everything heeds it.
	Revision uint64
}

// MigrationEnd says how a migration ends.
type MigrationEnd string

// The ways to end.
const (
	// MigrationFinish needs everything to have been cut over.
	MigrationFinish MigrationEnd = "finish"
	// MigrationAbort deletes the copies of the keys that Consul owns.
	MigrationAbort MigrationEnd = "abort"
	// MigrationSeize keeps them as they are, for when Consul is gone.
	MigrationSeize MigrationEnd = "seize"
)

// DigestKeys sums what a copy must preserve of keys, which come in order.
func DigestKeys(keys iter.Seq[*KVEntry]) []byte {
	sum := sha256.New()
	var head []byte
	for e := range keys {
		head = head[:0]
		for _, n := range [...]uint64{uint64(len(e.Key)), uint64(len(e.Value)), e.Flags, e.LockIndex} {
			head = binary.AppendUvarint(head, n)
		}
		head = append(head, e.Key...)
		sum.Write(head)
		sum.Write(e.Value)
	}
	return sum.Sum(nil)
}

// MigrationObjects changes the copied ACL objects and queries, unless another change has come since Revision.
type MigrationObjects struct {
	Revision uint64
	Objects  []CopiedObject
}

// CopyKind is a kind of object that is copied from Consul.
type CopyKind string

// The kinds of copy.
const (
	CopyPolicy      CopyKind = "policy"
	CopyRole        CopyKind = "role"
	CopyAuthMethod  CopyKind = "auth method"
	CopyBindingRule CopyKind = "binding rule"
	CopyToken       CopyKind = "token"
	CopyQuery       CopyKind = "query"
)

// CopyVersion names one version of a copied object.
type CopyVersion struct {
	Kind CopyKind
	ID   string
	// Version is the original's two indexes, as CREATE-MODIFY. It is empty for one that has been deleted.
	Version string
}

// SameOriginal reports whether two versions are of one object, and not of two that had the same ID.
func (v CopyVersion) SameOriginal(other CopyVersion) bool {
	created, _, _ := strings.Cut(v.Version, "-")
	return strings.HasPrefix(other.Version, created+"-")
}

// CopiedObject has the field of its kind set, unless it has been deleted.
type CopiedObject struct {
	CopyVersion
	Policy      *ACLPolicy      `json:",omitempty"`
	Role        *ACLRole        `json:",omitempty"`
	AuthMethod  *ACLAuthMethod  `json:",omitempty"`
	BindingRule *ACLBindingRule `json:",omitempty"`
	Token       *ACLToken       `json:",omitempty"`
	Query       *PreparedQuery  `json:",omitempty"`
}

// Name returns the name of a policy, a role, an auth method or a query, which no other of its kind may have.
func (o *CopiedObject) Name() string {
	switch {
	case o.Policy != nil:
		return o.Policy.Name
	case o.Role != nil:
		return o.Role.Name
	case o.AuthMethod != nil:
		return o.AuthMethod.Name
	case o.Query != nil:
		return o.Query.Name
	}
	return ""
}

// Imported is what a Consul snapshot gives besides its keys.
type Imported struct {
	// Index is no lower than any in the snapshot.
	Index uint64
	// Objects are in an order in which links only point backwards.
	Objects []CopiedObject
	// HasACLs says that Consul had tokens, or had closed its bootstrap.
	HasACLs bool
	// External are the nodes that no agent stands for.
	External []*WholeNode
	// LockDelays has the lock delay of each key that was locked.
	LockDelays map[string]Duration
}
