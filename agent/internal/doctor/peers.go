package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"example.com/muster/agent/internal/autoconfig"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/checklist"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/reach"
	"example.com/muster/internal/transport"
)

// peer is what was seen at one address.
type peer struct {
	addr netip.AddrPort
	// former marks a server that no source lists and that is not believed alive. It may be gone on purpose.
	former bool
	gossip.Survey
	pinged  bool
	pong    calls.Pong
	pingErr error
	// prospect is set where the agent would have to attest before it could gossip.
	prospect *autoconfig.Prospect
}

// admits reports whether another agent answered, and would take this one in.
func (p peer) admits() bool { return p.Peer.Name != "" && p.Fault == nil && !p.Self }

type survey struct {
	peers  []peer
	checks []checklist.Check
}

func (a Agent) survey(ctx context.Context, pool Pool) survey {
	addrs, checks := lookUp(ctx, pool)
	if pool.Survey == nil {
		return survey{checks: append(checks, about(pool.Setting, skipped("peers", "nobody can be dialled until the agent's own address is mended"))...)}
	}
	peers := choosePeers(pool, addrs)
	if extra := len(peers) - maxPeers; extra > 0 {
		peers = peers[:maxPeers]
		checks = append(checks, about(pool.Setting, skipped("peers", fmt.Sprintf("%d addresses past the first %d", extra, maxPeers)))...)
	}
	ctx, cancel := context.WithTimeout(ctx, peerWait)
	defer cancel()
	var wg sync.WaitGroup
	for i := range peers {
		wg.Go(func() { a.visit(ctx, pool, &peers[i]) })
	}
	wg.Wait()
	for _, p := range peers {
		subject := "peer " + p.addr.String()
		if p.Peer.Name != "" {
			subject += " (" + p.Peer.Name + ")"
		}
		checks = append(checks, about(subject, a.peerChecks(pool, p)...)...)
	}
	return survey{peers, checks}
}

// choosePeers puts the live servers first, so that a long list never crowds them out.
func choosePeers(pool Pool, found []netip.AddrPort) (peers []peer) {
	seen := map[netip.AddrPort]bool{}
	add := func(addr netip.AddrPort, former bool) {
		if !seen[addr] {
			seen[addr], peers = true, append(peers, peer{addr: addr, former: former})
		}
	}
	others := slices.DeleteFunc(slices.Clone(pool.Servers), func(s gossip.Member) bool { return s.Addr == pool.Self.Addr || s.Status == gossip.Left })
	for _, s := range others {
		if s.Live() {
			add(s.Addr, false)
		}
	}
	for _, addr := range found {
		add(addr, false)
	}
	for _, s := range others {
		add(s.Addr, true)
	}
	return peers
}

func (a Agent) visit(ctx context.Context, pool Pool, p *peer) {
	if a.Running == nil && p.addr == pool.Self.Addr {
		p.Self = true
		return
	}
	p.Survey = pool.Survey(ctx, p.addr)
	if pool.Attest != nil && p.Fault != nil && (p.Fault.Code == fault.KeyMismatch || p.Fault.Code == fault.WrongPort) {
		prospect := pool.Attest(ctx, p.addr)
		if prospect.Gossip.IsValid() && prospect.Gossip != p.addr {
			p.Survey = pool.Survey(ctx, prospect.Gossip)
		}
		if p.Fault != nil {
			p.prospect = &prospect
		}
	}
	if p.Fault == nil && a.Running == nil && a.Cluster != "" && p.Cluster != "" && p.Cluster != a.Cluster && p.Peer.Datacenter == pool.Self.Datacenter {
		p.Fault = fault.New(fault.OtherCluster, "this server was last in cluster %s and %s is in cluster %s", a.Cluster, p.Peer, p.Cluster).
			Fix("clusters never merge: narrow %s to this server's own, or delete its data directory to move it to the other", pool.Setting)
	}
	if p.pinged = p.admits() && p.Peer.Server && a.Ping != nil; p.pinged {
		p.pong, p.pingErr = a.Ping(ctx, p.Peer)
	}
}

// stepOf names the check that a refused join fails.
func stepOf(code fault.Code) string {
	switch code {
	case fault.KeyMismatch:
		return "key"
	case fault.WrongDatacenter:
		return "datacenter"
	case fault.OtherCluster:
		return "cluster"
	case fault.IDConflict, fault.NameConflict:
		return "identity"
	}
	return "tcp"
}

func (a Agent) peerChecks(pool Pool, p peer) []checklist.Check {
	if p.Self {
		return []checklist.Check{ok("self", "this agent's own address")}
	}
	if p.prospect != nil {
		return attestChecks(*p.prospect)
	}
	checks := greetingChecks(pool, p)
	switch {
	case p.Peer.Name == "":
		checks = append(checks, skipped("udp", "it needs a greeting over TCP first"))
	case p.UDP:
		checks = append(checks, ok("udp", "packets get there and back"))
	default:
		checks = append(checks, failed("udp", fault.New(fault.UDPBlocked, "%s answers on TCP but not on UDP", p.addr).
			Fix("allow UDP port %d in both directions between this host and %s", p.addr.Port(), p.addr.Addr()),
			allowRules(pool.Self.Addr.Addr(), p.addr, "udp")...))
	}
	checks = append(checks, a.rpcChecks(pool, p)...)
	if p.former && p.Fault != nil {
		c := checks[slices.IndexFunc(checks, func(c checklist.Check) bool { return c.Status == checklist.Failed })]
		c.Status, c.Detail, c.Examples = checklist.Warning, "a server was once here: "+c.Detail, nil
		c.Fix = "bring it back or, if it is gone for good, run 'agent force-leave' with its name"
		return []checklist.Check{c}
	}
	return checks
}

// attestChecks stops short of the servers' rules, since only a real attempt meets them. The join check gives their verdict.
func attestChecks(p autoconfig.Prospect) []checklist.Check {
	if !p.Gossip.IsValid() {
		return []checklist.Check{failed("server", p.Fault), skipped("proof", "none is shown before the server is trusted")}
	}
	proof := ok("proof", "ready to send: %s", p.Proof)
	switch {
	case p.Fault != nil:
		proof = failed("proof", p.Fault)
	case p.Proof == "":
		proof = warning("proof", "the gossip key that this node was granted is stale", "none is needed: a running agent attests again by itself")
	}
	return []checklist.Check{ok("server", "its certificate is a server's, from a trusted CA"), proof}
}

// greetingChecks follows the order in which a peer judges a greeting: what comes after a refusal is unknown.
func greetingChecks(pool Pool, p peer) []checklist.Check {
	key, cluster := ok("key", "it accepts this agent's gossip key"), ok("cluster", "%s", cmp.Or(p.Cluster, "none yet"))
	if !pool.Encrypted {
		key.Detail = "it accepts gossip with no key"
	}
	checks := []checklist.Check{
		ok("tcp", "a gossip port answers"), key, ok("datacenter", "%s", p.Peer.Datacenter), cluster,
		ok("identity", "no live member has this agent's name or ID"),
	}
	if p.Fault == nil {
		return checks
	}
	at := slices.IndexFunc(checks, func(c checklist.Check) bool { return c.Name == stepOf(p.Fault.Code) })
	if p.Fault.Code == fault.OtherCluster && p.Peer.Name == "" {
		// It is not Muster at all, so it has judged neither key nor datacenter.
		at = 0
	}
	checks[at] = failed(checks[at].Name, p.Fault)
	if p.Fault.Code == fault.Timeout {
		checks[at].Examples = allowRules(pool.Self.Addr.Addr(), p.addr, "tcp", "udp")
	}
	for i := at + 1; i < len(checks); i++ {
		checks[i] = skipped(checks[i].Name, "the "+checks[at].Name+" check failed")
	}
	return checks
}

func (a Agent) rpcChecks(pool Pool, p peer) []checklist.Check {
	switch {
	case p.Peer.Name != "" && !p.Peer.Server:
		return nil
	case !p.admits():
		return []checklist.Check{skipped("rpc", "gossip must work first"), skipped("tls", "gossip must work first")}
	case !p.pinged:
		return []checklist.Check{skipped("rpc", "this agent's TLS settings must be mended first"), skipped("tls", "this agent's TLS settings must be mended first")}
	}
	open := ok("rpc", "%s answers", p.Peer.RPCAddr())
	// Any other error is the server's reply, as to a client that has no auto_encrypt certificate yet.
	if _, undialled := errors.AsType[*transport.DialError](p.pingErr); undialled || fault.IsTimeout(p.pingErr) {
		f := reach.Explain(p.Peer, p.pingErr)
		if f.Code == fault.TLSFailed {
			return []checklist.Check{open, failed("tls", f)}
		}
		return []checklist.Check{failed("rpc", f, allowRules(pool.Self.Addr.Addr(), p.Peer.RPCAddr(), "tcp")...), skipped("tls", "the rpc check failed")}
	}
	if !a.TLS {
		return []checklist.Check{open, ok("tls", "off here, and the server accepts that")}
	}
	return []checklist.Check{open, ok("tls", "the handshake succeeds")}
}
