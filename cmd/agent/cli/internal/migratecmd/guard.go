package migratecmd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/internal/model"
)

// Consul cannot be told that a key has moved. So a cut-over takes, in Consul, every lock under its prefix, and keeps
// them for good: a contender that has not moved then waits there, and cannot share a lock with one that has.
// Each attempt has sessions of its own, which never expire. A lock whose key is deleted between its holders is taken
// as a placeholder, which is never copied, and goes with its session.

const (
	// lockFlags marks the key of a lock that Consul's Go client manages.
	lockFlags = 0x2ddccbc058a50c18
	// placeholderFlags marks a key that exists only to be held.
	placeholderFlags = 0x6d75737465722d21
	// guardKeys keeps a transaction within Consul's 64 operations.
	guardKeys = 32
	// guardBytes keeps it within Consul's 512 KiB.
	guardBytes = 128 << 10
)

func (m *mover) guardName() string { return "muster migrate " + m.id + " cut-over " }

func isLock(e *model.KVEntry) bool { return e.LockIndex > 0 || e.Flags == lockFlags }

func isPlaceholder(e *model.KVEntry) bool {
	return e.Flags == placeholderFlags && e.Session != "" && len(e.Value) == 0
}

// newGuard makes a session for an attempt. It is on a server's node, and has no check and no TTL.
func (m *mover) newGuard(ctx context.Context, attempt uint64, behavior string) (string, error) {
	servers, _, err := m.consulServers(ctx)
	if err != nil {
		return "", err
	}
	type request struct {
		Name, Node, LockDelay, Behavior string
		Checks, NodeChecks              []string
	}
	made, err := put[struct{ ID string }](ctx, m.consul, "/v1/session/create", nil, request{
		Name: m.guardName() + strconv.FormatUint(attempt, 10), Node: servers[0].Node, LockDelay: "0s", Behavior: behavior,
		Checks: []string{}, NodeChecks: []string{},
	})
	return made.ID, err
}

// guard locks the keys as they are, or fails for one that has changed or is in its lock delay. A key without an index must be new.
func (m *mover) guard(ctx context.Context, session string, keys []*model.KVEntry) error {
	type op struct{ KV model.KVOp }
	for len(keys) > 0 {
		var ops []op
		for size := 0; len(keys) > 0 && len(ops) < 2*guardKeys && (size == 0 || size+len(keys[0].Value) < guardBytes); keys = keys[1:] {
			e := keys[0]
			size += len(e.Key) + len(e.Value)
			unchanged := model.KVOp{Verb: model.KVCheckIndex, Key: e.Key, Index: e.ModifyIndex}
			if e.ModifyIndex == 0 {
				unchanged.Verb = model.KVCheckNotExists
			}
			ops = append(ops, op{unchanged}, op{model.KVOp{Verb: model.KVLock, Key: e.Key, Value: e.Value, Flags: e.Flags, Session: session}})
		}
		_, err := put[struct{}](ctx, m.consul, "/v1/txn", nil, ops)
		if status, ok := errors.AsType[*apiclient.StatusError](err); ok && status.Status == http.StatusConflict {
			var reply struct{ Errors []model.TxnError }
			if json.Unmarshal([]byte(status.Body), &reply) == nil && len(reply.Errors) > 0 {
				return fmt.Errorf("a lock is in use in Consul, or its last holder may still believe that it has it: %.300q; stop its users, or wait for the lock delay", reply.Errors[0].What)
			}
		}
		if apiclient.IsStatus(err, http.StatusRequestEntityTooLarge) {
			return fmt.Errorf("the lock %.200q has too large a value to be taken in a transaction; raise limits.txn_max_req_len in Consul, or write the key once without a lock", ops[len(ops)-1].KV.Key)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// sweepGuards ends the sessions of attempts that can no longer succeed, and reports whether the latest has one and no cut.
// An attempt never comes back, so it does not matter how old the picture of the migration is.
func (m *mover) sweepGuards(ctx context.Context, migration *model.Migration) (unfinished bool, err error) {
	sessions, _, err := get[[]struct{ ID, Name string }](ctx, m.consul, "/v1/session/list")
	for _, s := range sessions {
		number, ours := strings.CutPrefix(s.Name, m.guardName())
		attempt, parseErr := strconv.ParseUint(number, 10, 64)
		switch {
		case !ours || parseErr != nil || slices.ContainsFunc(migration.Cuts, func(c model.MigrationCut) bool { return c.Attempt == attempt }):
		case attempt >= migration.Attempt:
			unfinished = true
		default:
			if _, err := put[bool](ctx, m.consul, "/v1/session/destroy/"+s.ID, nil, struct{}{}); err != nil {
				return false, err
			}
		}
	}
	return unfinished, err
}

// newAttempt voids every cut-over under way, and gives their locks in Consul back.
func (m *mover) newAttempt(ctx context.Context) (*model.Migration, error) {
	migration, err := m.step(ctx, model.MigrationStep{NewAttempt: true})
	if err != nil {
		return nil, err
	}
	_, err = m.sweepGuards(ctx, migration)
	return migration, err
}
