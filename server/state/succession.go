package state

import (
	"slices"
	"strconv"
	"time"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/model"
	"example.com/muster/server/internal/db"
)

// Succession founds a cluster on the backup of one that is lost, and that went on for an unknown time after it.
type Succession struct {
	// Floor is above every index that the lost cluster can have reached.
	Floor uint64
	Claim BackupClaim
	// From is nil if the state is empty.
	From *model.BackupRestore
}

type restoration struct {
	From *model.BackupRestore `since:"2" codec:",omitempty"`
}

var restorations = db.NewTable("restoration", func(*restoration) string { return "" })

// RestoredFrom returns the archive that the cluster was founded from, or nil.
func RestoredFrom(r db.Reader) *model.BackupRestore {
	if row := restorations.Get(r, ""); row != nil {
		return row.From
	}
	return nil
}

// lockFloorMark is the row of kvMarks that every new LockIndex is above.
const lockFloorMark = "locks"

func nextLockIndex(r db.Reader, last uint64) uint64 {
	return max(last, indexIn(r, kvMarks, lockFloorMark)) + 1
}

// Succeed turns a scratch store, which raft does not drive, into the new cluster's first state. It is as if one entry
// at the floor had ended every session and rewritten everything else: the lost cluster may have given any lock to
// another holder, and shown a watcher any later value.
func (s *Store) Succeed(q Succession) {
	tx := s.db.Begin()
	_ = tx.Step(q.Floor, time.Unix(0, 0).UTC(), func() error {
		// Every founder has this level, and with it the new leader times the lock delays in full.
		levelTable.Put(tx, &clusterLevel{max(Level(tx), capability.V2)})
		// The backup lacks the lost cluster's last writes, and remembers locks as won that end here.
		beginMemory(tx)
		for _, session := range slices.Collect(sessionTable.All(tx)) {
			endSession(tx, session.ID)
		}
		restampKV(tx)
		restampCatalog(tx)
		aclTouch(tx)
		backupClaims.Put(tx, &q.Claim)
		restorations.Put(tx, &restoration{q.From})
		return nil
	})
	tx.Commit()
}

func restampKV(tx *db.Tx) {
	for _, e := range slices.Collect(kvTable.All(tx)) {
		next := *e
		next.ModifyIndex = tx.Index()
		kvTable.Put(tx, &next)
	}
	for _, table := range []*db.Table[keyedIndex]{kvTombstones, sessionTombstones} {
		for _, t := range slices.Collect(table.All(tx)) {
			table.Delete(tx, t.Key)
		}
	}
	for _, key := range []string{floorMark, sessionsMark, lockFloorMark} {
		kvMarks.Put(tx, &keyedIndex{key, tx.Index()})
	}
}

func restampCatalog(tx *db.Tx) {
	for _, m := range slices.Collect(markTable.All(tx)) {
		setMark(tx, m.Key)
	}
	for _, t := range []topic{allNodes, allNames, allInstances, allChecks, allCoordinates, allQueries} {
		t.touch(tx)
	}
	touchName(tx, model.HealthPassing, checksInState)
	touchName(tx, model.HealthWarning, checksInState)
	touchName(tx, model.HealthCritical, checksInState)
	// These stand for the names that only the lost cluster knew.
	for bucket := range goneBuckets {
		setMark(tx, "gone/"+strconv.Itoa(bucket))
	}
}
