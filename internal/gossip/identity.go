package gossip

import (
	"context"
	"time"

	"example.com/muster/internal/fault"
)

// Cluster returns the cluster whose traffic this agent takes, or "".
func (p *Pool) Cluster() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.cluster
}

// SetCluster declares the cluster that this server belongs to. It is final.
func (p *Pool) SetCluster(cluster string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.self.Cluster = cluster
	p.net.open.Store(true)
	p.bind(cluster)
}

// SetServer is SetCluster for a server whose raft ID may have changed, as it does when the server mends itself.
func (p *Pool) SetServer(raftID, cluster string) {
	p.mu.Lock()
	p.self.RaftID, p.self.Pinned = raftID, p.opts.Pin != ""
	p.mu.Unlock()
	if p.retag.Ring(); cluster != "" {
		p.SetCluster(cluster)
	}
}

// bind moves the fence. The caller holds p.mu.
func (p *Pool) bind(cluster string) {
	if !p.opts.WAN {
		p.cluster, p.boundAt = cluster, time.Now()
		p.net.fence.Store(newFence(p.realm(), cluster))
	}
	// A server's tag is a claim of membership, which only SetCluster makes.
	if !p.self.Server {
		p.self.Cluster = cluster
	}
	p.retag.Ring()
	p.changed.Fire()
	p.serversChanged.Fire()
}

func (p *Pool) realm() string {
	if p.opts.WAN {
		return "wan"
	}
	return "lan " + p.opts.Self.Datacenter
}

// anchored reports whether this agent is, or sees, a live server of its cluster. The caller holds p.mu.
func (p *Pool) anchored() bool {
	if p.self.Server && p.self.Cluster != "" {
		return true
	}
	for _, s := range p.Servers() {
		if s.Live() && s.Cluster != "" && s.Cluster == p.cluster {
			return true
		}
	}
	// A binding is made a moment before the members that justify it arrive.
	return p.cluster != "" && p.arriving > 0
}

func (p *Pool) card() card {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.cardLocked()
}

func (p *Pool) cardLocked() card {
	return card{
		Member: p.self, Instance: p.instance, WAN: p.opts.WAN, Fence: p.cluster, Anchored: p.anchored(),
		Pin: p.opts.Pin, DataDir: p.opts.DataDir, Uptime: time.Since(p.started), Copied: p.opts.Copied != nil && p.opts.Copied(),
	}
}

// judge says why mine may not gossip with theirs, as things stand.
func judge(mine, theirs card) *fault.Fault {
	if f := mismatch(mine, theirs); f != nil || mine.WAN {
		return f
	}
	for _, pair := range [][2]card{{mine, theirs}, {theirs, mine}} {
		a, b := pair[0], pair[1]
		// A peer with no cluster may yet found one, unless a live server draws it in or it has the same pin.
		undecided := b.Fence == "" && (a.Anchored || b.Pin == a.Pin)
		if a.Pin != "" && ClusterID(b.Fence) != a.Pin && !undecided {
			return pinFault(a, b)
		}
	}
	if mine.Fence != "" && theirs.Fence != "" && mine.Fence != theirs.Fence {
		return clusterFault(mine, theirs)
	}
	return nil
}

// meet decides about a peer that is about to exchange state with this agent, and takes on its cluster
// if this agent has none. Only a peer that this agent sought out may draw it away from a dead cluster.
func (p *Pool) meet(peer card, sought bool) (moved bool, refusal *fault.Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	mine := p.cardLocked()
	follow := !mine.WAN && peer.Anchored && peer.Fence != mine.Fence && (mine.Fence == "" || (sought && !mine.Anchored))
	if follow {
		mine.Fence = peer.Fence
		if mine.Pin != "" && ClusterID(peer.Fence) != mine.Pin {
			return false, pinFault(mine, peer)
		}
	}
	if f := judge(mine, peer); f != nil {
		return false, f
	}
	if moved = follow && p.cluster != ""; moved && ClusterID(p.cluster) != ClusterID(peer.Fence) {
		p.log.Warn("FOLLOWING A NEW CLUSTER: no server of the old one is left, and retry_join found another; set cluster_id to forbid this",
			"old", ClusterID(p.cluster), "new", ClusterID(peer.Fence), "via", peer.String())
	}
	if follow {
		p.bind(peer.Fence)
	}
	p.net.open.Store(true)
	return moved, nil
}

// releaseIfOrphaned frees a server that was awaiting adoption by a cluster that has since died,
// so that it can found a new one.
func (p *Pool) releaseIfOrphaned() {
	const settle = 3 * time.Second
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.self.Server || p.self.Cluster != "" || p.cluster == "" || time.Since(p.boundAt) < settle {
		return
	}
	for _, s := range p.Servers() {
		if s.Status == Alive && s.Cluster == p.cluster {
			return
		}
	}
	p.bind("")
}

// publishTags keeps serf's tags in step with the cluster and the raft ID. SetTags waits for its broadcast, so it has its own goroutine.
func (p *Pool) publishTags(ctx context.Context) {
	published := p.opts.Self
	var again <-chan time.Time
	for {
		repeat := false
		select {
		case <-ctx.Done():
			return
		case <-p.retag:
		case <-again:
			repeat = true
		}
		if self := p.Self(); self != published || repeat {
			// Tags that change during a join miss its exchange, and memberlist may drop their broadcast among the
			// join's. The next full exchange can be minutes away, so a server says them twice.
			if self != published && self.Server {
				again = time.After(time.Second)
			}
			published = self
			// A timeout only means that no peer has been told yet; the tags are set and will spread.
			_ = p.serf.SetTags(self.tags())
		}
	}
}

// awaitTags returns once this agent's own entry shows its cluster, which a peer checks on a join.
func (p *Pool) awaitTags(ctx context.Context) {
	for {
		changed, self := p.Changed(), p.Self()
		if listed, _ := p.roster.named(self.Name); listed.Cluster == self.Cluster {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}
