// Package autoconfig is a client's side of attested joining: it checks a server, proves who this machine is,
// and keeps what it is granted fresh.
//
// Wiring: Open before the gossip pool starts, Attach once it has, and Run beside the join loop, which dials through Join.
package autoconfig

import (
	"context"
	"crypto"
	"errors"
	"math/rand/v2"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/datadir"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/rpc"
	"example.com/muster/internal/standing"
	"example.com/muster/internal/tlsconf"
)

const (
	// checkEvery, and up to as much again, is how long a grant can be stale with nothing failing.
	checkEvery   = 30 * time.Second
	firstPause   = 250 * time.Millisecond
	attemptLimit = 25 * time.Second
	// attestingFor is how long the state outlasts the last contact with a server.
	attestingFor = 5 * time.Second
)

// Options configure a Client.
type Options struct {
	Finder
	Proofs
	Node, NodeID string
	// Advertised is the IP address in gossip.
	Advertised string
	DNSNames   []string
	IPs        []string
	// Trust identifies the configured pins and CAs. What was learned under others is forgotten.
	Trust string
	Dir   *datadir.Dir
	Keys  *gossip.GrantedKeys
	// MaxPause caps the pause after a refusal, and Hold is how long Call waits for a certificate.
	MaxPause, Hold time.Duration
	// OnGrant is told of each grant, a saved one too.
	OnGrant func(calls.AttestGrant)
	Logger  hclog.Logger
}

// Node is the running client.
type Node interface {
	rpc.Caller
	Standing() standing.Standing
	LAN() *gossip.Pool
}

// Client keeps one node admitted.
type Client struct {
	opts Options
	node Node
	// reconnect makes later calls use new connections, since a server judges one by the certificate that opened it.
	reconnect func()
	// turn is held through an attempt and the join that follows, so that two dials cannot swap keys under each other.
	turn      chan struct{}
	doubt     notify.Bell
	installed notify.Signal
	// turnedAway says that a call was refused for want of a certificate, so its connection is of no more use.
	turnedAway atomic.Bool

	// These belong to whoever holds turn.
	key       crypto.Signer
	pause     time.Duration
	notBefore time.Time
	renewAt   time.Time

	mu       sync.Mutex
	saved    saved
	notAfter time.Time
	failure  *fault.Fault
	// met is when a server last answered a client that it had not admitted.
	met time.Time
}

// Open installs the saved grant, if there is one that can be used.
func Open(opts Options) (*Client, error) {
	c := &Client{opts: opts, turn: make(chan struct{}, 1), doubt: notify.NewBell()}
	return c, c.load()
}

// Admitted reports whether there has been a grant. It may be stale.
func (c *Client) Admitted() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.saved.Grant != nil
}

// Attach gives the client its node.
func (c *Client) Attach(node Node, reconnect func()) { c.node, c.reconnect = node, reconnect }

func (c *Client) joined() bool { return c.node.Standing().Phase == standing.Joined }

// Amend adds what the node cannot know.
func (c *Client) Amend(st *standing.Standing) {
	c.mu.Lock()
	defer c.mu.Unlock()
	st.Attesting, st.Proof = time.Since(c.met) < attestingFor, c.saved.Proof
	if st.Phase != standing.Joined {
		// Each dial reports its own failure.
		return
	}
	if c.failure != nil {
		st.Faults = append(st.Faults, *c.failure)
	}
	if !time.Now().Before(c.notAfter) {
		st.Leader, st.Waiting = "", "a certificate from the servers"
	}
}

// Join is the pool's Join, with attestation first where the pool would be turned away.
func (c *Client) Join(ctx context.Context, addr netip.AddrPort, onlyCluster string) gossip.Contact {
	contact, settled := c.tryJoin(ctx, addr, onlyCluster)
	if settled {
		return contact
	}
	server, f := c.opts.Find(ctx, addr, onlyCluster)
	if f != nil {
		if f.Code == fault.ServerUntrusted {
			c.noteServer()
		}
		return gossip.Contact{Fault: f}
	}
	defer server.Close()
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return gossip.Contact{Fault: fault.New(fault.Timeout, "gave up on %s while attesting to another server", addr)}
	}
	// Another dial may have got in meanwhile. A member does not trade its keys for those of whoever else it finds.
	if contact, settled = c.tryJoin(ctx, server.Gossip, onlyCluster); settled || c.joined() {
		return contact
	}
	c.noteServer()
	if !server.HasLeader {
		return gossip.Contact{Fault: server.leaderless()}
	}
	if f := c.refresh(ctx, server); f != nil {
		return gossip.Contact{Fault: f}
	}
	return c.node.LAN().Join(ctx, server.Gossip, onlyCluster)
}

// tryJoin joins with what the client has. It reports whether attesting could not change the outcome.
func (c *Client) tryJoin(ctx context.Context, addr netip.AddrPort, onlyCluster string) (contact gossip.Contact, settled bool) {
	if !c.Admitted() {
		return contact, false
	}
	was := c.joined()
	contact = c.node.LAN().Join(ctx, addr, onlyCluster)
	if contact.Fault == nil && !was {
		// Much may have changed while this node was away.
		c.doubt.Ring()
	}
	return contact, contact.Fault == nil || (contact.Fault.Code != fault.KeyMismatch && contact.Fault.Code != fault.WrongPort)
}

func (c *Client) noteServer() {
	c.mu.Lock()
	c.met = time.Now()
	c.mu.Unlock()
}

// Run checks the grant now and then, and at once when something suggests that it is stale.
func (c *Client) Run(ctx context.Context) error {
	for wait, calm := checkEvery, firstPause; ; {
		timer, rejected := time.NewTimer(wait+rand.N(wait)), false
		select {
		case <-timer.C:
			calm = firstPause
		case <-c.doubt:
		case <-c.opts.TLS.AutoCertRejected():
			rejected = true
		case <-ctx.Done():
			return nil
		}
		timer.Stop()
		wait = checkEvery
		if pause, failed := c.check(ctx); failed {
			wait = pause
		}
		// A server that had not yet heard of the CA took the connection for a stranger's.
		if c.turnedAway.Swap(false) || rejected {
			c.reconnect()
		}
		// Doubts that a new grant does not end must not keep the leader busy.
		notify.Sleep(ctx, calm, nil)
		calm = min(2*calm, checkEvery/4)
	}
}

// check refreshes the grant of a member. Until the node has joined, that is left to the dials.
func (c *Client) check(ctx context.Context) (pause time.Duration, failed bool) {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return 0, false
	}
	if c.node.Standing().Leader == "" {
		return time.Second, true
	}
	f := c.refresh(ctx, c.node)
	return max(time.Until(c.notBefore), time.Second), f != nil
}

// refresh brings the grant up to date, unless the last refusal is too recent to ask again. The caller holds c.turn.
func (c *Client) refresh(ctx context.Context, via rpc.Caller) *fault.Fault {
	if time.Now().Before(c.notBefore) {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.failure
	}
	ctx, cancel := context.WithTimeout(ctx, attemptLimit)
	defer cancel()
	err := c.attest(ctx, via)
	// The leader has changed since it gave the nonce, or a lost reply has been applied.
	if rpc.Is(err, rpc.Conflict) {
		err = c.attest(ctx, via)
	}
	f, lasting := c.explain(err)
	c.mu.Lock()
	if lasting {
		c.pause = min(max(2*c.pause, firstPause), c.opts.MaxPause)
		c.notBefore, c.failure = time.Now().Add(c.pause-rand.N(c.pause/5+1)), f
	} else if f == nil {
		c.pause, c.failure = 0, nil
	}
	c.mu.Unlock()
	return f
}

// explain words a failed attempt, and says whether it is worth a pause: an election is not.
func (c *Client) explain(err error) (f *fault.Fault, lasting bool) {
	if err == nil {
		return nil, false
	}
	if f, ok := errors.AsType[*fault.Fault](err); ok {
		return f, true
	}
	shown := "this client"
	if sent, ok := errors.AsType[*proofError](err); ok {
		shown = sent.proof
	}
	switch rpc.CodeOf(err) {
	case rpc.Denied, rpc.Invalid, rpc.TooLarge:
		return fault.New(fault.AttestRefused, "the servers refused %s: %v", shown, err).
			Fix("mend what the refusal names; this is retried, and docs/closed-cluster.md lists the rules"), true
	case rpc.Unsupported:
		return fault.New(fault.ReleaseTooOld, "the servers cannot admit anyone yet: %v", err).Fix("upgrade every server"), true
	case rpc.RateLimited, rpc.LeaderLimited:
		return fault.New(fault.Throttled, "the servers are busy: %v", err).Fix("wait: this is retried"), true
	case rpc.Internal:
		if shown != "this client" {
			return fault.New(fault.ProofUnavailable, "the servers could not check %s: %v", shown, err).
				Fix("let the servers reach the identity service that the auth method names"), true
		}
	}
	return fault.New(fault.Timeout, "attesting did not finish: %v", err).Fix("this is retried; if it lasts, run 'agent info' on a server"), false
}

// Call passes req on, and notices when the servers turn this agent's own credentials away. A call that was refused
// for want of a certificate had no effect, so it waits for one.
func (c *Client) Call(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
	for giveUp := time.Now().Add(c.opts.Hold); ; {
		installed := c.installed.C()
		resp, err := c.node.Call(ctx, req)
		if !rpc.Is(err, rpc.Denied) {
			return resp, err
		}
		if !tlsconf.LacksCertificate(err) {
			if c.granted(req.Token) && unknownToken(err) {
				c.doubt.Ring()
			}
			return resp, err
		}
		c.turnedAway.Store(true)
		c.doubt.Ring()
		if !notify.Sleep(ctx, min(time.Until(giveUp), time.Second), installed) || time.Now().After(giveUp) {
			// Not Denied: the caller's token is not at fault.
			return nil, rpc.Errorf(rpc.Unreachable, "the servers do not accept this agent's certificate yet; 'agent info' says why under retry_join_lan")
		}
	}
}

func (c *Client) granted(token string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	g := c.saved.Grant
	return g != nil && token != "" && (token == g.AgentToken || token == g.Offer.DNSToken)
}
