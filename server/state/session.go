package state

import (
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/model"
	"example.com/muster/server/internal/db"
)

// Lease is the TTL of one session. Leases are filed in the order of their creation, so that
// the leader finds the new ones without a look at the rest.
type Lease struct {
	Session string
	TTL     time.Duration
	Index   uint64
}

func leaseKey(index uint64, session string) string { return fmt.Sprintf("%016x%s", index, session) }

var (
	sessionTable = db.NewTable("sessions", func(s *model.Session) string { return s.ID }, sessionsByNode, sessionsByCheck)

	sessionsByNode = db.NewIndex("sessions by node", func(s *model.Session) []string {
		return []string{db.Key(foldName(s.Node))}
	})
	sessionsByCheck = db.NewIndex("sessions by check", func(s *model.Session) (keys []string) {
		for _, id := range s.CheckIDs() {
			keys = append(keys, db.Key(foldName(s.Node), id))
		}
		return keys
	})

	leaseTable = db.NewTable("session_leases", func(l *Lease) string { return leaseKey(l.Index, l.Session) })
)

var (
	// SessionCreate stores a validated session under the ID that the leader chose for it.
	SessionCreate = newCommand(3, capability.V1, applySessionCreate)
	// SessionsEnd ends those of the sessions that still exist.
	SessionsEnd = newCommand(4, capability.V1, applySessionsEnd)
)

// sessionKey gives the one spelling of a session ID.
func sessionKey(id string) string { return strings.ToLower(id) }

// The keys of sessionTombstones.
func endOfSession(id string) string { return "id/" + sessionKey(id) }
func endOnNode(node string) string  { return "node/" + foldName(node) }

// SessionByID returns a session, or nil.
func SessionByID(r db.Reader, id string) *model.Session { return sessionTable.Get(r, sessionKey(id)) }

// SessionInfo returns a list of at most one session, and the index of that answer.
func SessionInfo(r db.Reader, id string) ([]*model.Session, uint64) {
	if s := SessionByID(r, id); s != nil {
		return []*model.Session{s}, s.ModifyIndex
	}
	return nil, deletedAt(r, sessionTombstones, endOfSession(id))
}

// Sessions returns every session, and the index of that answer.
func Sessions(r db.Reader) ([]*model.Session, uint64) {
	return slices.Collect(sessionTable.All(r)), indexIn(r, kvMarks, sessionsMark)
}

// SessionsOfNode returns a node's sessions, and the index of that answer.
func SessionsOfNode(r db.Reader, node string) ([]*model.Session, uint64) {
	sessions := slices.Collect(sessionsByNode.Find(r, foldName(node)))
	index := max(indexIn(r, sessionTombstones, endOnNode(node)), indexIn(r, kvMarks, floorMark))
	for _, s := range sessions {
		index = max(index, s.ModifyIndex)
	}
	return sessions, index
}

// LeasesAfter yields the leases created after a raft index, oldest first.
func LeasesAfter(r db.Reader, index uint64) iter.Seq[*Lease] {
	return leaseTable.From(r, "", leaseKey(index+1, ""))
}

// LeaseCount counts the sessions that have a TTL.
func LeaseCount(r db.Reader) int { return leaseTable.Len(r) }

// WatchRestore returns a watch that fires only when a snapshot replaces the state.
func (s *Store) WatchRestore() *db.Watch {
	v := s.View()
	kvMarks.Get(v, "never written")
	return v.Watch()
}

func applySessionCreate(tx *db.Tx, s model.Session) (done struct{}, err error) {
	if SessionByID(tx, s.ID) != nil {
		return done, fmt.Errorf("session %q exists already", s.ID)
	}
	if NodeByName(tx, s.Node) == nil {
		return done, errMissingNode
	}
	for _, id := range s.CheckIDs() {
		switch c := CheckByID(tx, s.Node, id); {
		case c == nil:
			return done, fmt.Errorf("Missing check '%.200s' registration", id) //nolint:staticcheck // Consul's text.
		case c.Status == model.HealthCritical:
			return done, fmt.Errorf("Check '%s' is in critical state", id)
		}
	}
	s.CreateIndex, s.ModifyIndex = tx.Index(), tx.Index()
	sessionTable.Put(tx, &s)
	kvMarks.Put(tx, &keyedIndex{sessionsMark, tx.Index()})
	if ttl, _ := time.ParseDuration(s.TTL); ttl > 0 {
		leaseTable.Put(tx, &Lease{s.ID, ttl, s.CreateIndex})
	}
	return done, nil
}

func applySessionsEnd(tx *db.Tx, ids []string) (struct{}, error) {
	for _, id := range ids {
		endSession(tx, id)
	}
	return struct{}{}, nil
}

// endSessionsOfNode is called when a node leaves the catalog.
func endSessionsOfNode(tx *db.Tx, node string) {
	for _, s := range slices.Collect(sessionsByNode.Find(tx, foldName(node))) {
		endSession(tx, s.ID)
	}
}

// endSessionsOfCheck is called when a check is removed or turns critical.
func endSessionsOfCheck(tx *db.Tx, node, checkID string) {
	for _, s := range slices.Collect(sessionsByCheck.Find(tx, foldName(node), checkID)) {
		endSession(tx, s.ID)
	}
}

// endSession removes a session, frees or deletes the keys that it holds, and starts their lock delay.
func endSession(tx *db.Tx, id string) {
	s := sessionTable.Delete(tx, sessionKey(id))
	if s == nil {
		return
	}
	leaseTable.Delete(tx, leaseKey(s.CreateIndex, s.ID))
	deleteQueriesOfSession(tx, s.ID)
	sessionTombstones.Put(tx, &keyedIndex{endOfSession(s.ID), tx.Index()})
	sessionTombstones.Put(tx, &keyedIndex{endOnNode(s.Node), tx.Index()})
	kvMarks.Put(tx, &keyedIndex{sessionsMark, tx.Index()})
	for _, e := range slices.Collect(kvBySession.Find(tx, s.ID)) {
		if s.Behavior == model.SessionDelete {
			deleteKey(tx, e.Key)
		} else {
			storeKey(tx, e, model.KVOp{Key: e.Key, Value: e.Value, Flags: e.Flags}, "", e.LockIndex)
		}
		if s.LockDelay > 0 {
			startLockDelay(tx, e.Key, min(s.LockDelay, model.MaxLockDelay))
		}
	}
}
