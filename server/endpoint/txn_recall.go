package endpoint

import (
	"slices"

	"example.com/muster/internal/model"
	"example.com/muster/server/dispatch"
)

// screenTxn leaves out the results that the caller may not read.
func screenTxn(c *dispatch.Context, resp model.TxnResponse) model.TxnResponse {
	resp.Results = slices.DeleteFunc(resp.Results, func(r model.TxnResult) bool { return !c.Sees(txnResultNeed(r)) })
	return resp
}
