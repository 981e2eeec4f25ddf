package rpc

import (
	"context"

	"example.com/muster/internal/codec"
)

// None is the argument or result of a call that has none.
type None struct{}

// Read is a call that changes nothing and may be repeated. Its value is its name on the wire.
type Read[Q, R any] string

// Write is a call that the leader runs at most once. Its value is its name on the wire.
type Write[Q, R any] string

// Direct is a repeatable call that the server it is sent to answers itself, leader or not.
type Direct[Q, R any] string

// Request encodes the call, for callers that keep results and revalidate them.
func (m Read[Q, R]) Request(o Options, q Q) (*Request, error) {
	return newRequest(string(m), false, o, &q)
}

// Decode reads the body of a response to this call.
func (m Read[Q, R]) Decode(body []byte) (R, error) {
	var r R
	err := codec.Decode(body, &r)
	return r, err
}

// Call runs the read.
func (m Read[Q, R]) Call(ctx context.Context, c Caller, o Options, q Q) (R, Meta, error) {
	return call[R](ctx, c, string(m), false, o, &q)
}

// Call runs the write.
func (m Write[Q, R]) Call(ctx context.Context, c Caller, o Options, q Q) (R, error) {
	r, _, err := call[R](ctx, c, string(m), true, o, &q)
	return r, err
}

// Call runs the call on the server behind c.
func (m Direct[Q, R]) Call(ctx context.Context, c Caller, q Q) (R, error) {
	r, _, err := call[R](ctx, c, string(m), false, Options{}, &q)
	return r, err
}

func newRequest[Q any](method string, write bool, o Options, q *Q) (*Request, error) {
	body, err := codec.Encode(q)
	if err != nil {
		return nil, err
	}
	return &Request{Method: method, Write: write, Options: o, Body: body}, nil
}

func call[R, Q any](ctx context.Context, c Caller, method string, write bool, o Options, q *Q) (R, Meta, error) {
	var r R
	req, err := newRequest(method, write, o, q)
	if err != nil {
		return r, Meta{}, err
	}
	resp, err := c.Call(ctx, req)
	if err != nil {
		return r, Meta{}, err
	}
	err = codec.Decode(resp.Body, &r)
	return r, resp.Meta, err
}
