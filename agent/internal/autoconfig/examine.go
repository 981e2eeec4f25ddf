package autoconfig

import (
	"context"
	"net/netip"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/rpc"
)

// Prospect is what attesting to one address would meet, short of spending a proof.
type Prospect struct {
	// Gossip is the server's gossip port, once its certificate has passed.
	Gossip netip.AddrPort
	// Proof describes the one that is ready to be sent.
	Proof string
	Fault *fault.Fault
}

// Examine checks a server and, unless the node has been admitted, that a proof can be made. It changes nothing.
func (c *Client) Examine(ctx context.Context, addr netip.AddrPort) (p Prospect) {
	server, f := c.opts.Find(ctx, addr, "")
	if f != nil {
		return Prospect{Fault: f}
	}
	defer server.Close()
	switch p.Gossip = server.Gossip; {
	case c.Admitted():
	case !server.HasLeader:
		p.Fault = server.leaderless()
	default:
		wanted, _, err := calls.AttestBegin.Call(ctx, server, rpc.Options{}, calls.AttestBeginRequest{Node: c.opts.Node, AuthMethod: c.opts.AuthMethod})
		if err == nil {
			_, p.Proof, err = c.opts.make(ctx, wanted, "unsent")
		}
		p.Fault, _ = c.explain(err)
	}
	return p
}
