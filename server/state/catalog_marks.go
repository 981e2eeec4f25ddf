package state

import (
	"hash/crc32"
	"strconv"

	"example.com/muster/server/internal/db"
)

// mark holds the index of the last change to one kind of catalog result. A read watches its mark
// and not its rows, so it costs one watched key however large it is.
type mark struct {
	Key   string
	Index uint64
}

var markTable = db.NewTable("catalog_marks", func(m *mark) string { return m.Key })

// topic starts the key of a mark. The values are written to snapshots.
type topic string

// Topics that cover a whole list.
const (
	allNodes       topic = "nodes"
	allNames       topic = "names"
	allInstances   topic = "instances"
	allChecks      topic = "checks"
	allCoordinates topic = "coordinates"
	allQueries     topic = "queries"
	// checksInState is followed by a status.
	checksInState topic = "state/"
)

// Topics that are followed by the folded name of a node or a service.
const (
	nodeServices topic = "n/"
	nodeChecks   topic = "nc/"
	// nodeOwnChecks is never read. It lets an entry with many checks visit the node's services once.
	nodeOwnChecks topic = "no/"
	serviceNodes  topic = "s/"
	serviceChecks topic = "sc/"
	// serviceHealth covers serviceNodes, serviceChecks and the checks of those nodes.
	serviceHealth topic = "sh/"
)

// goneBuckets bounds the marks kept for names that no longer exist. Such names share a mark by hash,
// so their index never goes back, and seldom moves for another name's sake.
const goneBuckets = 4096

func goneKey(name string) string {
	return "gone/" + strconv.Itoa(int(crc32.ChecksumIEEE([]byte(name))%goneBuckets))
}

func setMark(tx *db.Tx, key string) {
	if m := markTable.Get(tx, key); m == nil || m.Index != tx.Index() {
		markTable.Put(tx, &mark{key, tx.Index()})
	}
}

func markIndex(r db.Reader, key string) uint64 {
	if m := markTable.Get(r, key); m != nil {
		return m.Index
	}
	return 0
}

func (t topic) touch(tx *db.Tx) { setMark(tx, string(t)) }

func (t topic) index(r db.Reader) uint64 { return markIndex(r, string(t)) }

func (t topic) indexOf(r db.Reader, name string) uint64 {
	if index := markIndex(r, string(t)+name); index != 0 {
		return index
	}
	return markIndex(r, goneKey(name))
}

func touchName(tx *db.Tx, name string, topics ...topic) {
	for _, t := range topics {
		setMark(tx, string(t)+name)
	}
}

func retireName(tx *db.Tx, name string, topics ...topic) {
	for _, t := range topics {
		markTable.Delete(tx, string(t)+name)
	}
	setMark(tx, goneKey(name))
}
