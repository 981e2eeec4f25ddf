package state

import (
	"iter"

	"example.com/muster/internal/model"
	"example.com/muster/server/internal/db"
)

// CountAllInstances is for AllHealth.
func CountAllInstances(v *db.View) int { return instanceTable.Len(v.Untracked()) }

// AllHealth yields every instance with its checks, by its service's folded name.
func AllHealth(v *db.View) (iter.Seq2[string, model.CheckServiceNode], uint64) {
	r := v.Untracked()
	return func(yield func(string, model.CheckServiceNode) bool) {
		for in := range instancesByName.Find(r) {
			if !yield(foldName(in.Service.Service), healthOf(r, in)) {
				return
			}
		}
	}, max(allInstances.index(v), allNodes.index(v), allChecks.index(v))
}

// HeldKeys yields the keys that sessions hold, by session. It reads no other key, and so is not woken by one.
// A release leaves no row to take an index from, so the index is that of the whole state.
func HeldKeys(v *db.View) (iter.Seq[*model.KVEntry], uint64) { return kvBySession.Find(v), v.Index() }
