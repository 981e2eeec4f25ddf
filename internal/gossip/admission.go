package gossip

import (
	"errors"
	"net/netip"

	"github.com/hashicorp/memberlist"

	"example.com/muster/internal/codec"
)

// tagsMark is the byte with which serf begins a member's tags. A msgpack map follows.
const tagsMark = 0xFF

// claim is the tags that decide whether a member is let in.
type claim struct {
	Role       string `codec:"role"`
	Datacenter string `codec:"dc"`
	Cluster    string `codec:"cluster"`
}

// admission filters members one by one, by whatever path they arrive, so that one bad entry blocks nobody else.
// These are memberlist's hooks. Serf's own builds a decoder and a map of all tags for every mention of a
// member, and twice on a join.
type admission struct{ *Pool }

// NotifyMerge sees the whole list on a join. It refuses only a lone member, whose events must not be taken either.
func (p admission) NotifyMerge(list []*memberlist.Node) error {
	if len(list) != 1 {
		return nil
	}
	return p.NotifyAlive(list[0])
}

// NotifyAlive is called with memberlist's lock held, for old news as well as new.
func (p admission) NotifyAlive(n *memberlist.Node) error {
	ip, ok := netip.AddrFromSlice(n.Addr)
	var c claim
	if !ok || len(n.Meta) == 0 || len(n.Meta) > memberlist.MetaMaxSize || n.Meta[0] != tagsMark || codec.Decode(n.Meta[1:], &c) != nil {
		return errors.New("its address or its tags cannot be read")
	}
	addr := netip.AddrPortFrom(ip.Unmap(), n.Port)
	if addr != p.opts.Self.Addr && !p.opts.Allowed.Has(ip) {
		return errors.New("its address is not allowed")
	}
	if p.opts.WAN {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case n.Name == p.self.Name && addr == p.self.Addr:
	case c.Datacenter != p.self.Datacenter:
		return errors.New("it is in another datacenter")
	case c.Cluster == "" || c.Cluster == p.cluster:
	case p.cluster != "" || (p.opts.Pin != "" && ClusterID(c.Cluster) != p.opts.Pin):
		return errors.New("it is in another cluster")
	case c.Role == serverRole:
		p.bind(c.Cluster)
	}
	return nil
}
