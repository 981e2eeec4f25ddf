package rpc

import (
	"context"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/codec"
)

// None is the argument or result of a call that has none.
type None struct{}

// method is what every kind of call is declared with.
type method[Q, R any] struct {
	name  string
	write bool
	gauge capability.Gauge
}

// Read is a call that changes nothing and may be repeated.
type Read[Q, R any] struct{ method[Q, R] }

// Write is a call that the leader applies at most once.
type Write[Q, R any] struct{ method[Q, R] }

// Direct is a repeatable call that the server it is sent to answers itself, leader or not.
type Direct[Q, R any] struct{ method[Q, R] }

// NewRead declares a Read by its name on the wire, and the level from which servers know it.
func NewRead[Q, R any](name string, since capability.Level) Read[Q, R] {
	return Read[Q, R]{method[Q, R]{name, false, capability.NewGauge[Q](since)}}
}

// NewWrite is NewRead for a Write.
func NewWrite[Q, R any](name string, since capability.Level) Write[Q, R] {
	return Write[Q, R]{method[Q, R]{name, true, capability.NewGauge[Q](since)}}
}

// NewDirect is NewRead for a Direct.
func NewDirect[Q, R any](name string, since capability.Level) Direct[Q, R] {
	return Direct[Q, R]{method[Q, R]{name, false, capability.NewGauge[Q](since)}}
}

// Name is the call's name on the wire.
func (m method[Q, R]) Name() string { return m.name }

// Since is the level from which servers know the call.
func (m method[Q, R]) Since() capability.Level { return m.gauge.Since() }

// Request encodes the call, for callers that keep results and revalidate them.
func (m method[Q, R]) Request(o Options, q Q) (*Request, error) {
	body, err := codec.Encode(&q)
	if err != nil {
		return nil, err
	}
	return &Request{Method: m.name, Write: m.write, Needs: m.gauge.Needs(&q), Options: o, Body: body}, nil
}

// Decode reads the body of a response to this call.
func (m method[Q, R]) Decode(body []byte) (R, error) {
	var r R
	err := codec.Decode(body, &r)
	return r, err
}

func (m method[Q, R]) call(ctx context.Context, c Caller, o Options, q Q) (r R, _ Meta, _ error) {
	req, err := m.Request(o, q)
	if err != nil {
		return r, Meta{}, err
	}
	resp, err := c.Call(ctx, req)
	if err != nil {
		return r, Meta{}, err
	}
	r, err = m.Decode(resp.Body)
	return r, resp.Meta, err
}

// Call runs the read.
func (m Read[Q, R]) Call(ctx context.Context, c Caller, o Options, q Q) (R, Meta, error) {
	return m.call(ctx, c, o, q)
}

// Call runs the write.
func (m Write[Q, R]) Call(ctx context.Context, c Caller, o Options, q Q) (R, error) {
	r, _, err := m.call(ctx, c, o, q)
	return r, err
}

// Call runs the call on the server behind c.
func (m Direct[Q, R]) Call(ctx context.Context, c Caller, q Q) (R, error) {
	r, _, err := m.call(ctx, c, Options{}, q)
	return r, err
}
