// Package gossip is one serf pool, with what serf lacks: a greeting that says why a join cannot
// work, a fence between clusters, and checks that this agent can be reached.
package gossip

import (
	"context"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/memberlist"
	"github.com/hashicorp/serf/serf"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/version"
)

// Tuning overrides memberlist's timers. Zero fields keep the defaults.
type Tuning struct {
	GossipInterval time.Duration
	GossipNodes    int
	ProbeInterval  time.Duration
	ProbeTimeout   time.Duration
	SuspicionMult  int
	RetransmitMult int
}

// Options configure a Pool.
type Options struct {
	// Self describes this agent. A zero port in Self.Addr becomes the bound one.
	Self Member
	Bind netip.AddrPort
	// Sockets is nil for the system's.
	Sockets Sockets
	WAN     bool
	// Pin is the config's cluster_id.
	Pin string
	// DataDir, with its final separator, is used in messages only.
	DataDir string
	// Copied, if set, reports whether this server's data is known to be a copy. It must not block.
	Copied func() bool
	Keys   Keys
	// Unadmitted keeps the pool from everyone until Admit. Keys.Ring is then empty, not nil.
	Unadmitted bool
	Allowed    Networks
	// KeyringFile is where serf records changes to the keys.
	KeyringFile string
	Tuning      Tuning
	// ReconnectTimeout is how long a failed member is remembered.
	ReconnectTimeout   time.Duration
	DisableCoordinates bool
	// OnUserEvent must not block.
	OnUserEvent func(name string, payload []byte, ltime uint64)
	Logger      hclog.Logger
}

// Pool is a running gossip pool.
type Pool struct {
	opts     Options
	log      hclog.Logger
	instance instance
	started  time.Time
	net      *network
	greeter  greeter
	serf     *serf.Serf
	roster   *roster
	// notices are other agents' problems; rivals are servers of other clusters, which are this one's too.
	notices, rivals *fault.Notices

	changed        notify.Signal
	serversChanged notify.Signal
	retag          notify.Bell
	// joining admits one exchange of members at a time, so that each sees what the last one brought.
	joining   chan struct{}
	pathFault atomic.Pointer[fault.Fault]
	admitted  atomic.Bool

	mu      sync.Mutex
	self    Member
	cluster string
	boundAt time.Time
	// arriving counts the joins in progress.
	arriving int

	stop context.CancelFunc
	wg   sync.WaitGroup
}

// Start binds the ports and starts gossiping, alone.
func Start(opts Options) (*Pool, error) {
	n, err := listen(opts.Sockets, opts.Bind)
	if err != nil {
		return nil, fmt.Errorf("cannot open the gossip port: %w; stop what holds it, or change bind_addr or the ports block", err)
	}
	if opts.Self.Addr.Port() == 0 {
		opts.Self.Addr = netip.AddrPortFrom(opts.Self.Addr.Addr(), n.port())
	}
	opts.Self.Build, opts.Self.Capability = version.Muster, capability.Current
	p := &Pool{
		opts: opts, log: opts.Logger, instance: newInstance(), net: n, greeter: greeter{opts.Bind.Addr(), opts.Keys, opts.Sockets},
		roster: newRoster(), notices: fault.NewNotices(opts.Logger), rivals: fault.NewNotices(hclog.NewNullLogger()),
		retag: notify.NewBell(), joining: make(chan struct{}, 1), self: opts.Self, started: time.Now(),
	}
	p.admitted.Store(!opts.Unadmitted)
	n.allowed = opts.Allowed
	n.fence.Store(newFence(p.realm(), ""))
	if opts.Self.Cluster != "" {
		p.SetCluster(opts.Self.Cluster)
	}
	p.roster.put(opts.Self)
	events := make(chan serf.Event, 256)
	if p.serf, err = serf.Create(p.serfConfig(events)); err != nil {
		_ = n.Shutdown()
		return nil, err
	}
	n.serve(p.instance, p.serveHello)
	ctx, stop := context.WithCancel(context.Background())
	p.stop = stop
	p.wg.Go(func() { p.follow(events) })
	p.wg.Go(func() { p.watchPath(ctx) })
	// Not waited for: it may be inside a broadcast that only its timeout ends.
	go p.publishTags(ctx)
	return p, nil
}

func (p *Pool) serfConfig(events chan<- serf.Event) *serf.Config {
	o := p.opts
	ml := memberlist.DefaultLANConfig()
	if o.WAN {
		ml = memberlist.DefaultWANConfig()
	}
	// The libraries repeat the same complaint at every probe; this package reports each cause once.
	logger := p.log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug})
	ml.Logger, ml.Transport, ml.Alive, ml.Merge = logger, p.net, admission{p}, admission{p}
	ml.BindPort, ml.AdvertiseAddr, ml.AdvertisePort = int(p.net.port()), o.Self.Addr.Addr().WithZone("").String(), int(o.Self.Addr.Port())
	ml.Keyring, ml.GossipVerifyIncoming, ml.GossipVerifyOutgoing = o.Keys.Ring, o.Keys.VerifyIncoming, o.Keys.VerifyOutgoing
	ml.UDPBufferSize -= len(fence{})
	// A replacement may take a name as soon as its holder is declared failed.
	ml.DeadNodeReclaimTime = time.Nanosecond
	// A client that outlives all its servers has nobody to confirm its suspicions, and waits out this multiple.
	ml.SuspicionMaxTimeoutMult = 3
	// LZW sets up a 64 KiB table for every packet, and gains little on packets this small.
	ml.EnableCompression = false
	override(&ml.GossipInterval, o.Tuning.GossipInterval)
	override(&ml.GossipNodes, o.Tuning.GossipNodes)
	override(&ml.ProbeInterval, o.Tuning.ProbeInterval)
	override(&ml.ProbeTimeout, o.Tuning.ProbeTimeout)
	override(&ml.SuspicionMult, o.Tuning.SuspicionMult)
	override(&ml.RetransmitMult, o.Tuning.RetransmitMult)

	c := serf.DefaultConfig()
	c.NodeName, c.Tags, c.MemberlistConfig, c.Logger = o.Self.Name, o.Self.tags(), ml, logger
	c.EventCh, c.KeyringFile = events, o.KeyringFile
	c.DisableCoordinates = o.DisableCoordinates
	// Serf settles a conflict by shutting one side down, which may be the original.
	c.EnableNameConflictResolution = false
	c.ReconnectInterval = 5 * time.Second
	c.ReconnectTimeout = 72 * time.Hour
	c.BroadcastTimeout = max(2*time.Second, 4*ml.GossipInterval)
	c.LeavePropagateDelay = 2 * ml.GossipInterval
	c.MinQueueDepth = c.MaxQueueDepth
	override(&c.ReconnectTimeout, o.ReconnectTimeout)
	return c
}

func override[T comparable](field *T, value T) {
	var zero T
	if value != zero {
		*field = value
	}
}

// follow mirrors serf's events. Serf blocks while this does, so it does no I/O beyond the log.
func (p *Pool) follow(events <-chan serf.Event) {
	for {
		select {
		case <-p.serf.ShutdownCh():
			return
		case event := <-events:
			switch e := event.(type) {
			case serf.MemberEvent:
				for i := range e.Members {
					p.record(e.Type, memberOf(&e.Members[i]))
				}
			case serf.UserEvent:
				if p.opts.OnUserEvent != nil {
					p.opts.OnUserEvent(e.Name, e.Payload, uint64(e.LTime))
				}
			}
		}
	}
}

func (p *Pool) record(event serf.EventType, m Member) {
	old, _ := p.roster.named(m.Name)
	if event == serf.EventMemberReap {
		p.roster.remove(m.Name)
	} else {
		p.roster.put(m)
	}
	// Every client logging every other would drown a large cluster's logs.
	level := hclog.Debug
	if m.Name != p.opts.Self.Name && event != serf.EventMemberUpdate && (m.Server || p.opts.Self.Server) {
		level = hclog.Info
	}
	p.log.Log(level, event.String(), "node", m.Name, "address", m.Addr.String(), "server", m.Server)
	p.changed.Fire()
	if m.Server || old.Server {
		p.serversChanged.Fire()
	}
}

// Close stops gossiping without telling anyone, and frees the ports.
func (p *Pool) Close() error {
	p.stop()
	err := p.serf.Shutdown()
	p.wg.Wait()
	return err
}

// Changed is closed at the next change of members, cluster or faults.
func (p *Pool) Changed() <-chan struct{} { return p.changed.C() }

// ServersChanged is closed at the next change among the servers.
func (p *Pool) ServersChanged() <-chan struct{} { return p.serversChanged.C() }

// Self describes this agent.
func (p *Pool) Self() Member {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.self
}

// Members lists every member by name, this agent included, whatever its status.
func (p *Pool) Members() []Member { return p.roster.list(false) }

// Servers is Members for servers only.
func (p *Pool) Servers() []Member { return p.roster.list(true) }

// Member finds a member by name.
func (p *Pool) Member(name string) (Member, bool) { return p.roster.named(name) }

// Sample picks up to n other live members at random.
func (p *Pool) Sample(n int) []Member { return p.roster.sample(n, p.opts.Self.Name) }

// Size counts the live members, this agent included.
func (p *Pool) Size() int { return p.roster.aliveCount() }

// Faults lists what is wrong with this agent's place in the pool.
func (p *Pool) Faults() []fault.Fault {
	faults := p.rivals.List()
	if f := p.pathFault.Load(); f != nil {
		faults = append(faults, *f)
	}
	return faults
}

// Notices lists what is wrong with other agents that have lately called this one.
func (p *Pool) Notices() []fault.Fault { return p.notices.List() }

// Serf gives access to serf's own features: user events, coordinates, keys and statistics.
func (p *Pool) Serf() *serf.Serf { return p.serf }

// Leave tells the pool that this agent is going on purpose.
func (p *Pool) Leave() error { return p.serf.Leave() }

// ForceLeave turns a failed member into one that left. With prune it is forgotten altogether.
func (p *Pool) ForceLeave(name string, prune bool) {
	if m, ok := p.roster.named(name); ok && m.Status == Alive {
		// Serf would sleep with its member list locked, and then erase a member that may refute it.
		prune = false
	}
	remove := p.serf.RemoveFailedNode
	if prune {
		remove = p.serf.RemoveFailedNodePrune
	}
	// A timeout only means that the news is still spreading.
	_ = remove(name)
}
