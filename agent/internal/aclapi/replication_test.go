package aclapi_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/consul/api"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/aclsystem"
)

func TestReplication(t *testing.T) {
	primary := managed(t)
	early := primary.token("early", `operator = "read"`)
	// More than one batch holds.
	for i := range 3 {
		primary.token(fmt.Sprint("large", i), strings.Repeat("# padding\n", 20_000))
	}
	management := []*api.ACLLink{{Name: "global-management"}}
	primaryOnly := ok(primary.as(root).TokenCreate(&api.ACLToken{Local: true, Policies: management}, nil))
	var cut atomic.Bool
	secondary := newSite(t, aclsystem.Options{Enabled: true}, rpc.CallerFunc(func(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
		if cut.Load() {
			return nil, rpc.Errorf(rpc.Unreachable, "No path to datacenter")
		}
		return primary.server.Call(ctx, req)
	})).lead()
	status := func() *api.ACLReplicationStatus { return ok(secondary.as("").Replication(nil)) }
	operator := acl.Read(acl.Operator, "")

	eventually(t, "a hint about the token", func() bool { return strings.Contains(status().LastErrorMessage, "acl.tokens.replication") })
	contains(t, failure(secondary.as(root).PolicyList(nil)), "has not yet replicated")
	if _, err := secondary.client(primaryOnly.SecretID).Agent().UpdateReplicationACLToken(root, nil); err == nil {
		t.Error("a token local to dc1 works on an agent of dc2")
	}
	done(secondary.client(root).Agent().UpdateReplicationACLToken(root, nil))
	eventually(t, "the first round", func() bool { return status().LastSuccess.After(status().LastError) })
	if got := status(); !got.Running || got.SourceDatacenter != "dc1" || got.ReplicatedIndex == 0 || ok(primary.as("").Replication(nil)).Enabled {
		t.Errorf("status = %+v", got)
	}
	if !secondary.allows(early.SecretID, operator) || secondary.allows(primaryOnly.SecretID, operator) || len(ok(secondary.as(root).PolicyList(nil))) != 6 {
		t.Error("dc2 must have the policies and the global tokens only")
	}

	global := secondary.token("made-in-dc2", `operator = "read"`)
	eventually(t, "the forwarded token's return", func() bool { return secondary.allows(global.SecretID, operator) })
	local := ok(secondary.as(root).TokenCreate(&api.ACLToken{Local: true, Policies: global.Policies}, nil))
	clone := ok(secondary.as(root).TokenClone(local.AccessorID, "", nil))
	if !primary.allows(global.SecretID, operator) || primary.allows(local.SecretID, operator) || primary.allows(clone.SecretID, operator) {
		t.Error("dc1 must have the global token only")
	}

	done(secondary.as(root).TokenDelete(global.AccessorID, nil))
	done(primary.as(root).PolicyDelete(early.Policies[0].ID, nil))
	eventually(t, "the deletes", func() bool {
		return !secondary.allows(global.SecretID, operator) && !secondary.allows(early.SecretID, operator)
	})

	cut.Store(true)
	done(secondary.as(root).TokenDelete(clone.AccessorID, nil))
	contains(t, failure(secondary.as(root).PolicyCreate(&api.ACLPolicy{Name: "x"}, nil)), "written in the primary datacenter dc1: No path")
	if !secondary.allows(local.SecretID, operator) || secondary.allows(clone.SecretID, operator) {
		t.Error("local tokens must work without the primary")
	}
	// The same accessor under a new secret must not leave the old one working.
	done(primary.as(root).TokenDelete(early.AccessorID, nil))
	again := ok(primary.as(root).TokenCreate(&api.ACLToken{AccessorID: early.AccessorID, Policies: management}, nil))
	cut.Store(false)
	eventually(t, "catching up", func() bool { return secondary.allows(again.SecretID, operator) })
	contains(t, failure(secondary.as(early.SecretID).TokenReadSelf(nil)), "ACL not found")
}
