//go:build unix

package sim

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/rpc"
)

// suspicion is how long gossip takes to declare a silent member failed.
const suspicion = 3 * time.Second

// view stands in for one process's gossip pool. It is a replica.Peers.
type view struct {
	process *process
	changed notify.Signal

	mu      sync.Mutex
	self    gossip.Member
	cluster string
	// members and heard are by host.
	members [mostHosts]gossip.Member
	heard   [mostHosts]time.Time
}

// gossip runs until the process dies.
func (v *view) gossip() {
	p := v.process
	for {
		changed := p.world.netChanged.C()
		if p.awake(); v.refresh() {
			v.changed.Fire()
		}
		if !notify.Sleep(p.life, suspicion/4, changed) {
			return
		}
	}
}

func (v *view) refresh() (changed bool) {
	p, w := v.process, v.process.world
	var seen [mostHosts]gossip.Member
	for i, h := range w.hosts {
		if o := h.process.Load(); !o.dead() && o.listening.Load() && w.open(p, o) && w.open(o, p) {
			o.view.mu.Lock()
			seen[i] = o.view.self
			o.view.mu.Unlock()
		}
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	before := v.members
	for i, m := range seen {
		if m.Name != "" {
			v.members[i], v.heard[i] = m, time.Now()
		} else if v.members[i].Name != "" && time.Since(v.heard[i]) > suspicion {
			v.members[i].Status = gossip.Failed
		}
		if v.cluster == "" {
			v.cluster = m.Cluster
		}
	}
	return before != v.members
}

func (v *view) All() []gossip.Member {
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(v.members[:]), func(m gossip.Member) bool { return m.Name == "" })
}

func (v *view) locate(id string) (gossip.Member, *host) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for i := range v.members {
		if v.members[i].RaftID == id && id != "" {
			return v.members[i], v.process.world.hosts[i]
		}
	}
	return gossip.Member{}, nil
}

func (v *view) Find(id string) (gossip.Member, bool) {
	m, h := v.locate(id)
	return m, h != nil
}

func (v *view) Name(id string) string {
	m, _ := v.locate(id)
	return m.Name
}

func (v *view) Describe(id string) string { return fmt.Sprintf("%s %.4s", v.Name(id), id) }

func (v *view) Silent(string) bool { return false }

func (v *view) HasTwin() bool { return false }

func (v *view) Cluster() string {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.cluster
}

func (v *view) Announce(id, cluster string) {
	v.mu.Lock()
	defer v.process.world.netChanged.Fire()
	defer v.mu.Unlock()
	h := v.process.host
	v.self = gossip.Member{Name: h.name, Server: true, RaftID: id, Cluster: cluster, Expect: h.expect, Capability: capability.Current}
	if cluster != "" {
		v.cluster = cluster
	}
}

func (v *view) Changed() <-chan struct{} { return v.changed.C() }

func (v *view) Caller(id string) rpc.Caller {
	return rpc.CallerFunc(func(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
		_, h := v.locate(id)
		if h == nil {
			return nil, errNoRoute
		}
		return v.process.world.call(ctx, v.process, h, id, req)
	})
}

// dial makes a connection's first round trip.
func (v *view) dial(ctx context.Context, id string) (*process, error) {
	p := v.process
	_, h := v.locate(id)
	if h == nil {
		return nil, errNoRoute
	}
	if h.refuses[p.host.index].Load() > 0 {
		return nil, errRefused
	}
	to, err := p.world.reach(ctx, p, h, id)
	if err == nil && !p.world.travel(ctx, to, p) {
		return nil, errNoRoute
	}
	return to, err
}

func (v *view) DialRaft(ctx context.Context, id string) (net.Conn, error) {
	to, err := v.dial(ctx, id)
	if err != nil {
		return nil, err
	}
	if to.replica.Cluster() == "" {
		return nil, errors.New("it has not joined this cluster yet")
	}
	near, far := to.world.connect(v.process, to)
	to.note(far)
	go to.replica.Accept(far, v.process.replica.ID())
	return near, nil
}

func (v *view) Refuses(ctx context.Context, id string) bool {
	_, err := v.dial(ctx, id)
	return errors.Is(err, errRefused)
}
