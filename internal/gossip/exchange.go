package gossip

import "net/netip"

// exchange swaps member lists with the peer at addr, which has been greeted.
func (p *Pool) exchange(addr netip.AddrPort, peer Member) (err error) {
	if p.knows(peer) {
		// Serf's Join also announces this agent to the whole pool, which every member would pass on once for each server.
		_, err = p.serf.Memberlist().Join([]string{addr.String()})
	} else {
		// Events fired before this agent's first join are history, and must not run its watches.
		_, err = p.serf.Join([]string{addr.String()}, p.roster.aliveCount() <= 1)
	}
	return err
}
