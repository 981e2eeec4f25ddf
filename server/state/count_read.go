package state

import (
	"iter"
	"strings"

	"example.com/muster/internal/model"
	"example.com/muster/server/internal/db"
)

// The functions in this file tell, cheaply, how many rows a read would go through. They watch nothing.

// countLimit is where counting stops. It is enough to tell that a read is large.
const countLimit = 4096

func countRows[T any](rows iter.Seq[*T]) (n int) {
	for range rows {
		if n++; n == countLimit {
			break
		}
	}
	return n
}

// CountKeys is for KVList. Tombstones are only glanced at, and count for less.
func CountKeys(v *db.View, prefix string) int {
	return countRows(kvTable.Prefix(v.Untracked(), prefix)) + CountTombstones(v, prefix)
}

// CountTombstones is for KVKeys, whose other work depends on the separator.
func CountTombstones(v *db.View, prefix string) int {
	return countRows(kvTombstones.Prefix(v.Untracked(), prefix)) / 2
}

// CountInstances is for the reads of one service.
func CountInstances(v *db.View, service string) int {
	return countRows(instancesByName.Find(v.Untracked(), foldName(service)))
}

// CountNodes is for Nodes.
func CountNodes(v *db.View, meta map[string]string) (most int) {
	if len(meta) == 0 {
		return nodeTable.Len(v.Untracked())
	}
	for key, value := range meta {
		if most = max(most, countRows(nodesByMeta.Find(v.Untracked(), key, value))); most == countLimit {
			break
		}
	}
	return most
}

// CountNames is for ServiceNames.
func CountNames(v *db.View) int { return nameTable.Len(v.Untracked()) }

// CountChecks is for ChecksInState.
func CountChecks(v *db.View, status string, meta map[string]string) int {
	switch status = strings.ToLower(status); {
	case len(meta) > 0:
		return CountNodes(v, meta)
	case status == model.HealthAny:
		return checkTable.Len(v.Untracked())
	}
	return countRows(checksByStatus.Find(v.Untracked(), status))
}

// KVTreeSize returns roughly how many bytes the entries under prefix take in a reply. It stops once past limit.
func KVTreeSize(v *db.View, prefix string, limit int) (size int) {
	const entryFields = 128
	for e := range kvTable.Prefix(v.Untracked(), prefix) {
		if size += entryFields + len(e.Key) + len(e.Value); size > limit {
			break
		}
	}
	return size
}
