package state

import (
	"encoding/binary"
	"io"
	"time"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/internal/db"
)

// The memory of writes is a queue of 16-byte records in the order of the log, cut into pages. It needs no index:
// a write names a raft index that it came after, and only the records since then are searched.
const (
	// WritesKeptFor and WritesKept bound the memory. A step of the leader's clock can only make it forget sooner or later.
	WritesKeptFor = 5 * time.Minute
	WritesKept    = 1 << 18

	// A record is a WriteKey and then a verdict.
	recordSize  = len(WriteKey{}) + 1
	pageRecords = 64
	// pageSpan keeps a new record out of a page that is about to be forgotten.
	pageSpan = time.Minute
)

// WriteKey names a write together with its caller. It is a hash, and so evenly spread.
type WriteKey [15]byte

type writePage struct {
	// First counts the records that came before this page.
	First   uint64
	Records []byte
	// Index is the raft index of the last record, and Began the leader's time of the first, in Unix seconds.
	Index uint64
	Began int64
	// Previous is the Index of the page before.
	Previous uint64
}

func (p *writePage) end() uint64 { return p.First + uint64(len(p.Records)/recordSize) }

func (p *writePage) olderThan(age time.Duration, now time.Time) bool {
	return len(p.Records) > 0 && now.Sub(time.Unix(p.Began, 0)).Abs() > age
}

// writeMemory is the one row that each write changes.
type writeMemory struct {
	// Horizon is the raft index after which no write has been forgotten.
	Horizon uint64
	Open    writePage
}

// rewound marks a state that came from a backup, whose memory lacks the writes that were made after it.
type rewound struct{ Restored bool }

var (
	memoryTable  = db.NewTable("writes", func(*writeMemory) string { return "" })
	pageTable    = db.NewTable("write_pages", func(p *writePage) string { return ordinalKey(p.Index) })
	rewoundTable = db.NewTable("writes_rewound", func(*rewound) string { return "" })
)

// writesDomain uses the command codes 155 to 159.
func writesDomain() domain {
	return domain{
		tables:   []db.AnyTable{memoryTable, pageTable, rewoundTable, replyTable, replyRoomTable},
		commands: []anyCommand{onceCommand{}, WritesForget},
	}
}

func ordinalKey(n uint64) string { return string(binary.BigEndian.AppendUint64(nil, n)) }

// memoryOf is nil until the memory has begun, and again after a restore.
func memoryOf(r db.Reader) *writeMemory {
	if rewoundTable.Get(r, "") != nil {
		return nil
	}
	return memoryTable.Get(r, "")
}

// beginMemory starts an empty one, which vouches for nothing before this entry.
func beginMemory(tx *db.Tx) {
	rewoundTable.Delete(tx, "")
	for p := first(pageTable, tx); p != nil; p = first(pageTable, tx) {
		pageTable.Delete(tx, ordinalKey(p.Index))
	}
	forgetReplies(tx, ^uint64(0))
	memoryTable.Put(tx, &writeMemory{Horizon: tx.Index()})
}

func first[T any](t *db.Table[T], r db.Reader) *T {
	for row := range t.All(r) {
		return row
	}
	return nil
}

// Rewound turns a backup into what is restored. A write from before the restore is then refused, and not applied again.
// Every server must have capability 2.
func Rewound(backup io.Reader, size int64) (io.Reader, int64, error) {
	return rewoundTable.Amend(backup, size, &rewound{true})
}

// Mark returns what a write may give as rpc.WriteID.After, or 0 if the cluster remembers no writes.
func Mark(v *db.View) uint64 {
	if Level(v) < capability.V2 {
		return 0
	}
	return v.Index()
}

// ErrForgotten refuses a write that may have been applied before the memory begins.
var ErrForgotten = rpc.Errorf(rpc.Forgotten, "the servers do not remember writes as far back as this one")

// record is where a write stands in the memory.
type record struct {
	ordinal uint64
	verdict verdict
}

// find looks for a write that came after the raft index. With neither a record nor an error, it has not been applied.
func (m *writeMemory) find(r db.Reader, key WriteKey, after uint64) (rec record, found bool, err error) {
	for p := &m.Open; p != nil; p = pageTable.Get(r, ordinalKey(p.Previous)) {
		if rec, found = p.find(key); found {
			return rec, true, nil
		} else if p.Previous <= after {
			break
		}
	}
	if after < m.Horizon {
		err = ErrForgotten
	}
	return rec, false, err
}

func (p *writePage) find(key WriteKey) (record, bool) {
	lead := binary.LittleEndian.Uint64(key[:])
	for rest, ordinal := p.Records, p.First; len(rest) >= recordSize; rest, ordinal = rest[recordSize:], ordinal+1 {
		if binary.LittleEndian.Uint64(rest) == lead && WriteKey(rest) == key {
			return record{ordinal, verdict(rest[len(key)])}, true
		}
	}
	return record{}, false
}

// add stores m with one more record.
func (m writeMemory) add(tx *db.Tx, key WriteKey, v verdict) {
	if len(m.Open.Records) >= pageRecords*recordSize || m.Open.olderThan(pageSpan, tx.Time()) {
		m.turnPage(tx)
	}
	if len(m.Open.Records) == 0 {
		m.Open.Records, m.Open.Began = make([]byte, 0, pageRecords*recordSize), tx.Time().Unix()
	}
	// Earlier versions of the row share the array, and end before these bytes.
	m.Open.Records, m.Open.Index = append(append(m.Open.Records, key[:]...), byte(v)), tx.Index()
	memoryTable.Put(tx, &m)
}

// turnPage closes the open page, and drops those that are past the bounds.
func (m *writeMemory) turnPage(tx *db.Tx) {
	if len(m.Open.Records) > 0 {
		pageTable.Put(tx, new(m.Open))
		m.Open = writePage{First: m.Open.end(), Previous: m.Open.Index}
	}
	for p := first(pageTable, tx); p != nil && (p.olderThan(WritesKeptFor, tx.Time()) || m.Open.First-p.First >= WritesKept); p = first(pageTable, tx) {
		pageTable.Delete(tx, ordinalKey(p.Index))
		forgetReplies(tx, p.end())
		m.Horizon = p.Index
	}
}

// HasOldWrites reports whether WritesForget has anything to do.
func HasOldWrites(r db.Reader, now time.Time) bool {
	oldest := first(pageTable, r)
	if m := memoryTable.Get(r, ""); m != nil && oldest == nil {
		oldest = &m.Open
	}
	return oldest != nil && oldest.olderThan(WritesKeptFor, now)
}

// WritesForget drops old records when there are too few new writes to push them out.
var WritesForget = newCommand(156, capability.V2, func(tx *db.Tx, _ rpc.None) (rpc.None, error) {
	stored := memoryOf(tx)
	if stored == nil {
		beginMemory(tx)
		return rpc.None{}, nil
	}
	m := *stored
	m.turnPage(tx)
	memoryTable.Put(tx, &m)
	return rpc.None{}, nil
})
