package state

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/model"
	"example.com/muster/server/internal/db"
)

var (
	kvTable = db.NewTable("kv", func(e *model.KVEntry) string { return e.Key }, kvBySession)

	kvBySession = db.NewIndex("keys by session", func(e *model.KVEntry) []string {
		if e.Session == "" {
			return nil
		}
		return []string{db.Key(e.Session)}
	})
)

// KVApply runs one writing verb, and reports whether its condition held.
var KVApply = newCommand(1, capability.V1, applyKV)

func applyKV(tx *db.Tx, op model.KVOp) (bool, error) {
	if err := requireOwned(tx, op); err != nil {
		return false, err
	}
	switch op.Verb {
	case model.KVSet, model.KVCAS:
		old := kvTable.Get(tx, op.Key)
		if op.Verb == model.KVCAS && op.Index != modifyIndexOf(old) {
			return false, nil
		}
		// As in Consul, a plain write keeps the holder and restarts LockIndex.
		storeKey(tx, old, op, holderOf(old), 0)
	case model.KVLock:
		return lockKey(tx, op)
	case model.KVUnlock:
		return unlockKey(tx, op)
	case model.KVDelete:
		deleteKey(tx, op.Key)
	case model.KVDeleteCAS:
		if old := kvTable.Get(tx, op.Key); old != nil && old.ModifyIndex != op.Index {
			return false, nil
		}
		deleteKey(tx, op.Key)
	case model.KVDeleteTree:
		for _, e := range slices.Collect(kvTable.Prefix(tx, op.Key)) {
			deleteKey(tx, e.Key)
		}
	default:
		return false, fmt.Errorf("unknown KV verb %q", op.Verb)
	}
	return true, nil
}

func modifyIndexOf(e *model.KVEntry) uint64 {
	if e == nil {
		return 0
	}
	return e.ModifyIndex
}

func holderOf(e *model.KVEntry) string {
	if e == nil {
		return ""
	}
	return e.Session
}

// storeKey replaces old, which may be nil. A write that changes nothing keeps the old index and wakes nobody.
func storeKey(tx *db.Tx, old *model.KVEntry, op model.KVOp, holder string, lockIndex uint64) {
	created := tx.Index()
	if old != nil {
		if old.Flags == op.Flags && old.Session == holder && old.LockIndex == lockIndex && bytes.Equal(old.Value, op.Value) {
			return
		}
		created = old.CreateIndex
	}
	if len(op.Value) == 0 {
		op.Value = nil
	}
	kvTable.Put(tx, &model.KVEntry{
		Key: op.Key, Value: op.Value, Flags: op.Flags, Session: holder, LockIndex: lockIndex,
		CreateIndex: created, ModifyIndex: tx.Index(),
	})
}

func deleteKey(tx *db.Tx, key string) {
	if old := kvTable.Delete(tx, key); old != nil {
		kvTombstones.Put(tx, &keyedIndex{old.Key, tx.Index()})
	}
}

var errMissingSession = errors.New("missing session")

func lockKey(tx *db.Tx, op model.KVOp) (bool, error) {
	if op.Session == "" {
		return false, errMissingSession
	}
	session := SessionByID(tx, op.Session)
	if session == nil {
		return false, fmt.Errorf("invalid session %.64q", op.Session)
	}
	old := kvTable.Get(tx, op.Key)
	switch holder := holderOf(old); {
	case holder == session.ID:
		storeKey(tx, old, op, holder, old.LockIndex)
	case holder != "" || lockDelayed(tx, op.Key):
		return false, nil
	case old == nil:
		storeKey(tx, nil, op, session.ID, nextLockIndex(tx, 0))
	default:
		storeKey(tx, old, op, session.ID, nextLockIndex(tx, old.LockIndex))
	}
	return true, nil
}

func unlockKey(tx *db.Tx, op model.KVOp) (bool, error) {
	if op.Session == "" {
		return false, errMissingSession
	}
	old := kvTable.Get(tx, op.Key)
	if holderOf(old) != sessionKey(op.Session) {
		return false, nil
	}
	storeKey(tx, old, op, "", old.LockIndex)
	return true, nil
}
