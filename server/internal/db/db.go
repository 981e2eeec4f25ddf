// Package db holds typed tables in copy-on-write B-trees. One writer publishes versions; any number
// of readers each see one version, and can wait for a change to exactly the keys that they read.
package db

import (
	"slices"
	"sync"
	"time"

	"github.com/google/btree"

	"example.com/muster/internal/notify"
)

// degree trades the depth of a tree against the bytes copied by the first write after each publish.
const degree = 16

type item struct {
	key string
	row any
	// hash is the row's share of the checksum. It is 0 in an index.
	hash uint64
}

type tree = btree.BTreeG[item]

func newTree() *tree {
	return btree.NewG(degree, func(a, b item) bool { return a.key < b.key })
}

// treeID identifies a table or an index by its address.
type treeID struct{ name string }

// version is one published state.
type version struct {
	trees []*tree
	// index is the raft index of the last entry applied.
	index    uint64
	checksum uint64
	// changes is the link after which later writes are recorded.
	changes *changeLink
}

// DB is a set of tables.
type DB struct {
	tables []AnyTable
	slots  map[*treeID]int
	// draft is the writer's own copy of the trees.
	draft    []*tree
	checksum uint64
	// staged is set while the draft is a snapshot that readers have not been shown.
	staged *version

	mu        sync.Mutex
	current   *version
	watches   []watchIndex
	published notify.Signal
}

// New returns an empty database.
func New(tables ...AnyTable) *DB {
	d := &DB{tables: tables, slots: map[*treeID]int{}}
	for _, t := range tables {
		for _, id := range t.trees() {
			d.slots[id] = len(d.slots)
		}
	}
	d.watches = make([]watchIndex, len(d.slots))
	d.draft = d.emptyTrees()
	d.current = &version{trees: d.emptyTrees(), changes: &changeLink{}}
	return d
}

func (d *DB) emptyTrees() []*tree {
	trees := make([]*tree, len(d.slots))
	for i := range trees {
		trees[i] = newTree()
	}
	return trees
}

func (d *DB) slot(id *treeID) int {
	slot, ok := d.slots[id]
	if !ok {
		panic("db: table " + id.name + " is not in the schema")
	}
	return slot
}

// Reader is a View or a Tx.
type Reader interface {
	read(id *treeID, key string, prefix bool) *tree
}

// View is one unchanging version. It remembers what was read, for Watch, so it serves one goroutine.
type View struct {
	db        *DB
	version   *version
	interests []interest
	untracked bool
}

// View returns the newest version.
func (d *DB) View() *View {
	d.mu.Lock()
	defer d.mu.Unlock()
	return &View{db: d, version: d.current}
}

// Published is closed when the next version is.
func (d *DB) Published() <-chan struct{} { return d.published.C() }

// Seq counts the versions published up to this one. Unlike Index, it never goes back.
func (v *View) Seq() uint64 { return v.version.changes.seq }

// Index is the raft index of the last entry that this version includes.
func (v *View) Index() uint64 { return v.version.index }

// Checksum is equal for equal states.
func (v *View) Checksum() uint64 { return v.version.checksum }

// Untracked returns the same version, for reads that Watch should ignore because another key covers them.
func (v *View) Untracked() *View { return &View{db: v.db, version: v.version, untracked: true} }

func (v *View) read(id *treeID, key string, prefix bool) *tree {
	slot := v.db.slot(id)
	if !v.untracked {
		v.interests = append(v.interests, interest{slot: slot, key: key, prefix: prefix})
	}
	return v.version.trees[slot]
}

// Tx is a batch of writes, which readers see all at once after Commit. Only one may be open.
type Tx struct {
	db      *DB
	index   uint64
	now     time.Time
	changes []change
	// undo[i] is what changes[i] replaced. Its row is nil if there was none.
	undo []item
}

// Begin starts a batch.
func (d *DB) Begin() *Tx {
	d.Reveal()
	return &Tx{db: d}
}

// Step runs fn as the raft entry with the given index and time. An error undoes what fn wrote.
func (tx *Tx) Step(index uint64, now time.Time, fn func() error) error {
	tx.index, tx.now = index, now
	return tx.Try(fn)
}

// Try runs fn, and undoes its writes if it fails.
func (tx *Tx) Try(fn func() error) error {
	mark, checksum := len(tx.changes), tx.db.checksum
	err := fn()
	if err == nil {
		return nil
	}
	for i := len(tx.changes) - 1; i >= mark; i-- {
		c := tx.changes[i]
		if old := tx.undo[i]; old.row != nil {
			tx.db.draft[c.slot].ReplaceOrInsert(old)
		} else {
			tx.db.draft[c.slot].Delete(item{key: c.key})
		}
	}
	tx.changes, tx.undo, tx.db.checksum = tx.changes[:mark], tx.undo[:mark], checksum
	return err
}

// Index is the raft index of the entry being applied.
func (tx *Tx) Index() uint64 { return tx.index }

// Checksum is the state's, with the writes so far.
func (tx *Tx) Checksum() uint64 { return tx.db.checksum }

// Time is the leader's clock when it appended the entry, and so the same on every server.
func (tx *Tx) Time() time.Time { return tx.now }

func (tx *Tx) read(id *treeID, _ string, _ bool) *tree { return tx.db.draft[tx.db.slot(id)] }

func (tx *Tx) put(id *treeID, key string, row any, hash uint64) (old any) {
	slot := tx.db.slot(id)
	prev, _ := tx.db.draft[slot].ReplaceOrInsert(item{key, row, hash})
	tx.db.checksum += hash - prev.hash
	tx.changes, tx.undo = append(tx.changes, change{slot, key}), append(tx.undo, prev)
	return prev.row
}

func (tx *Tx) delete(id *treeID, key string) (old any) {
	slot := tx.db.slot(id)
	// A miss would still copy the path to where the key would be.
	if !tx.db.draft[slot].Has(item{key: key}) {
		return nil
	}
	prev, _ := tx.db.draft[slot].Delete(item{key: key})
	tx.db.checksum -= prev.hash
	tx.changes, tx.undo = append(tx.changes, change{slot, key}), append(tx.undo, prev)
	return prev.row
}

// Commit publishes the batch and fires the watches that it touches.
func (tx *Tx) Commit() {
	d := tx.db
	d.mu.Lock()
	defer d.mu.Unlock()
	trees := slices.Clone(d.current.trees)
	for _, c := range tx.changes {
		if trees[c.slot] == d.current.trees[c.slot] {
			trees[c.slot] = d.draft[c.slot].Clone()
		}
		d.fire(c)
	}
	d.publish(trees, max(tx.index, d.current.index), &changeLink{changes: tx.changes})
}

func (d *DB) publish(trees []*tree, index uint64, link *changeLink) {
	link.seq = d.current.changes.seq + 1
	d.current.changes.next = link
	d.current = &version{trees: trees, index: index, checksum: d.checksum, changes: link}
	d.published.Fire()
}
