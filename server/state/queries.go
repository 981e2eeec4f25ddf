package state

import (
	"errors"
	"fmt"
	"slices"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/model"
	"example.com/muster/server/internal/db"
)

// MaxQueryName is the longest name of a prepared query, in bytes. No DNS name is longer.
const MaxQueryName = 255

var (
	queryTable = db.NewTable("queries", func(q *model.PreparedQuery) string { return foldName(q.ID) }, queriesByName, queriesBySession).Marking(allQueries.touch)

	// queriesByName also holds the template with the empty name, which matches everything.
	queriesByName = db.NewIndex("queries by name", func(q *model.PreparedQuery) []string {
		if q.Name == "" && !q.IsTemplate() {
			return nil
		}
		return []string{db.Key(foldName(q.Name))}
	})
	queriesBySession = db.NewIndex("queries by session", func(q *model.PreparedQuery) []string {
		if q.Session == "" {
			return nil
		}
		return []string{db.Key(foldName(q.Session))}
	})
)

// The commands on prepared queries.
var (
	// QuerySet takes a valid query that has an ID.
	QuerySet = newCommand(25, capability.V1, applyQuerySet)
	// QueryDelete takes an ID.
	QueryDelete = newCommand(26, capability.V1, func(tx *db.Tx, id string) (struct{}, error) {
		deleteQuery(tx, id)
		return struct{}{}, nil
	})
)

func applyQuerySet(tx *db.Tx, q model.PreparedQuery) (done struct{}, err error) {
	old, namesake := QueryByID(tx, q.ID), queriesByName.First(tx, foldName(q.Name))
	switch {
	case namesake != nil && namesake != old && q.Name != "":
		return done, fmt.Errorf("name '%s' aliases an existing query name", q.Name)
	case namesake != nil && namesake != old && q.IsTemplate():
		return done, errors.New("a query template with an empty name already exists")
	case QueryByID(tx, q.Name) != nil:
		return done, fmt.Errorf("name '%s' aliases an existing query ID", q.Name)
	case q.Session != "" && SessionByID(tx, q.Session) == nil:
		return done, fmt.Errorf("invalid session %q", q.Session)
	case old == nil:
		q.RaftIndex = stamp(tx, 0)
	default:
		q.RaftIndex = stamp(tx, old.CreateIndex)
	}
	queryTable.Put(tx, &q)
	return done, nil
}

func deleteQuery(tx *db.Tx, id string) { queryTable.Delete(tx, foldName(id)) }

// deleteQueriesOfSession removes the queries that are bound to a session that has ended.
func deleteQueriesOfSession(tx *db.Tx, session string) {
	for _, q := range slices.Collect(queriesBySession.Find(tx, foldName(session))) {
		deleteQuery(tx, q.ID)
	}
}

// QueryByID returns a prepared query, or nil.
func QueryByID(r db.Reader, id string) *model.PreparedQuery { return queryTable.Get(r, foldName(id)) }

// QueryByName returns the query with this name, or else the template with the longest name that starts it, or nil.
func QueryByName(r db.Reader, name string) *model.PreparedQuery {
	name = foldName(name)
	for n := min(len(name), MaxQueryName); n >= 0; n-- {
		if q := queriesByName.First(r, name[:n]); q != nil && (n == len(name) || q.IsTemplate()) {
			return q
		}
	}
	return nil
}

// Queries lists all prepared queries by ID.
func Queries(r db.Reader) []*model.PreparedQuery { return rowsOf(queryTable.All(r)) }

// QueriesIndex is the index of the last change to any prepared query.
func QueriesIndex(r db.Reader) uint64 { return allQueries.index(r) }
