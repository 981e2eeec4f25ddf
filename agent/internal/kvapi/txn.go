package kvapi

import (
	"net/http"
	"slices"
	"time"

	"example.com/muster/agent/httpapi"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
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
	return httpapi.ReadOnce(c, calls.TxnRead, ops, func(resp model.TxnResponse, meta rpc.Meta) (httpapi.Reply, error) {
		status := settle(&resp)
		reply, err := httpapi.JSON(struct {
			model.TxnResponse
			Index            uint64
			LastContact      time.Duration
			KnownLeader      bool
			ConsistencyLevel string
		}{TxnResponse: resp, Index: meta.Index, LastContact: meta.LastContact, KnownLeader: meta.KnownLeader})
		reply.Status = status
		return reply, err
	})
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
