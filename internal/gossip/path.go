package gossip

import (
	"context"
	"net"
	"net/netip"
	"strings"
	"sync"
	"time"

	"example.com/muster/internal/fault"
	"example.com/muster/internal/notify"
)

const (
	callBackWait = 1500 * time.Millisecond
	// pathInterval keeps a new fault's diagnosis under ten seconds. Each agent asks one peer, so the
	// load on any one member does not grow with the pool.
	pathInterval = 4 * time.Second
	pathWitness  = 3
)

// CallBack is what a peer found when it tried this agent's advertised address. Empty strings mean success.
type CallBack struct{ TCP, UDP, RPC string }

func (c CallBack) ok() bool { return c == CallBack{} }

// callBack tries the advertised ports of the agent that asked.
func (p *Pool) callBack(ctx context.Context, peer card) *CallBack {
	// Only a member's own address is called, so that the port cannot be used to scan others.
	if known, ok := p.roster.named(peer.Name); !ok || known.Addr != peer.Addr || known.RPCPort != peer.RPCPort {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callBackWait)
	defer cancel()
	var result CallBack
	var wg sync.WaitGroup
	wg.Go(func() {
		if a, f := p.greeter.ask(ctx, peer.Addr, question{Purpose: toIdentify}); f != nil {
			result.TCP = f.Detail
		} else if a.From.Instance != peer.Instance {
			result.TCP = peer.Addr.String() + " leads to " + a.From.Name + " instead"
		}
	})
	wg.Go(func() {
		if !p.net.echoes.ask(ctx, peer.Addr, peer.Instance) {
			result.UDP = "no answer"
		}
	})
	if peer.Server {
		if _, err := p.greeter.connect(ctx, peer.RPCAddr(), func(net.Conn) error { return nil }); err != nil {
			result.RPC = fault.Brief(err)
		}
	}
	wg.Wait()
	// An agent whose own path is broken would blame every peer that asks.
	if key := "path " + peer.Name; result.TCP == "" && result.UDP != "" && p.pathFault.Load() == nil {
		p.notices.Add(key, fault.New(fault.UDPBlocked, "%s answers on TCP but not on UDP", peer.Member).
			Fix("allow UDP port %d to and from %s", peer.Addr.Port(), peer.Addr.Addr()))
	} else {
		p.notices.Forget(key)
	}
	return &result
}

// AskCallBack has a member try this agent's advertised ports. It returns nil if the member did not.
func (p *Pool) AskCallBack(ctx context.Context, m Member) *CallBack {
	a, _ := p.greeter.ask(ctx, m.Addr, question{Purpose: toCallBack, From: p.card()})
	return a.CallBack
}

// watchPath keeps checking that others can reach this agent.
func (p *Pool) watchPath(ctx context.Context) {
	for wait := time.Second; notify.Sleep(ctx, wait, nil); {
		p.releaseIfOrphaned()
		f := p.checkPath(ctx)
		if old := p.pathFault.Swap(f); (old == nil) != (f == nil) || (f != nil && old.Code != f.Code) {
			p.changed.Fire()
		}
		if wait = pathInterval; f != nil || p.roster.aliveCount() <= 1 {
			wait = time.Second
		}
	}
}

// checkPath blames this agent only if every witness fails to reach it, the first one twice.
func (p *Pool) checkPath(ctx context.Context) *fault.Fault {
	peers := p.Sample(pathWitness)
	if len(peers) == 0 {
		return nil
	}
	firstCtx, cancel := context.WithTimeout(ctx, callBackWait+time.Second)
	a, f := p.greeter.ask(firstCtx, peers[0].Addr, question{Purpose: toCallBack, From: p.card()})
	first := a.CallBack
	// A server that has restarted answers probes as before, and knows nobody. If all have, the leader would soon
	// take this agent for gone, before memberlist's own exchange might happen to reach one of them.
	if f == nil && first == nil && peers[0].Server {
		p.Join(firstCtx, peers[0].Addr, ClusterID(p.Cluster()))
	}
	cancel()
	if (first == nil && p.pathFault.Load() == nil) || (first != nil && first.ok()) {
		return nil
	}
	results := make([]*CallBack, len(peers))
	var wg sync.WaitGroup
	for i, m := range peers {
		wg.Go(func() { results[i] = p.AskCallBack(ctx, m) })
	}
	wg.Wait()
	var witnesses []string
	var all CallBack
	for i, r := range results {
		if r == nil {
			continue
		}
		if len(witnesses) == 0 {
			all = *r
		}
		witnesses = append(witnesses, peers[i].String())
		all = CallBack{both(all.TCP, r.TCP), both(all.UDP, r.UDP), both(all.RPC, r.RPC)}
	}
	return all.Fault(p.Self(), strings.Join(witnesses, ", "))
}

func both(a, b string) string {
	if b == "" {
		return ""
	}
	return a
}

// Fault words the result for self, or returns nil if all is well.
func (c CallBack) Fault(self Member, witnesses string) *fault.Fault {
	switch {
	case c.TCP != "":
		return fault.New(fault.AdvertiseUnreachable, "%s cannot call this agent back at its advertised address: %s", witnesses, c.TCP).
			Fix("set advertise_addr to an address that peers can reach (in a container, advertise_from or host networking), and allow TCP and UDP port %d in", self.Addr.Port())
	case c.UDP != "":
		return fault.New(fault.UDPBlocked, "TCP works but UDP does not between %s and this agent at %s", witnesses, self.Addr).
			Fix("allow UDP port %d in and out, as well as TCP, in firewalls, security groups and port mappings", self.Addr.Port())
	case c.RPC != "":
		return fault.New(fault.RPCUnreachable, "%s cannot reach this server's RPC port at %s (%s)", witnesses, self.RPCAddr(), c.RPC).
			Fix("allow TCP port %d in from every agent", self.RPCPort)
	}
	return nil
}

// Survey is what one address looks like from here.
type Survey struct {
	Contact
	// Cluster is the ID of the cluster that the peer is in or waits for.
	Cluster string
	// UDP is meaningful only if the peer answered.
	UDP bool
}

// Surveyor tests addresses without joining them.
type Surveyor struct {
	greeter greeter
	echoes  *echoes
	card    func() card
}

// Surveyor returns one that speaks as this agent.
func (p *Pool) Surveyor() Surveyor { return Surveyor{p.greeter, p.net.echoes, p.card} }

// NewSurveyor returns a Surveyor for an agent that is not running, and a function that releases it.
func NewSurveyor(opts Options) (Surveyor, func(), error) {
	n, err := listen(opts.Sockets, netip.AddrPortFrom(opts.Bind.Addr(), 0))
	if err != nil {
		return Surveyor{}, nil, err
	}
	me := card{Member: opts.Self, Instance: newInstance(), WAN: opts.WAN, Pin: opts.Pin, DataDir: opts.DataDir}
	n.serve(me.Instance, func(context.Context, net.Conn) {})
	s := Surveyor{greeter{opts.Bind.Addr(), opts.Keys, opts.Sockets}, n.echoes, func() card { return me }}
	return s, func() { _ = n.Shutdown() }, nil
}

// Survey reports whether a join to addr would be accepted, and whether UDP gets there and back.
func (s Surveyor) Survey(ctx context.Context, addr netip.AddrPort) Survey {
	me := s.card()
	a, f := s.greeter.ask(ctx, addr, question{Purpose: toVet, From: me})
	if f != nil {
		return Survey{Contact: Contact{Fault: f}}
	}
	out := Survey{Contact: Contact{Peer: a.From.Member, Fault: a.Refusal}, Cluster: ClusterID(a.From.Fence)}
	if a.From.Instance == me.Instance || (a.From.Name == me.Name && a.From.Addr == me.Addr) {
		out.Self, out.Fault = true, nil
	}
	ctx, cancel := context.WithTimeout(ctx, callBackWait)
	defer cancel()
	out.UDP = s.echoes.ask(ctx, addr, a.From.Instance)
	return out
}
