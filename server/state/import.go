package state

import (
	"cmp"
	"slices"
	"time"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/model"
	"example.com/muster/server/internal/db"
)

// importBatch bounds what is kept for undoing writes.
const importBatch = 4096

// Importer builds a state from one of Consul's snapshots, apart from any cluster's.
type Importer struct {
	db   *db.DB
	tx   *db.Tx
	keys int
}

// NewImporter returns an Importer with nothing in it.
func NewImporter() *Importer {
	d := New().db
	return &Importer{db: d, tx: d.Begin()}
}

// AddKey stores a key with its indexes.
func (im *Importer) AddKey(e *model.KVEntry) {
	kvTable.Put(im.tx, e)
	if im.keys++; im.keys%importBatch == 0 {
		im.tx.Commit()
		im.tx = im.db.Begin()
	}
}

// Finish adds the rest, and returns the state that is to replace present. Keys, sessions, the catalog and, if Consul
// had any, the ACLs are replaced. Consul has no counterpart of the other tables, so they are kept.
func (im *Importer) Finish(from *model.Imported, present db.Reader, datacenter string, now time.Time) (*db.View, error) {
	tx, replaced := im.tx, slices.Concat(kvDomain().tables, catalogDomain().tables)
	if from.HasACLs {
		replaced = append(replaced, aclTokens, aclPolicies, aclRoles, aclMethods, aclRules)
	}
	err := tx.Step(max(from.Index, 1), now, func() error {
		for _, d := range domains() {
			for _, t := range d.tables {
				if slices.Contains(replaced, t) {
					continue
				}
				if err := tx.Keep(present, t); err != nil {
					return err
				}
			}
		}
		// Auth methods and timed lock delays need it.
		levelTable.Put(tx, &clusterLevel{max(Level(tx), capability.V2)})
		// Consul's tombstones are not kept, so this stands in for them.
		kvMarks.Put(tx, &keyedIndex{floorMark, tx.Index()})
		if floor := kvMarks.Get(present, lockFloorMark); floor != nil {
			kvMarks.Put(tx, floor)
		}
		for key, delay := range from.LockDelays {
			if delay > 0 {
				startLockDelay(tx, key, delay.Std())
			}
		}
		if aclTouch(tx); from.HasACLs {
			setUpImportedACLs(tx, present)
		}
		for _, o := range from.Objects {
			if err := storeObject(tx, o); err != nil {
				return err
			}
		}
		for _, n := range from.External {
			if err := importNode(tx, n, datacenter); err != nil {
				return err
			}
		}
		return nil
	})
	tx.Commit()
	return im.db.View().Untracked(), err
}

func setUpImportedACLs(tx *db.Tx, present db.Reader) {
	for p := range aclPolicies.All(present) {
		if aclBuiltinPolicy(p.ID) {
			aclPolicies.Put(tx, p)
		}
	}
	// A node would lose its admission with its token, and the join token that it came in by may be spent.
	// One that came by an auth method proves itself again, since the methods are replaced.
	for a := range admissions.All(present) {
		if t := ACLToken(present, a.AccessorID); t != nil && a.MethodIndex == 0 {
			aclPutToken(tx, *t)
		}
	}
	// Bootstrap is closed. The leader installs its initial management token again, as after any restore.
	aclSetups.Put(tx, &ACLSetup{BootstrapIndex: tx.Index()})
}

func importNode(tx *db.Tx, n *model.WholeNode, datacenter string) error {
	node := n.Node
	node.Datacenter = datacenter
	_, err := setNode(tx, node)
	for _, s := range n.Services {
		_, serviceErr := setService(tx, node.Node, *s)
		err = cmp.Or(err, serviceErr)
	}
	for _, c := range n.Checks {
		check := *c
		check.Node = node.Node
		_, checkErr := setCheck(tx, check)
		err = cmp.Or(err, checkErr)
	}
	return err
}
