package httpapi

import "example.com/muster/internal/rpc"

type reader struct{ rpc rpc.Caller }

func newReader(c rpc.Caller) *reader { return &reader{rpc: c} }

func (r *reader) close() {}

// Read runs a read with the request's consistency and blocking parameters, and sends what render
// makes of the result. Replies are shared between requests, so render may depend only on the result,
// the URL and settings that never change.
func Read[Q, R any](c *Call, m rpc.Read[Q, R], q Q, render func(R) (Reply, error)) error {
	o, err := c.ReadOptions()
	if err != nil {
		return err
	}
	r, meta, err := m.Call(c.Context(), c.handler.reads.rpc, o, q)
	if err != nil {
		return err
	}
	c.SetMeta(o, meta)
	reply, err := render(r)
	if err != nil {
		return err
	}
	return c.Send(reply)
}
