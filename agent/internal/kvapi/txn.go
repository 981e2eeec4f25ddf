package kvapi

import (
	"net/http"
	"slices"
	"time"

	"example.com/muster/agent/httpapi"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
)

func (o Options) txn(c *httpapi.Call) error {
	var ops []model.TxnOp
	if err := httpapi.DecodeLimit(c, o.MaxTxnSize, &ops); err != nil {
		return err
	}
	if ops == nil {
		return httpapi.BadRequest("Failed to parse body: send a JSON array of operations")
	}
	if !slices.ContainsFunc(ops, model.TxnOp.Writes) {
		return readTxn(c, ops)
	}
	resp, err := calls.TxnApply.Call(c.Context(), c.RPC, c.Options(), ops)
	if err != nil {
		return err
	}
	status := settle(&resp)
	return httpapi.SendStatus(c, status, resp)
}

func readTxn(c *httpapi.Call, ops []model.TxnOp) error {
	opts, err := c.ReadOptions()
	if err != nil {
		return err
	}
	resp, meta, err := calls.TxnRead.Call(c.Context(), c.RPC, opts, ops)
	if err != nil {
		return err
	}
	c.SetMeta(opts, meta)
	status := settle(&resp)
	return httpapi.SendStatus(c, status, struct {
		model.TxnResponse
		Index            uint64
		LastContact      time.Duration
		KnownLeader      bool
		ConsistencyLevel string
	}{TxnResponse: resp, Index: meta.Index, LastContact: meta.LastContact, KnownLeader: meta.KnownLeader})
}

// settle returns the status for resp, and gives a success a list of results even if it is empty.
func settle(resp *model.TxnResponse) int {
	if len(resp.Errors) > 0 {
		return http.StatusConflict
	}
	if resp.Results == nil {
		resp.Results = []model.TxnResult{}
	}
	return http.StatusOK
}
