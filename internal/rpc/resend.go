package rpc

import (
	"context"
	"crypto/rand"
	"time"
)

// WriteID lets the servers apply a write once, however many copies of it arrive.
type WriteID struct {
	// Nonce is secret, since it is part of what gives access to the remembered result.
	Nonce [16]byte
	// After is a Response.Mark from before the first copy was sent, so none was applied at or below that raft index.
	// It tells a write that never happened from one that may have been forgotten, with no clock.
	After uint64
}

// Identified reports whether the request is a write that may be sent again while its outcome is unknown.
func (r *Request) Identified() bool { return r.ID.After != 0 }

// Deliver is Hold for a write that can be resent. It gives the write an ID, unless it has one or mark is zero.
func Deliver(ctx context.Context, req *Request, mark uint64, limit time.Duration, changed func() <-chan struct{}, attempt func(*Request) (*Response, error)) (*Response, error) {
	if mark != 0 && !req.Identified() {
		named := *req
		named.ID.After = mark
		_, _ = rand.Read(named.ID.Nonce[:]) // it never fails
		// Hold gives Forgotten only if the refused copy was the only one. The next server can then use a mark of its own.
		if resp, err := Hold(ctx, &named, limit, changed, attempt); !Is(err, Forgotten) {
			return resp, err
		}
	}
	return Hold(ctx, req, limit, changed, attempt)
}

// inDoubt corrects an error that speaks only of the last copy of a write, after the answer to an earlier one was lost.
func inDoubt(err error) error {
	if Is(err, NoLeader) || Is(err, Unreachable) || Is(err, Forgotten) || Shed(err) {
		return Errorf(Interrupted, "%v; the answer to an earlier try was lost, so the write may or may not have been applied", err)
	}
	return err
}
