package client

import (
	"context"
	"time"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/rpc"
	"example.com/muster/internal/transport"
)

const (
	// joinGrace is how long a call waits for a first server. The full hold would only delay the bad news.
	joinGrace = time.Second
	// maxRecalls keeps a call from going round servers that are all slow. It then waits where it is.
	maxRecalls = 2
)

// Call sends req to a server, failing over and riding out an election where that is safe.
func (c *Client) Call(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
	n := need{
		leader:   req.Write || (req.Consistency != rpc.Stale && !calls.Leaderless(req.Method)),
		blocking: req.MinIndex > 0, patient: calls.Bound(req.Method),
	}
	var mark uint64
	// A mark means nothing in another datacenter. The server that takes the call there gives it an ID.
	if req.Write && calls.Resendable(req.Method) && (req.Datacenter == "" || req.Datacenter == c.opts.LAN.Self.Datacenter) {
		mark = c.monitor.Mark()
	}
	var lonelySince time.Time
	recalls := 0
	return rpc.Deliver(ctx, req, mark, c.opts.Hold, c.changed.C, func(req *rpc.Request) (*rpc.Response, error) {
		target, ok := c.chooser.choose(n)
		if !ok {
			code := rpc.Unreachable
			if lonelySince.IsZero() {
				lonelySince = time.Now()
			} else if time.Since(lonelySince) > joinGrace && !req.Resent {
				code = rpc.Internal
			}
			return nil, rpc.Errorf(code, "No known Consul servers; 'agent info' says why under retry_join_lan")
		}
		if n.patient || (req.Write && !req.Identified()) || (recalls >= maxRecalls && !n.blocking) {
			return c.send(ctx, target, req)
		}
		resp, recalled, err := c.flights.fly(ctx, target, n, func(ctx context.Context) (*rpc.Response, error) { return c.send(ctx, target, req) })
		if recalled {
			recalls++
		}
		return resp, err
	})
}

// send makes one attempt, and learns from it.
func (c *Client) send(ctx context.Context, target transport.Target, req *rpc.Request) (*rpc.Response, error) {
	resp, err := c.monitor.Call(ctx, target, req)
	switch {
	case err == nil && resp.Leader != "":
		c.chooser.noteLeader(resp.Leader)
	case ctx.Err() == nil && (rpc.Retryable(req, err) || rpc.Is(err, rpc.Interrupted)):
		c.chooser.noteFailure(target)
		c.monitor.Hurry()
	}
	return resp, err
}
