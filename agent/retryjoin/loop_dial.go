package retryjoin

import (
	"context"
	"math/rand/v2"
	"net/netip"
	"time"
)

// maxDials bounds the addresses being dialled at once.
const maxDials = 64

type addrState struct {
	addr netip.AddrPort
	// onlyCluster is set for an address that is merely remembered, not configured.
	onlyCluster string
	remembered  bool
	queued      bool
	running     bool
	tried       bool
	contact     Contact
}

// troubles reports whether the address gives a reason even to an agent that has joined. a may be nil.
func (a *addrState) troubles() bool {
	return a != nil && a.contact.Fault != nil && catalog[Reason(a.contact.Fault.Code)].whileJoined
}

type dialer struct {
	addrs   map[netip.AddrPort]*addrState
	queue   []*addrState
	running int
	backoff backoff
	next    time.Time
	rounds  int
	// recheck makes a joined client try its failed addresses once more, so that its report is not stale.
	recheck bool
}

func newDialer() dialer {
	return dialer{addrs: map[netip.AddrPort]*addrState{}, backoff: backoff{first: firstDialPause}}
}

func (d *dialer) triedAll() bool {
	for _, a := range d.addrs {
		if !a.tried && (a.queued || a.running) {
			return false
		}
	}
	return true
}

// refresh makes the set of addresses match what the sources last said, and returns the new ones.
func (l *Loop) refresh() (added []*addrState) {
	wanted := make(map[netip.AddrPort]*addrState, len(l.dials.addrs))
	want := func(addr netip.AddrPort, remembered bool, cluster string) {
		a := l.dials.addrs[addr]
		if wanted[addr] != nil {
			return
		}
		if a == nil || a.remembered != remembered {
			a = &addrState{addr: addr, remembered: remembered}
			added = append(added, a)
		}
		a.onlyCluster, wanted[addr] = cluster, a
	}
	for _, s := range l.sources {
		for _, addr := range s.found.Addrs {
			want(addr, false, "")
		}
	}
	// An agent with no cluster hears its config out first, so that the past cannot outrank it.
	if !l.joined() && (l.discovered || l.standing.ClusterID != "") {
		addrs, cluster := l.opts.Pool.Remembered()
		for _, addr := range addrs {
			want(addr, true, cluster)
		}
	}
	l.dials.addrs = wanted
	return added
}

// worthRedialling says whether the next round includes an address.
func (l *Loop) worthRedialling(a *addrState) bool {
	switch {
	case !l.joined() && len(l.dials.addrs) <= maxDials:
		return true
	case !l.joined() || l.standing.Server:
		// If a source lists every member, they must not all keep dialling one another.
		return !a.contact.Self && (a.contact.Fault != nil || !l.opts.Pool.Alive(a.contact.Name))
	}
	// A client only keeps its report up to date, unless dialling is its one way to find the other servers.
	return a.troubles() || ((l.dials.recheck || l.standing.Following) && a.contact.Fault != nil)
}

func (l *Loop) startDials(ctx context.Context, now time.Time) time.Time {
	d := &l.dials
	batch := l.refresh()
	if l.joined() && !l.standing.Server {
		// One server is all that a client needs; a few more dials are enough to fill in its report.
		batch = batch[:min(len(batch), maxDials)]
		for _, a := range d.queue {
			a.queued = false
		}
		d.queue = nil
	}
	if !now.Before(d.next) {
		for _, a := range d.addrs {
			if l.worthRedialling(a) {
				batch = append(batch, a)
			}
		}
		d.recheck = false
		if d.next = now.Add(jitter(joinedDialPause, joinedDialPause)); !l.joined() {
			d.next = now.Add(d.backoff.next(min(lastDialPause, l.opts.Interval)))
			if len(d.addrs) > 0 {
				d.rounds++
				l.attempts = max(l.attempts, d.rounds)
			}
		}
	}
	// A random order spreads many clients' first joins over the servers.
	rand.Shuffle(len(batch), func(i, j int) { batch[i], batch[j] = batch[j], batch[i] })
	for _, a := range batch {
		if !a.queued && !a.running {
			a.queued, d.queue = true, append(d.queue, a)
		}
	}
	for len(d.queue) > 0 && d.running < maxDials {
		a := d.queue[0]
		if d.queue, a.queued = d.queue[1:], false; d.addrs[a.addr] == a {
			a.running = true
			d.running++
			only := a.onlyCluster
			l.wg.Go(func() { l.recordDial(a, l.opts.Pool.Join(ctx, a.addr, only)) })
		}
	}
	if len(d.addrs) == 0 {
		return time.Time{}
	}
	return d.next
}

func (l *Loop) recordDial(a *addrState, contact Contact) {
	l.mu.Lock()
	defer l.mu.Unlock()
	a.contact, a.tried, a.running = contact, true, false
	l.dials.running--
	if contact.Fault != nil && !a.remembered && !l.joined() {
		l.lastError = contact.Fault.Detail
	}
	l.opts.Logger.Trace("dialled", "address", a.addr.String(), "node", contact.Name, "self", contact.Self, "failed", contact.Fault != nil)
	l.wake.Ring()
}
