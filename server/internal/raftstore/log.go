package raftstore

import (
	"fmt"
	"slices"
	"sort"
	"sync"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/notify"
)

const (
	// The cache holds the newest entries, up to both bounds.
	cachedEntries = 512
	cachedBytes   = 16 << 20
	// entryOverhead is about what a backend adds to an entry.
	entryOverhead = 64
)

// outline is what is known of an entry without reading it.
type outline struct {
	term uint64
	// total counts the log's bytes up to the end of this entry, from an arbitrary start.
	total int64
	size  int32
	kind  raft.LogType
}

// Log is the raft.LogStore. Raft bounds everything by the number of entries, so this keeps the count of bytes.
type Log struct {
	backend   raft.LogStore
	snapshots *Snapshots
	brief     int
	writing   notify.Mutex

	mu       sync.RWMutex
	first    uint64
	outlines []outline
	// configurations holds the indexes of the entries of that kind.
	configurations []uint64
	// cache ends where the log does.
	cache []*raft.Log
}

func newLog(backend raft.LogStore, snapshots *Snapshots, brief int) (*Log, error) {
	l := &Log{backend: backend, snapshots: snapshots, brief: brief}
	first, err := backend.FirstIndex()
	if err != nil {
		return nil, err
	}
	last, err := backend.LastIndex()
	for index := max(first, 1); index <= last && err == nil; index++ {
		var entry raft.Log
		if err = backend.GetLog(index, &entry); err == nil {
			l.outline(&entry)
		}
	}
	return l, err
}

// outline notes a new last entry. The caller holds mu.
func (l *Log) outline(e *raft.Log) {
	o := outline{term: e.Term, size: int32(len(e.Data) + entryOverhead), kind: e.Type}
	if o.total = int64(o.size); len(l.outlines) == 0 {
		l.first = e.Index
	} else {
		o.total += l.outlines[len(l.outlines)-1].total
	}
	l.outlines = append(l.outlines, o)
	if e.Type == raft.LogConfiguration {
		l.configurations = append(l.configurations, e.Index)
	}
}

// IsMonotonic tells raft to empty the log when it installs a snapshot, since a WAL can hold no gap.
func (*Log) IsMonotonic() bool { return true }

// bounds returns zeros for an empty log.
func (l *Log) bounds() (first, last uint64) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if len(l.outlines) == 0 {
		return 0, 0
	}
	return l.first, l.first + uint64(len(l.outlines)) - 1
}

// FirstIndex is 0 for an empty log.
func (l *Log) FirstIndex() (uint64, error) {
	first, _ := l.bounds()
	return first, nil
}

// LastIndex is 0 for an empty log.
func (l *Log) LastIndex() (uint64, error) {
	_, last := l.bounds()
	return last, nil
}

// find returns an entry's outline and, if it is cached, the entry.
func (l *Log) find(index uint64) (o outline, cached *raft.Log, ok bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	i := index - l.first
	if index < l.first || i >= uint64(len(l.outlines)) {
		return o, nil, false
	}
	if at := int(i) - (len(l.outlines) - len(l.cache)); at >= 0 {
		cached = l.cache[at]
	}
	return l.outlines[i], cached, true
}

func (l *Log) termAt(index uint64) (uint64, bool) {
	o, _, ok := l.find(index)
	return o.term, ok
}

// after returns the log's end, and whether the log is empty or goes on from the snapshot.
func (l *Log) after(snapshot Position) (end Position, continuous bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	n := uint64(len(l.outlines))
	if n == 0 {
		return end, true
	}
	at := snapshot.Index - l.first
	return Position{l.outlines[n-1].term, l.first + n - 1}, l.first > snapshot.Index || (at < n && l.outlines[at].term == snapshot.Term)
}

func (l *Log) lastConfiguration() uint64 {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if len(l.configurations) == 0 {
		return 0
	}
	return l.configurations[len(l.configurations)-1]
}

func (l *Log) bytesAfter(index uint64) int64 {
	l.mu.RLock()
	defer l.mu.RUnlock()
	i := max(index+1, l.first) - l.first
	if i >= uint64(len(l.outlines)) {
		return 0
	}
	return l.outlines[len(l.outlines)-1].total - l.outlines[i].total + int64(l.outlines[i].size)
}

// reach returns the earliest entry that is within so many bytes before index, or 0 if the log lacks index.
func (l *Log) reach(index uint64, bytes int64) uint64 {
	l.mu.RLock()
	defer l.mu.RUnlock()
	at := index - l.first
	if index < l.first || at >= uint64(len(l.outlines)) {
		return 0
	}
	return l.first + uint64(sort.Search(int(at), func(i int) bool { return l.outlines[at].total-l.outlines[i].total < bytes }))
}

// GetLog reads an entry.
func (l *Log) GetLog(index uint64, entry *raft.Log) error {
	switch _, cached, ok := l.find(index); {
	case !ok:
		return raft.ErrLogNotFound
	case cached != nil:
		*entry = *cached
		return nil
	}
	return l.backend.GetLog(index, entry)
}

// GetBrief is GetLog, but leaves out the body of a large command. Raft reads 512 entries at a time whatever their
// size, so whoever receives them from it calls Whole on as many as it has room for.
func (l *Log) GetBrief(index uint64, entry *raft.Log) error {
	if o, _, ok := l.find(index); ok && o.kind == raft.LogCommand && int(o.size) > l.brief+entryOverhead {
		*entry = raft.Log{Index: index, Term: o.term, Type: o.kind}
		return nil
	}
	return l.GetLog(index, entry)
}

// Whole undoes GetBrief. It fails with raft.ErrLogNotFound if the entry has been compacted or replaced meanwhile.
func (l *Log) Whole(entry *raft.Log) (*raft.Log, error) {
	if entry.Type != raft.LogCommand || entry.Data != nil {
		return entry, nil
	}
	whole := new(raft.Log)
	err := l.GetLog(entry.Index, whole)
	if err == nil && whole.Term != entry.Term {
		err = raft.ErrLogNotFound
	}
	return whole, err
}

// StoreLog appends one entry.
func (l *Log) StoreLog(entry *raft.Log) error { return l.StoreLogs([]*raft.Log{entry}) }

// StoreLogs appends entries. They may leave a gap only if a snapshot fills it, and then they replace the log.
func (l *Log) StoreLogs(entries []*raft.Log) error {
	if len(entries) == 0 {
		return nil
	}
	l.writing.Lock()
	defer l.writing.Unlock()
	if first, last := l.bounds(); last == 0 {
		if err := l.resetBackend(); err != nil {
			return err
		}
	} else if entries[0].Index != last+1 {
		if next := entries[0].Index; next <= last || l.snapshots.Newest().Index+1 < next {
			return fmt.Errorf("entry %d does not follow entry %d or a snapshot", next, last)
		}
		if err := l.deleteRange(first, last); err != nil {
			return err
		}
	}
	if err := l.backend.StoreLogs(entries); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range entries {
		l.outline(e)
	}
	l.cache = append(l.cache, entries...)
	for end := len(l.outlines); len(l.cache) > cachedEntries || l.outlines[end-1].total-l.outlines[end-len(l.cache)].total > cachedBytes; {
		l.cache[0], l.cache = nil, l.cache[1:]
	}
	return nil
}

// resetBackend lets an empty log start anywhere. A WAL whose last entries were dropped at opening, with all before
// them compacted, still expects the next of those.
func (l *Log) resetBackend() error {
	first, err := l.backend.FirstIndex()
	if err != nil || first == 0 {
		return err
	}
	return l.backend.DeleteRange(1, first)
}

// DeleteRange removes entries from the start or the end of the log.
func (l *Log) DeleteRange(from, to uint64) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	return l.deleteRange(from, to)
}

func (l *Log) deleteRange(from, to uint64) error {
	first, last := l.bounds()
	if from, to = max(from, first), min(to, last); last == 0 || from > to {
		return nil
	}
	if from > first && to < last {
		return fmt.Errorf("entries %d to %d are in the middle of the log", from, to)
	}
	if err := l.backend.DeleteRange(from, to); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if from == first {
		l.first, l.outlines = to+1, slices.Clone(l.outlines[to+1-first:])
	} else {
		l.outlines = l.outlines[:from-first]
	}
	l.configurations = slices.DeleteFunc(l.configurations, func(index uint64) bool { return index >= from && index <= to })
	l.cache = slices.DeleteFunc(l.cache, func(e *raft.Log) bool { return e.Index >= from && e.Index <= to })
	return nil
}
