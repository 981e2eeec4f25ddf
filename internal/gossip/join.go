package gossip

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"strings"
	"time"

	"example.com/muster/internal/fault"
)

// rivalWait bounds the check on whether the earlier holder of a name still runs.
const rivalWait = time.Second

// Contact is the outcome of dialling an address.
type Contact struct {
	// Self says that the address leads back to this agent.
	Self bool
	// Peer is who answered, if anyone did.
	Peer Member
	// Fault is nil if the peer is now a member, or is this agent.
	Fault *fault.Fault
}

// Join greets the agent at addr and, if both agree, exchanges members with it. With onlyCluster
// set, a peer of any other cluster is left alone.
func (p *Pool) Join(ctx context.Context, addr netip.AddrPort, onlyCluster string) Contact {
	if f := cmp.Or(p.awaitingAdmission(), p.opts.Allowed.Check(addr.Addr(), p.opts.WAN)); f != nil {
		return Contact{Fault: f}
	}
	a, f := p.greeter.ask(ctx, addr, question{Purpose: toJoin, From: p.card(), OnlyCluster: onlyCluster})
	contact := Contact{Peer: a.From.Member, Fault: f, Self: f == nil && a.From.Instance == p.instance}
	if f != nil || contact.Self {
		return contact
	}
	if contact.Fault = notThatCluster(a.From, onlyCluster); contact.Fault == nil {
		contact.Fault = p.merge(ctx, addr, a)
	}
	return contact
}

func notThatCluster(c card, only string) *fault.Fault {
	if only == "" || ClusterID(c.Fence) == only {
		return nil
	}
	return fault.New(fault.OtherCluster, "%s is not in cluster %s", c.Member, only)
}

func (p *Pool) merge(ctx context.Context, addr netip.AddrPort, a answer) *fault.Fault {
	if a.Refusal != nil && a.Refusal.Code != fault.OtherCluster {
		return a.Refusal
	}
	if a.Refusal == nil {
		if f, vacant := p.findRival(ctx, a.From); vacant && p.followMoved(a.From) {
			return nil
		} else if f != nil {
			return f
		}
	}
	moved, f := p.meet(a.From, true)
	if f != nil {
		return f
	}
	if a.From.Anchored {
		p.noteArriving(1)
		defer p.noteArriving(-1)
	}
	if moved {
		a, f = p.greeter.ask(ctx, addr, question{Purpose: toJoin, From: p.card()})
	}
	if f != nil || a.Refusal != nil {
		return cmp.Or(f, a.Refusal)
	}
	p.roster.setUnheard(a.From.Member, false)
	p.setDown(a.From.Member, false)
	select {
	case p.joining <- struct{}{}:
		defer func() { <-p.joining }()
	case <-ctx.Done():
		return dialFault(addr, true, ctx.Err())
	}
	// Gossip will tell a client that is already in the cluster. Servers are told at once.
	if p.knows(a.From.Member) && (a.Knows || (!a.From.Server && a.From.Anchored)) {
		return nil
	}
	p.awaitTags(ctx)
	joined := make(chan error, 1)
	// serf's Join cannot be cancelled, so it is left to finish by itself if ctx ends first.
	go func() { joined <- p.exchange(addr, a.From.Member) }()
	select {
	case err := <-joined:
		if err != nil {
			return fault.New(fault.Timeout, "%s answered, and then the exchange of members failed", a.From.Member).
				Fix("this is retried; if it lasts, look for a proxy or an MTU problem on the path to port %d", addr.Port())
		}
		p.awaitMember(ctx, a.From.Member)
		return nil
	case <-ctx.Done():
		return dialFault(addr, true, ctx.Err())
	}
}

func (p *Pool) noteArriving(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.arriving += n
}

// awaitMember covers the moment between a join and its events, so that a caller who is told
// "joined" also finds the peer among the members.
func (p *Pool) awaitMember(ctx context.Context, m Member) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	for changed := p.Changed(); !p.knows(m); changed = p.Changed() {
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

func (p *Pool) knows(m Member) bool {
	known, ok := p.roster.named(m.Name)
	return ok && known.Status == Alive && known.Addr == m.Addr && known.sameAgent(m)
}

// findRival refuses a newcomer that shares its name or an ID with a member that still runs.
// vacant says that the only obstacle is a member of its name which no longer answers.
func (p *Pool) findRival(ctx context.Context, newcomer card) (_ *fault.Fault, vacant bool) {
	// Either of the two may have dialled, and the advice to wipe files must not fall on the original.
	clone, original := newcomer, p.card()
	if senior(clone, original) {
		clone, original = original, clone
	}
	if f := cloneFault(clone, original.Member); f != nil {
		return f, false
	}
	for _, rival := range p.roster.rivals(newcomer.Member) {
		wait := rivalWait
		// It has had its full time once, and the client has no other server to use meanwhile.
		if !p.opts.Self.Server && rival.Name == newcomer.Name && p.roster.isUnheard(rival.Name) {
			wait /= 5
		}
		askCtx, cancel := context.WithTimeout(ctx, wait)
		a, f := p.greeter.ask(askCtx, rival.Addr, question{Purpose: toIdentify})
		cancel()
		if f == nil && a.From.Instance != newcomer.Instance {
			if f := cloneFault(newcomer, a.From.Member); f != nil {
				return f, false
			}
		}
		// memberlist gives a name to a new address only once it has declared the old one failed.
		if rival.Name == newcomer.Name {
			return fault.New(fault.NameConflict, "the name of %s is still held by %s, which no longer answers", newcomer.Member, rival).
				Fix("wait: the name is free as soon as gossip declares the old member failed, usually within 15 s"), true
		}
	}
	return nil, false
}

// serveHello answers one question. The connection's first byte has been read.
func (p *Pool) serveHello(ctx context.Context, conn net.Conn) {
	var q question
	host, _, _ := net.SplitHostPort(conn.RemoteAddr().String())
	err := readMessage(io.MultiReader(strings.NewReader(preamble[:1]), conn), p.opts.Keys, &q)
	if p.turnAway(conn, err) {
		return
	}
	if bad, ok := errors.AsType[keyError](err); ok {
		form := formUnreadableNoKey
		if p.opts.Keys.on() {
			form = formUnreadable
		}
		p.notices.Add("key "+host, keyFault("the agent at "+host, p.opts.Keys, bad.peerHasKey))
		_ = writeFrame(conn, form, nil)
	}
	if err != nil {
		return
	}
	var a answer
	switch {
	case q.Purpose == toIdentify || q.From.Instance == p.instance || notThatCluster(p.card(), q.OnlyCluster) != nil:
	case q.Purpose == toCallBack:
		a.CallBack = p.callBack(ctx, q.From)
	default:
		a.Refusal, a.Knows = p.vet(ctx, q), p.knows(q.From.Member)
		if q.Purpose == toJoin && !a.Knows {
			p.notices.Forget("key " + host)
		}
	}
	a.From = p.card()
	_ = writeMessage(conn, p.opts.Keys, &a)
}

func (p *Pool) vet(ctx context.Context, q question) *fault.Fault {
	f := cmp.Or(p.opts.Allowed.Check(q.From.Addr.Addr(), p.opts.WAN), judge(p.card(), q.From))
	if f == nil {
		f, _ = p.findRival(ctx, q.From)
	}
	if q.Purpose != toJoin {
		return f
	}
	if f == nil {
		_, f = p.meet(q.From, false)
	}
	switch key := "join " + q.From.Addr.String(); {
	case f == nil:
		p.notices.Forget(key)
		p.rivals.Forget(key)
	case f.Code == fault.OtherCluster && q.From.Server && q.From.Cluster != "" && p.opts.Self.Server:
		p.rivals.Add(key, f)
	case f.Code != fault.OtherCluster || q.From.Anchored:
		// An agent with no live server is about to follow this cluster, which is no cause for alarm.
		p.notices.Add(key, f)
	}
	return f
}

// Examine asks a member directly whether it is still there, and records the news.
func (p *Pool) Examine(ctx context.Context, m Member) (there bool) {
	a, f := p.greeter.ask(ctx, m.Addr, question{Purpose: toIdentify})
	mine := p.Cluster()
	there = f == nil && a.From.sameAgent(m) && (a.From.Fence == "" || mine == "" || a.From.Fence == mine)
	p.roster.setUnheard(m, f != nil && f.Code == fault.Timeout)
	// Silence proves nothing: that is left to gossip, which asks others too.
	if f == nil || f.Code != fault.Timeout {
		p.setDown(m, !there)
	}
	return there
}

// Unheard reports whether a server left Examine unanswered, and has not been met or heard of since.
func (p *Pool) Unheard(m Member) bool { return !p.roster.hasMoved(m) && p.roster.isUnheard(m.Name) }

func (p *Pool) setDown(m Member, down bool) {
	if p.roster.setDown(m, down) {
		p.changed.Fire()
		p.serversChanged.Fire()
	}
}
