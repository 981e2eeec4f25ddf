package state

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"iter"
	"slices"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/internal/db"
)

const (
	// maxCuts bounds what each write of a key costs during a migration.
	maxCuts         = 1024
	maxDeletedLocks = 256
)

type migrationRow struct {
	Migration *model.Migration `since:"2" codec:",omitempty"`
}

var migrationTable = db.NewTable("migration", func(*migrationRow) string { return "" })

// MigrationStep applies one step of a move from Consul, and returns the migration after it.
var MigrationStep = newCommand(120, capability.V2, applyMigrationStep)

// Migration returns the move from Consul that is under way, or nil.
func Migration(r db.Reader) *model.Migration {
	if row := migrationTable.Get(r, ""); row != nil {
		return row.Migration
	}
	return nil
}

// Ownership is equal for two states in which Consul owns the same keys. It is empty with no migration under way.
func Ownership(r db.Reader) string {
	m := Migration(r)
	if m == nil {
		return ""
	}
	sum := sha256.New()
	for _, cut := range m.Cuts {
		fmt.Fprintf(sum, "%q", cut.Prefix)
	}
	return fmt.Sprintf("%.64s-%.8x", m.ID, sum.Sum(nil))
}

// requireOwned refuses an operation that Consul must decide. For a tree, every key that could be in it must be Muster's.
//
// No session of this cluster ever holds a key that Consul owns, so the end of one needs no such check.
func requireOwned(r db.Reader, op model.KVOp) error {
	m := Migration(r)
	if m == nil || m.CutOf(op.Key) != nil {
		return nil
	}
	what := "the key"
	if op.Verb == model.KVDeleteTree {
		what = "keys under"
	}
	return rpc.Errorf(rpc.Conflict, "Consul still owns %s %.200q, and this cluster has only a copy; send the request to Consul, or move the prefix with 'agent migrate cutover'", what, op.Key)
}

func migrationConflict(format string, args ...any) error {
	return rpc.Errorf(rpc.Conflict, format, args...)
}

func applyMigrationStep(tx *db.Tx, q model.MigrationStep) (_ *model.Migration, err error) {
	old := Migration(tx)
	if old == nil && q.Begin != nil {
		return beginMigration(tx, q.ID, *q.Begin)
	}
	if old == nil || old.ID != q.ID {
		return nil, migrationConflict("that migration is not under way; 'agent migrate status' shows whether another is")
	}
	m := *old
	switch {
	case q.Servers != nil:
		if !m.From(q.Servers) {
			return nil, migrationConflict("the migration under way is from another Consul cluster")
		}
		m.Servers = q.Servers
	case q.Keys != nil:
		err = copyKeys(tx, &m, q.Keys)
	case q.Mirror != nil:
		return old, editMirrors(tx, q.Mirror)
	case q.Objects != nil:
		if m.Complete() || q.Objects.Revision != m.Revision {
			return nil, migrationConflict("the ACLs and queries have been cut over, or copied by another run, since these were read")
		}
		m.Revision++
		err = followObjects(tx, q.Objects.Objects)
	case q.NewAttempt:
		m.Attempt++
	case q.CutOver != nil:
		err = cutOver(tx, &m, q.CutOver)
	default:
		return nil, endMigration(tx, old, q.End)
	}
	migrationTable.Put(tx, &migrationRow{&m})
	return &m, err
}

func beginMigration(tx *db.Tx, id string, q model.Migration) (*model.Migration, error) {
	m := &model.Migration{ID: id, Servers: q.Servers, Cuts: q.Cuts}
	if id == "" || len(m.Servers) == 0 || len(m.Cuts) > maxCuts || m.Complete() {
		return nil, rpc.Errorf(rpc.Invalid, "a migration needs an ID, Consul's servers, and at most %d prefixes to keep, none of them empty", maxCuts)
	}
	for e := range copies(tx, m, "") {
		return nil, migrationConflict("this cluster already has the key %.200q, which following Consul would replace or delete; delete it, or name its prefix with -keep", e.Key)
	}
	migrationTable.Put(tx, &migrationRow{m})
	return m, nil
}

// copies yields the keys under prefix that Consul owns.
func copies(r db.Reader, m *model.Migration, prefix string) iter.Seq[*model.KVEntry] {
	return func(yield func(*model.KVEntry) bool) {
		for e := range kvTable.Prefix(r, prefix) {
			if m.CutOf(e.Key) == nil && !yield(e) {
				return
			}
		}
	}
}

func copyKeys(tx *db.Tx, m *model.Migration, changes []model.KVChange) error {
	for _, c := range changes {
		switch {
		case c.Key == "" || (c.Session != "" && c.Session != model.HeldInConsul):
			return rpc.Errorf(rpc.Invalid, "a copied key needs a name, and cannot be held by a session")
		case m.CutOf(c.Key) != nil:
		case c.Deleted:
			if old := kvTable.Get(tx, c.Key); old != nil && (old.LockIndex > 0 || old.Session != "") {
				others := slices.DeleteFunc(slices.Clone(m.DeletedLocks), func(key string) bool { return key == c.Key })
				m.DeletedLocks = append(others[max(0, len(others)-maxDeletedLocks+1):], c.Key)
			}
			deleteKey(tx, c.Key)
		default:
			storeKey(tx, kvTable.Get(tx, c.Key), model.KVOp{Key: c.Key, Value: c.Value, Flags: c.Flags}, c.Session, c.LockIndex)
		}
	}
	return nil
}

// cutOver compares and changes the owner in one entry, so no copy that is late or stale can come between the two.
func cutOver(tx *db.Tx, m *model.Migration, q *model.MigrationCutOver) error {
	prefix := q.Cut.Prefix
	switch {
	case q.Cut.Attempt != m.Attempt || m.CutOf(prefix) != nil:
		return migrationConflict("another cut-over has begun since this one did")
	case len(m.Cuts) >= maxCuts && prefix != "":
		return migrationConflict("%d prefixes have been cut over, which is the limit; cut over the rest with -all", len(m.Cuts))
	case q.Cut.Index >= tx.Index():
		return migrationConflict("Consul's index is ahead of this cluster's, so a fencing token could be given twice")
	case prefix == "" && q.Revision != m.Revision:
		return migrationConflict("the copied ACLs or queries have changed since they were compared")
	case !bytes.Equal(q.Digest, model.DigestKeys(copies(tx, m, prefix))):
		return migrationConflict("the keys under %.200q differ from Consul's", prefix)
	}
	freeCopies(tx, m, prefix)
	m.Cuts = append(slices.Clip(m.Cuts), q.Cut)
	return nil
}

// freeCopies stops showing keys as held in Consul, which wakes whoever waits for them.
func freeCopies(tx *db.Tx, m *model.Migration, prefix string) {
	for _, e := range slices.Collect(copies(tx, m, prefix)) {
		storeKey(tx, e, model.KVOp{Key: e.Key, Value: e.Value, Flags: e.Flags}, "", e.LockIndex)
	}
}

func endMigration(tx *db.Tx, m *model.Migration, how model.MigrationEnd) error {
	switch how {
	case model.MigrationFinish:
		if !m.Complete() {
			return migrationConflict("Consul still owns keys, the ACLs and the queries; run 'agent migrate cutover -all' first")
		}
	case model.MigrationSeize:
		// A holder may not have noticed yet that Consul is gone.
		for _, e := range slices.Collect(copies(tx, m, "")) {
			if e.Session != "" {
				startLockDelay(tx, e.Key, model.DefaultLockDelay)
			}
		}
		freeCopies(tx, m, "")
	case model.MigrationAbort:
		for _, e := range slices.Collect(copies(tx, m, "")) {
			deleteKey(tx, e.Key)
		}
	default:
		return rpc.Errorf(rpc.Invalid, "the step of the migration is empty or unknown")
	}
	migrationTable.Delete(tx, "")
	keep := how != model.MigrationAbort
	// After an abort, the next migration must still know which tokens to revoke.
	if keep || m.Complete() {
		forgetCopies(tx)
	}
	return endMirrors(tx, keep)
}
