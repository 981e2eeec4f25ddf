package db

import (
	"slices"
	"strings"
)

// The journal of each tree is bounded by both of these.
const (
	journalKeys  = 8192
	journalBytes = 1 << 20
)

// Moment is a point in the history of the state.
type Moment struct {
	// seq is zero for a moment that is known only by its raft index.
	seq, index uint64
}

// Moment returns this version's.
func (v *View) Moment() Moment { return Moment{v.Seq(), v.Index()} }

// AtIndex is the moment at which any server's View had this Index.
func AtIndex(index uint64) Moment { return Moment{index: index} }

// precedes may also be true for the last commit that m includes.
func (m Moment) precedes(commit *Moment) bool {
	if m.seq > 0 {
		return commit.seq > m.seq
	}
	return commit.index > m.index
}

// journal holds the keys of one tree that changed most recently, oldest first.
type journal struct {
	entries []journalEntry
	bytes   int
	// forgotten is the last commit that lost an entry.
	forgotten *Moment
}

type journalEntry struct {
	key    string
	commit *Moment
}

func (j *journal) add(key string, commit *Moment) {
	j.entries, j.bytes = append(j.entries, journalEntry{key, commit}), j.bytes+len(key)
	for len(j.entries) > journalKeys || j.bytes > journalBytes {
		j.forgotten, j.bytes = j.entries[0].commit, j.bytes-len(j.entries[0].key)
		j.entries[0], j.entries = journalEntry{}, j.entries[1:]
	}
}

// since returns the entries after m, and false if some are forgotten.
func (j *journal) since(m Moment) ([]journalEntry, bool) {
	first := len(j.entries)
	for first > 0 && m.precedes(j.entries[first-1].commit) {
		first--
	}
	return j.entries[first:], j.forgotten == nil || !m.precedes(j.forgotten)
}

// history is what the journals share. A restore breaks it, since it changes rows without saying which.
type history struct {
	// last is the newest commit that changed a key. Its index is zero until settled fills it in.
	last *Moment
	// restored is the seq of the last restore, and resumed the index of the first commit after it. Either may be zero.
	restored, resumed uint64
}

// history lives with the first tree's watches. The caller holds mu.
func (d *DB) history() *history { return &d.watches[0].history }

// settled returns the history with the index of its last commit, which is known only once that is published.
func (d *DB) settled() *history {
	h := d.history()
	if h.last != nil && h.last.index == 0 {
		if h.last.index = d.current.index; h.restored > 0 && h.resumed == 0 {
			h.resumed = h.last.index
		}
	}
	return h
}

// record notes a change of the commit that is about to be published.
func (d *DB) record(c change) {
	h, seq := d.history(), d.current.changes.seq+1
	if h.last == nil || h.last.seq != seq {
		d.settled().last = &Moment{seq: seq}
	}
	d.watches[c.slot].journal.add(c.key, h.last)
}

func (d *DB) forgetHistory() {
	for i := range d.watches {
		d.watches[i].journal = journal{}
	}
	*d.history() = history{restored: d.current.changes.seq + 1}
}

// follows reports whether v came from m by commits alone, as far as this server can tell. The caller holds mu.
func (v *View) follows(m Moment) bool {
	switch h := v.db.settled(); {
	case v.Seq() < h.restored:
		return false
	case m.seq > 0:
		return m.seq >= h.restored && m.seq <= v.Seq()
	case h.restored > 0 && h.resumed == 0:
		return m.index == v.Index()
	default:
		return m.index >= h.resumed && m.index <= v.Index()
	}
}

// Follows reports whether no restore can lie between m and v. A server's start from a snapshot counts as one.
func (v *View) Follows(m Moment) bool {
	v.db.mu.Lock()
	defer v.db.mu.Unlock()
	return v.follows(m)
}

// Disturbed reports whether anything that v has read so far may have changed after m.
func (v *View) Disturbed(m Moment) bool {
	v.db.mu.Lock()
	defer v.db.mu.Unlock()
	return !v.follows(m) || slices.ContainsFunc(v.interests, func(in interest) bool {
		entries, complete := v.db.watches[in.slot].journal.since(m)
		return !complete || slices.ContainsFunc(entries, func(e journalEntry) bool {
			return e.key == in.key || (in.prefix && strings.HasPrefix(e.key, in.key))
		})
	})
}

func (v *View) changed(id *treeID, prefix string, m Moment) (keys []string, known bool) {
	v.db.mu.Lock()
	if known = v.follows(m); known {
		var entries []journalEntry
		entries, known = v.db.watches[v.db.slot(id)].journal.since(m)
		for _, e := range entries {
			if strings.HasPrefix(e.key, prefix) {
				keys = append(keys, e.key)
			}
		}
	}
	v.db.mu.Unlock()
	slices.Sort(keys)
	return slices.Compact(keys), known
}

// Changed lists in order the keys under prefix that were written or deleted between m and v, and perhaps a few
// more. It reports false if m is too long ago. It watches nothing.
func (t *Table[T]) Changed(v *View, prefix string, m Moment) ([]string, bool) {
	return v.changed(t.id, prefix, m)
}

// Changed is Table.Changed for the keys that start with parts. Each is an index key and then a primary key.
func (ix *Index[T]) Changed(v *View, m Moment, parts ...string) ([]string, bool) {
	return v.changed(ix.id, Key(parts...), m)
}

// Parts undoes Key.
func Parts(key string) []string {
	parts := strings.Split(strings.TrimSuffix(key, "\x00"), "\x00")
	for i, p := range parts {
		if strings.Contains(p, "\x01") {
			parts[i] = strings.NewReplacer("\x01\x01", "\x00", "\x01\x02", "\x01").Replace(p)
		}
	}
	return parts
}
