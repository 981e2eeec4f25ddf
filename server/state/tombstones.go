package state

import (
	"example.com/muster/internal/capability"
	"example.com/muster/server/internal/db"
)

// keyedIndex records the raft index at which something last happened to Key.
type keyedIndex struct {
	Key   string `codec:"k"`
	Index uint64 `codec:"i"`
}

func newIndexTable(name string) *db.Table[keyedIndex] {
	return db.NewTable(name, func(t *keyedIndex) string { return t.Key })
}

// A tombstone gives a deletion an index. It stays when its key is written again, which KVKeys relies on.
var (
	kvTombstones      = newIndexTable("kv_tombstones")
	sessionTombstones = newIndexTable("session_tombstones")
	kvMarks           = newIndexTable("kv_marks")
)

// The rows of kvMarks.
const (
	// floorMark is the newest reaped tombstone. It stands in for them all, so that no index goes back.
	floorMark = "floor"
	// sessionsMark is the last time that a session began or ended.
	sessionsMark = "sessions"
)

func indexIn(r db.Reader, table *db.Table[keyedIndex], key string) uint64 {
	if row := table.Get(r, key); row != nil {
		return row.Index
	}
	return 0
}

// deletedAt returns an index no older than the last deletion of key.
func deletedAt(r db.Reader, tombstones *db.Table[keyedIndex], key string) uint64 {
	if index := indexIn(r, tombstones, key); index > 0 {
		return index
	}
	return indexIn(r, kvMarks, floorMark)
}

// deletedUnder returns an index no older than the last deletion of any key under prefix.
func deletedUnder(r db.Reader, prefix string) uint64 {
	index := indexIn(r, kvMarks, floorMark)
	for t := range kvTombstones.Prefix(r, prefix) {
		index = max(index, t.Index)
	}
	return index
}

// Reap is one step of removing tombstones. Steps are short, so that other writes are not held up.
type Reap struct {
	// UpTo is the index of the newest tombstone that may go.
	UpTo uint64
	// Limit is how many rows the step looks at.
	Limit int
	// Table and From say where to resume. They are zero at first.
	Table int
	From  string
}

// TombstonesReap removes old tombstones and lapsed lock delays. It returns the next step, or nil.
var TombstonesReap = newCommand(2, capability.V1, applyReap)

// HasTombstones reports whether TombstonesReap could find anything to remove.
func HasTombstones(r db.Reader) bool {
	return kvTombstones.Len(r)+sessionTombstones.Len(r)+lockDelayTable.Len(r) > 0
}

func applyReap(tx *db.Tx, q Reap) (*Reap, error) {
	if q.Table == 0 && q.From == "" {
		reapLockDelays(tx)
	}
	tables := []*db.Table[keyedIndex]{kvTombstones, sessionTombstones}
	for budget := max(q.Limit, 1); q.Table < len(tables); q.Table, q.From = q.Table+1, "" {
		var old []*keyedIndex
		paused := false
		for t := range tables[q.Table].From(tx, "", q.From) {
			if paused = budget == 0; paused {
				q.From = t.Key
				break
			}
			if budget--; t.Index <= q.UpTo {
				old = append(old, t)
			}
		}
		for _, t := range old {
			tables[q.Table].Delete(tx, t.Key)
			if t.Index > indexIn(tx, kvMarks, floorMark) {
				kvMarks.Put(tx, &keyedIndex{floorMark, t.Index})
			}
		}
		if paused {
			return &q, nil
		}
	}
	return nil, nil
}
