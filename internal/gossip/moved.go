package gossip

import (
	"context"
	"time"
)

const (
	movedPause = 250 * time.Millisecond
	// movedFor is well past the time that the largest pool takes to declare a member failed.
	movedFor = 5 * time.Minute
)

// followMoved lets a client use a server at its new address while gossip still holds the name for the old one, where
// nothing answers. It reports false for any other newcomer, such as a replacement with the same name.
//
// The exchange of members must wait: it would teach the servers one another's old addresses.
func (p *Pool) followMoved(c card) bool {
	old, _ := p.roster.named(c.Name)
	if p.opts.Self.Server || !c.Server || !old.sameAgent(c.Member) || c.Cluster == "" || c.Cluster != p.Cluster() {
		return false
	}
	m := c.Member
	m.Status, m.Down = Alive, false
	if p.roster.move(m) {
		p.log.Info("a server has moved", "node", m.Name, "from", old.Addr.String(), "address", m.Addr.String())
		// Not waited for, like the join that it ends with.
		go p.joinOnceFree(m)
	}
	p.changed.Fire()
	p.serversChanged.Fire()
	return true
}

// Following reports whether any server is in use at an address that gossip has yet to accept.
func (p *Pool) Following() bool { return p.roster.anyMoved() }

// joinOnceFree makes up for the exchange when gossip has let go of the old address.
func (p *Pool) joinOnceFree(m Member) {
	ctx, cancel := context.WithTimeout(context.Background(), movedFor)
	defer cancel()
	for ticker := time.NewTicker(movedPause); ctx.Err() == nil && p.roster.hasMoved(m); {
		select {
		case <-ticker.C:
		case <-p.serf.ShutdownCh():
			return
		}
		if old, _ := p.roster.named(m.Name); old.Status != Alive && p.Join(ctx, m.Addr, ClusterID(m.Cluster)).Fault != nil {
			break
		}
	}
	if p.roster.settle(m) {
		p.changed.Fire()
		p.serversChanged.Fire()
	}
}
