package endpoint

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/internal/db"
	"example.com/muster/server/state"
)

// TxnOptions configure transactions.
type TxnOptions struct {
	KV         KVOptions
	Datacenter string
	// MaxOps is limits.txn_max_ops. Zero takes the default.
	MaxOps int
}

// RegisterTxn adds the transaction calls. Permissions are checked for each operation, and a
// refusal is reported like any other failure of that operation.
func RegisterTxn(d *dispatch.Dispatcher, o TxnOptions) {
	dispatch.Live(d, calls.TxnRead, dispatch.Filtered[[]model.TxnOp](), o.run)
	dispatch.Write(d, calls.TxnApply, dispatch.Filtered[[]model.TxnOp](), o.run)
	dispatch.Screen(d, calls.TxnApply, screenTxn)
}

func (o TxnOptions) run(ctx context.Context, c *dispatch.Context, ops []model.TxnOp) (resp model.TxnResponse, err error) {
	writes := slices.ContainsFunc(ops, model.TxnOp.Writes)
	if most := cmp.Or(o.MaxOps, model.DefaultTxnMaxOps); len(ops) > most {
		return resp, rpc.Errorf(rpc.TooLarge, "Transaction contains too many operations (%d > %d); see limits.txn_max_ops on the servers", len(ops), most)
	}
	if writes && c.Log == nil {
		return resp, rpc.Errorf(rpc.Invalid, "a transaction that writes was sent as a read")
	}
	if resp.Errors = o.admit(c, ops, writes); resp.Errors != nil {
		return resp, nil
	}
	if err := expectReply(ctx, c, ops); err != nil {
		return resp, err
	}
	if writes {
		resp, err = state.TxnApply.Run(ctx, c.Log, ops)
	} else {
		resp = state.TxnRead(c.View, ops)
	}
	return screenTxn(c, resp), err
}

// admit validates the operations, fills in their defaults and checks their permissions.
//
// A get of something hidden must not show whether it exists. Among reads it is emptied. Beside a
// write it is refused, because it also guards the write.
func (o TxnOptions) admit(c *dispatch.Context, ops []model.TxnOp, writes bool) (failures []model.TxnError) {
	for i, op := range ops {
		err := o.prepare(op)
		if err == nil {
			needs, isGet := o.needs(c.View, op, ops[:i])
			if !isGet || writes {
				err = acl.Require(c.Authz, needs...)
			} else if !c.Sees(needs...) {
				ops[i] = model.TxnOp{}
			}
		}
		if err != nil {
			failures = append(failures, model.TxnError{OpIndex: i, What: err.Error()})
		}
	}
	return failures
}

func (o TxnOptions) prepare(op model.TxnOp) error {
	parts := 0
	for _, given := range []bool{op.KV != nil, op.Node != nil, op.Service != nil, op.Check != nil} {
		if given {
			parts++
		}
	}
	switch {
	case parts != 1:
		return errors.New("an operation must have exactly one of KV, Node, Service and Check")
	case op.KV != nil:
		return o.KV.validate(*op.KV)
	case op.Node != nil && op.Node.Verb.Stores():
		op.Node.Node.Datacenter = o.Datacenter
		return op.Node.Node.Prepare()
	case op.Service != nil && op.Service.Verb.Stores():
		return op.Service.Service.Prepare()
	case op.Service != nil:
		op.Service.Service.ID = cmp.Or(op.Service.Service.ID, op.Service.Service.Service)
	case op.Check != nil && op.Check.Verb.Stores():
		return op.Check.Check.Prepare()
	}
	return nil
}

// needs returns the permissions for op, which follows earlier, and whether it only fetches a value.
func (o TxnOptions) needs(r db.Reader, op model.TxnOp, earlier []model.TxnOp) (needs []acl.Need, isGet bool) {
	var verb model.CatalogVerb
	// A get or a delete is judged by whoever owns the stored value: by the node, if there is none.
	var owner acl.Need
	switch {
	case op.KV != nil:
		return o.keyNeeds(*op.KV)
	case op.Node != nil:
		if verb = op.Node.Verb; verb.Stores() {
			return nodeWriteNeeds(r, &op.Node.Node), false
		}
		owner = acl.Write(acl.Node, cmp.Or(state.TxnNode(r, op.Node), &op.Node.Node).Node)
	case op.Service != nil:
		node, s := op.Service.Node, &op.Service.Service
		if verb = op.Service.Verb; verb.Stores() {
			return serviceWriteNeeds(r, node, s), false
		}
		owner = nodeOwnerNeed(r, node)
		if stored := cmp.Or(lastStored(earlier, node, s.ID), state.ServiceByID(r, node, s.ID)); stored != nil {
			owner = acl.Write(acl.Service, stored.Service)
		}
	default:
		check := &op.Check.Check
		if verb = op.Check.Verb; verb.Stores() {
			return checkWriteNeeds(r, check, lastStored(earlier, check.Node, check.ServiceID)), false
		}
		owner = nodeOwnerNeed(r, check.Node)
		if stored := state.CheckByID(r, check.Node, check.CheckID); stored != nil {
			owner = checkOwnerNeed(stored)
		}
	}
	if !verb.Writes() {
		owner.Level = acl.LevelRead
	}
	return []acl.Need{owner}, verb == model.CatalogGet
}

func (o TxnOptions) keyNeeds(op model.KVOp) (needs []acl.Need, isGet bool) {
	switch {
	case op.Verb.Writes():
		return []acl.Need{kvWriteNeed(op)}, false
	case op.Verb == model.KVGetTree && o.KV.KeyListPolicy:
		return []acl.Need{acl.List(op.Key)}, false
	case op.Verb == model.KVGetTree:
		return nil, false
	}
	return []acl.Need{acl.Read(acl.Key, op.Key)}, op.Verb == model.KVGet || op.Verb == model.KVGetOrEmpty
}

// lastStored returns the instance that ops last store under this node and ID, or nil.
func lastStored(ops []model.TxnOp, node, id string) *model.NodeService {
	for _, op := range slices.Backward(ops) {
		if s := op.Service; s != nil && s.Verb.Stores() && s.Service.ID == id && strings.EqualFold(s.Node, node) {
			return &s.Service
		}
	}
	return nil
}

func txnResultNeed(r model.TxnResult) acl.Need {
	switch {
	case r.KV != nil:
		return acl.Read(acl.Key, r.KV.Key)
	case r.Node != nil:
		return acl.Read(acl.Node, r.Node.Node)
	case r.Service != nil:
		return acl.Read(acl.Service, r.Service.Service)
	case r.Check.ServiceID != "":
		return acl.Read(acl.Service, r.Check.ServiceName)
	}
	return acl.Read(acl.Node, r.Check.Node)
}
