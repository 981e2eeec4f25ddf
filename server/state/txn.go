package state

import (
	"errors"
	"fmt"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/model"
	"example.com/muster/server/internal/db"
)

// TxnApply runs all of the validated operations or none. An empty operation does nothing.
var TxnApply = newCommand(5, capability.V1, applyTxn)

var errRollBack = errors.New("roll back")

func applyTxn(tx *db.Tx, ops []model.TxnOp) (resp model.TxnResponse, _ error) {
	_ = tx.Try(func() error {
		if resp = (&txn{r: tx, tx: tx}).run(ops); resp.Errors != nil {
			return errRollBack
		}
		return nil
	})
	return resp, nil
}

// TxnRead runs operations of which none writes.
func TxnRead(r db.Reader, ops []model.TxnOp) model.TxnResponse { return (&txn{r: r}).run(ops) }

// txn is a transaction under way. tx is nil if it only reads.
type txn struct {
	r       db.Reader
	tx      *db.Tx
	results []model.TxnResult
}

// run goes on after a failure, so that the caller learns of them all.
func (t *txn) run(ops []model.TxnOp) model.TxnResponse {
	var failures []model.TxnError
	for i, op := range ops {
		var err error
		switch {
		case op.KV != nil && op.Writes():
			err = t.writeKey(*op.KV)
		case op.KV != nil:
			err = t.readKey(*op.KV)
		case op.Node != nil:
			err = t.node(op.Node)
		case op.Service != nil:
			err = t.service(op.Service)
		case op.Check != nil:
			err = t.check(op.Check)
		}
		if err != nil {
			failures = append(failures, model.TxnError{OpIndex: i, What: err.Error()})
		}
	}
	if failures != nil {
		return model.TxnResponse{Errors: failures}
	}
	return model.TxnResponse{Results: t.results}
}

func (t *txn) addKey(e *model.KVEntry) { t.results = append(t.results, model.TxnResult{KV: e}) }

func withoutValue(e model.KVEntry) *model.KVEntry {
	e.Value = nil
	return &e
}

func (t *txn) writeKey(op model.KVOp) error {
	ok, err := applyKV(t.tx, op)
	switch {
	case err != nil:
		return err
	case ok:
		if e := kvTable.Get(t.r, op.Key); e != nil {
			t.addKey(withoutValue(*e))
		}
		return nil
	case op.Verb == model.KVCAS:
		return fmt.Errorf("failed to set key %q, index is stale", op.Key)
	case op.Verb == model.KVDeleteCAS:
		return fmt.Errorf("failed to delete key %q, index is stale", op.Key)
	case op.Verb == model.KVUnlock:
		return fmt.Errorf("failed to unlock key %q, lock isn't held, or is held by another session", op.Key)
	case holderOf(kvTable.Get(t.r, op.Key)) == "":
		return fmt.Errorf("failed to lock key %q due to lock delay", op.Key)
	}
	return fmt.Errorf("failed to lock key %q, lock is already held", op.Key)
}

func (t *txn) readKey(op model.KVOp) error {
	// A copy may be behind, so it can neither guard a write nor say who holds a lock.
	if op.Verb == model.KVCheckSession || (t.tx != nil && op.Verb != model.KVGetTree && op.Verb != model.KVGetOrEmpty) {
		if err := requireOwned(t.r, op); err != nil {
			return err
		}
	}
	e := kvTable.Get(t.r, op.Key)
	switch op.Verb {
	case model.KVGet:
		if e == nil {
			return fmt.Errorf("key %q doesn't exist", op.Key)
		}
		t.addKey(e)
	case model.KVGetOrEmpty:
		if e == nil {
			e = &model.KVEntry{Key: op.Key}
		}
		t.addKey(e)
	case model.KVGetTree:
		for e := range kvTable.Prefix(t.r, op.Key) {
			t.addKey(e)
		}
	case model.KVCheckIndex:
		if e == nil {
			return fmt.Errorf("failed to check index, key %q doesn't exist", op.Key)
		}
		if e.ModifyIndex != op.Index {
			return fmt.Errorf("failed index check for key %q, current modify index %d != %d", op.Key, e.ModifyIndex, op.Index)
		}
		t.addKey(withoutValue(*e))
	case model.KVCheckSession:
		if e == nil {
			return fmt.Errorf("failed to check session, key %q doesn't exist", op.Key)
		}
		if e.Session != sessionKey(op.Session) {
			return fmt.Errorf("failed session check for key %q, current session %q != %q", op.Key, e.Session, op.Session)
		}
		t.addKey(withoutValue(*e))
	case model.KVCheckNotExists:
		if e != nil {
			return fmt.Errorf("key %q exists", op.Key)
		}
	default:
		return fmt.Errorf("unknown KV verb %.40q", op.Verb)
	}
	return nil
}

// catalogTarget is the node, instance or check that an operation names.
type catalogTarget struct {
	kind, label string
	// current is the stored value, and index its ModifyIndex, which is 0 if there is none.
	current model.TxnResult
	index   uint64
	set     func() (model.TxnResult, error)
	remove  func()
}

func (t *txn) onCatalog(verb model.CatalogVerb, expected uint64, target catalogTarget) (err error) {
	result := target.current
	switch {
	case verb == model.CatalogGet:
		if target.index == 0 {
			return fmt.Errorf("%s doesn't exist", target.label)
		}
	case verb == model.CatalogCAS && expected != target.index:
		return fmt.Errorf("failed to set %s, index is stale", target.label)
	case verb == model.CatalogDeleteCAS && (expected != target.index || target.index == 0):
		return fmt.Errorf("failed to delete %s, index is stale", target.label)
	case verb.Stores():
		if result, err = target.set(); err != nil {
			return err
		}
	case verb.Writes():
		target.remove()
		return nil
	default:
		return fmt.Errorf("unknown %s verb %.40q", target.kind, verb)
	}
	t.results = append(t.results, result)
	return nil
}

// TxnNode returns the stored node that op names, or nil. A get may name it by ID.
func TxnNode(r db.Reader, op *model.NodeOp) *model.Node {
	if op.Verb == model.CatalogGet && op.Node.ID != "" {
		return NodeByID(r, op.Node.ID)
	}
	return NodeByName(r, op.Node.Node)
}

func (t *txn) node(op *model.NodeOp) error {
	target := catalogTarget{
		kind: "Node", label: fmt.Sprintf("node %q", op.Node.Node),
		set: func() (model.TxnResult, error) {
			n, err := setNode(t.tx, op.Node)
			return model.TxnResult{Node: n}, err
		},
		remove: func() { deleteNode(t.tx, op.Node.Node) },
	}
	if n := TxnNode(t.r, op); n != nil {
		target.current.Node, target.index = n, n.ModifyIndex
	}
	return t.onCatalog(op.Verb, op.Node.ModifyIndex, target)
}

func (t *txn) service(op *model.ServiceOp) error {
	target := catalogTarget{
		kind: "Service", label: fmt.Sprintf("service %q on node %q", op.Service.ID, op.Node),
		set: func() (model.TxnResult, error) {
			s, err := setService(t.tx, op.Node, op.Service)
			return model.TxnResult{Service: s}, err
		},
		remove: func() { deleteService(t.tx, op.Node, op.Service.ID) },
	}
	if s := ServiceByID(t.r, op.Node, op.Service.ID); s != nil {
		target.current.Service, target.index = s, s.ModifyIndex
	}
	return t.onCatalog(op.Verb, op.Service.ModifyIndex, target)
}

func (t *txn) check(op *model.CheckOp) error {
	node, id := op.Check.Node, op.Check.CheckID
	target := catalogTarget{
		kind: "Check", label: fmt.Sprintf("check %q on node %q", id, node),
		set: func() (model.TxnResult, error) {
			c, err := setCheck(t.tx, op.Check)
			return model.TxnResult{Check: c}, err
		},
		remove: func() { deleteCheck(t.tx, node, id) },
	}
	if c := CheckByID(t.r, node, id); c != nil {
		target.current.Check, target.index = c, c.ModifyIndex
	}
	return t.onCatalog(op.Verb, op.Check.ModifyIndex, target)
}
