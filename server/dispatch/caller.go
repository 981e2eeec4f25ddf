package dispatch

import "net/netip"

// Agent returns the address of the agent that took the call from its user, also after forwarding.
// It is zero for this server's own calls, and in a Read handler, whose result is shared.
func (c *Context) Agent() netip.Addr {
	if c.turn == nil {
		return netip.Addr{}
	}
	return agentOf(c.turn.req)
}
