package state

import (
	"strings"

	"example.com/muster/internal/model"
	"example.com/muster/server/internal/db"
)

// KVGet returns a key, or nil, and the index of that answer.
func KVGet(r db.Reader, key string) (*model.KVEntry, uint64) {
	if e := kvTable.Get(r, key); e != nil {
		return e, e.ModifyIndex
	}
	return nil, deletedAt(r, kvTombstones, key)
}

// KVList returns the visible entries under prefix, and the index of that answer.
func KVList(r db.Reader, prefix string, visible func(key string) bool) ([]*model.KVEntry, uint64) {
	var entries []*model.KVEntry
	index := deletedUnder(r, prefix)
	for e := range kvTable.Prefix(r, prefix) {
		index = max(index, e.ModifyIndex)
		if visible(e.Key) {
			entries = append(entries, e)
		}
	}
	return entries, index
}

// KVKeys returns the visible keys under prefix, each cut after the first separator beyond the prefix.
//
// It skips the rest of a folder after the first visible key. That key's index is enough: it is no older
// than the folder, and it can give way only to a newer key or by leaving a newer tombstone.
func KVKeys(v *db.View, prefix, separator string, visible func(key string) bool) ([]string, uint64) {
	var keys []string
	index := deletedUnder(v, prefix)
	// The first scan watches the whole prefix.
	r, untracked := v, v.Untracked()
	for start, more := prefix, true; more; r = untracked {
		more = false
		for e := range kvTable.From(r, prefix, start) {
			index = max(index, e.ModifyIndex)
			if !visible(e.Key) {
				continue
			}
			at := strings.Index(e.Key[len(prefix):], separator)
			if separator == "" || at < 0 {
				keys = append(keys, e.Key)
				continue
			}
			folder := e.Key[:len(prefix)+at+len(separator)]
			keys = append(keys, folder)
			start, more = keyAfterTree(folder)
			break
		}
	}
	return keys, index
}

// keyAfterTree returns the lowest key above all that start with prefix, if there is one.
func keyAfterTree(prefix string) (string, bool) {
	for i := len(prefix) - 1; i >= 0; i-- {
		if prefix[i] != 0xff {
			return prefix[:i] + string([]byte{prefix[i] + 1}), true
		}
	}
	return "", false
}
