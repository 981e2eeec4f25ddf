// Package consuldata reads what Consul has stored, in its snapshots, in its API's replies and in a client's data
// directory, and turns it into Muster's types. It never writes any of them.
package consuldata

import (
	"cmp"
	"fmt"
	"time"

	"example.com/muster/internal/model"
)

// The types in this file decode from a snapshot's msgpack and from the API's JSON alike. Unknown fields are ignored.

// Tenancy holds the fields that Consul Enterprise adds.
type Tenancy struct{ Namespace, Partition string }

// Check refuses any tenant but the default, whose names could collide with another's.
func (t Tenancy) Check() error {
	if cmp.Or(t.Namespace, "default") != "default" || cmp.Or(t.Partition, "default") != "default" {
		return fmt.Errorf("there is data in namespace %.64q of partition %.64q, and Muster has neither; move it to the default ones, or delete it", t.Namespace, t.Partition)
	}
	return nil
}

// Key is an entry of the KV store.
type Key struct {
	Tenancy
	Key       string
	Value     model.Bytes
	Flags     uint64
	LockIndex uint64
	Session   string
	model.RaftIndex
}

// Entry returns the key, held by nobody.
func (k *Key) Entry() *model.KVEntry {
	e := &model.KVEntry{Key: k.Key, Flags: k.Flags, LockIndex: k.LockIndex, CreateIndex: k.CreateIndex, ModifyIndex: k.ModifyIndex}
	if len(k.Value) > 0 {
		e.Value = k.Value
	}
	return e
}

// Service is an instance of a service.
type Service struct {
	Tenancy
	model.NodeService
	Connect struct{ Native bool }
}

// InMesh reports whether the instance is a proxy or a gateway, or speaks only to the mesh.
func (s *Service) InMesh() bool { return (s.Kind != "" && s.Kind != "typical") || s.Connect.Native }

// Policy is an ACL policy.
type Policy struct {
	Tenancy
	ID, Name, Description, Rules string
	Datacenters                  []string
	// Syntax is 0 for today's.
	Syntax int
	model.RaftIndex
}

// Role is an ACL role.
type Role struct {
	Tenancy
	ID, Name, Description string
	model.ACLPrivileges
	model.RaftIndex
}

// Token is an ACL token.
type Token struct {
	Tenancy
	AccessorID, SecretID, Description string
	model.ACLPrivileges
	Roles          []model.ACLLink
	Local          bool
	AuthMethod     string
	ExpirationTime time.Time
	CreateTime     time.Time
	// Type and Rules are set on a legacy token.
	Type, Rules string
	model.RaftIndex
}

// Query is a prepared query.
type Query struct {
	ID, Name, Session, Token string
	Template                 model.QueryTemplate
	DNS                      model.QueryDNS
	Service                  struct {
		Tenancy
		Service, Near, Peer, SamenessGroup string
		Failover                           struct {
			model.QueryFailover
			Targets []struct{ Peer, Datacenter string }
		}
		OnlyPassing, Connect  bool
		IgnoreCheckIDs, Tags  []string
		NodeMeta, ServiceMeta map[string]string
	}
	model.RaftIndex
}
