package endpoint

import (
	"slices"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/internal/db"
	"example.com/muster/server/state"
)

func kvSharing() dispatch.Sharing[string, *model.KVEntry] {
	return dispatch.Sharing[string, *model.KVEntry]{
		Covers: func(prefix string) []acl.Need { return []acl.Need{readTree(acl.Key, prefix)} },
		Changes: func(c *dispatch.Context, prefix string, since db.Moment) (state.Changes[*model.KVEntry], bool) {
			changes, known := state.KVChanges(c.View, prefix, since)
			c.Visit(len(changes.Rows))
			return changes, known
		},
		Key: func(e *model.KVEntry) string { return e.Key },
	}
}

func kvChanges(c *dispatch.Context, q calls.KVChangesRequest) ([]model.KVChange, uint64, error) {
	tooOld := func(why string) ([]model.KVChange, uint64, error) {
		return nil, 0, rpc.Errorf(rpc.Gone, "the changes since index %d are not known, because %s; list the keys again, without an index", q.Since, why)
	}
	switch since := db.AtIndex(q.Since); {
	case !c.View.Follows(since):
		return tooOld("this server's state was loaded from a snapshot after it, or never had it")
	case c.View.Disturbed(since):
		// All that has been read so far is the token, with its roles and policies. Keys may have come into or gone out of sight.
		return tooOld("the token's rights may have changed")
	}
	changes, known := state.KVSince(c.View, q.Prefix, q.Since, func() { c.Visit(1) })
	if !known {
		return tooOld("deletions that old have been forgotten")
	}
	changes = slices.DeleteFunc(changes, func(change model.KVChange) bool { return !c.Sees(acl.Read(acl.Key, change.Key)) })
	index := q.Since
	for _, change := range changes {
		index = max(index, change.ModifyIndex)
	}
	return changes, index, nil
}
