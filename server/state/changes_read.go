package state

import (
	"cmp"
	"slices"
	"strings"

	"example.com/muster/internal/model"
	"example.com/muster/server/internal/db"
)

// The functions in this file say how a list has changed, at a cost that follows the change and not the list.
// Each watches what the function that gives the whole list does.

// Change is the present state of one row of a list.
type Change[T any] struct {
	// Key sorts as the list does.
	Key string
	// Row is the zero value if Gone.
	Row  T
	Gone bool
}

// Changes brings a list up to date. It may name rows that are as they were, or never were in the list.
type Changes[T any] struct {
	// Rows is sorted by key.
	Rows []Change[T]
	// Index is the list's index now, unless it was higher before.
	Index uint64
}

// KVChanges says what has happened under prefix since m. It reports false if that is no longer known.
func KVChanges(v *db.View, prefix string, m db.Moment) (Changes[*model.KVEntry], bool) {
	keys, known := kvTable.Changed(v, prefix, m)
	if !known {
		return Changes[*model.KVEntry]{}, false
	}
	_, _ = kvTable.Prefix(v, prefix), kvTombstones.Prefix(v, prefix)
	out, r := Changes[*model.KVEntry]{Index: indexIn(v, kvMarks, floorMark)}, v.Untracked()
	for _, key := range keys {
		e, index := KVGet(r, key)
		out.Rows, out.Index = append(out.Rows, Change[*model.KVEntry]{key, e, e == nil}), max(out.Index, index)
	}
	return out, true
}

// KVSince lists in order the keys under prefix that were written or deleted after an index, the latter with only
// their name and the index of the deletion. It reports false if deletions since then may have been forgotten.
// It calls visit for each row that it looks at.
func KVSince(v *db.View, prefix string, index uint64, visit func()) ([]model.KVChange, bool) {
	m, out := db.AtIndex(index), []model.KVChange{}
	if index < indexIn(v, kvMarks, floorMark) || !v.Follows(m) {
		return nil, false
	}
	r := v.Untracked()
	add := func(key string) {
		switch e, at := KVGet(r, key); {
		case at <= index:
		case e != nil:
			out = append(out, model.KVChange{KVEntry: *e})
		default:
			out = append(out, model.KVChange{KVEntry: model.KVEntry{Key: key, ModifyIndex: at}, Deleted: true})
		}
	}
	entries, tombstones := kvTable.Prefix(v, prefix), kvTombstones.Prefix(v, prefix)
	if keys, known := kvTable.Changed(v, prefix, m); known {
		for _, key := range keys {
			visit()
			add(key)
		}
		return out, true
	}
	for e := range entries {
		if visit(); e.ModifyIndex > index {
			add(e.Key)
		}
	}
	for t := range tombstones {
		if visit(); t.Index > index && kvTable.Get(r, t.Key) == nil {
			add(t.Key)
		}
	}
	slices.SortFunc(out, func(a, b model.KVChange) int { return strings.Compare(a.Key, b.Key) })
	return out, true
}

// InstanceKey is the Change.Key of an instance.
func InstanceKey(node, id string) string { return db.Key(foldName(node), id) }

// InstanceChanges is KVChanges for ServiceInstances. It calls visit for each row that it looks at.
func InstanceChanges(v *db.View, service string, m db.Moment, visit func()) (Changes[Instance], bool) {
	r, name := v.Untracked(), foldName(service)
	rows, known := instanceChanges(r, name, m, nil, visit, func(in *instance) Instance {
		return Instance{nodeTable.Get(r, in.Node), &in.Service}
	})
	return Changes[Instance]{rows, serviceNodes.indexOf(v, name)}, known
}

// HealthChanges is InstanceChanges for ServiceHealth.
func HealthChanges(v *db.View, service string, m db.Moment, visit func()) (Changes[model.CheckServiceNode], bool) {
	r, name := v.Untracked(), foldName(service)
	owners, ownersKnown := checksByOwner.Changed(r, m)
	rows, known := instanceChanges(r, name, m, owners, visit, func(in *instance) model.CheckServiceNode { return healthOf(r, in) })
	return Changes[model.CheckServiceNode]{rows, serviceHealth.indexOf(v, name)}, known && ownersKnown
}

// instanceChanges finds the instances that changed, or whose node did, or that own a check among the keys of checksByOwner.
func instanceChanges[T any](r *db.View, name string, m db.Moment, owners []string, visit func(), row func(*instance) T) ([]Change[T], bool) {
	own, ownKnown := instancesByName.Changed(r, m, name)
	nodes, nodesKnown := nodeTable.Changed(r, "", m)
	if !ownKnown || !nodesKnown {
		return nil, false
	}
	var changes []Change[T]
	add := func(parts ...string) {
		visit()
		for in := range instancesByName.Find(r, parts...) {
			visit()
			changes = append(changes, Change[T]{Key: db.Key(in.Node, in.Service.ID), Row: row(in)})
		}
	}
	for _, key := range owners {
		if p := db.Parts(key); p[1] == "" {
			nodes = append(nodes, p[0])
		} else {
			add(name, p[0], p[1])
		}
	}
	slices.Sort(nodes)
	for _, node := range slices.Compact(nodes) {
		add(name, node)
	}
	for _, key := range own {
		p, before := db.Parts(key), len(changes)
		if add(p...); len(changes) == before {
			changes = append(changes, Change[T]{Key: db.Key(p[1:]...), Gone: true})
		}
	}
	slices.SortFunc(changes, func(a, b Change[T]) int { return cmp.Compare(a.Key, b.Key) })
	return slices.CompactFunc(changes, func(a, b Change[T]) bool { return a.Key == b.Key }), true
}
