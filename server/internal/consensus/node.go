// Package consensus runs raft for one server: its transport, leadership, read leases and quick failover.
// Peers are known by raft ID alone, so their addresses may change at any time.
package consensus

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"example.com/muster/internal/notify"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/internal/raftstore"
	"example.com/muster/server/state"
)

// Peers reaches the other servers by raft ID.
type Peers interface {
	// DialRaft opens a raft stream.
	DialRaft(ctx context.Context, id string) (net.Conn, error)
	// Refuses reports whether the server's process is known to be gone: its host says that nothing listens.
	Refuses(ctx context.Context, id string) bool
	// Caller sends direct calls to one server.
	Caller(id string) rpc.Caller
	// Changed is closed when an address may have changed.
	Changed() <-chan struct{}
}

// Tuning holds the settings that an operator may change.
type Tuning struct {
	// Multiplier scales the timeouts; at 1 a follower waits 1 to 2 s for a silent leader.
	Multiplier        int
	SnapshotThreshold uint64
	SnapshotInterval  time.Duration
	TrailingLogs      uint64
}

// Options configure a Node.
type Options struct {
	Store *raftstore.Store
	FSM   *state.Store
	Peers Peers
	Tuning
	// Lead runs for each term that this server leads, and must not return before ctx ends.
	Lead   func(ctx context.Context)
	Logger hclog.Logger
}

// Node is one server's raft. It exists before the server has a cluster, and does nothing until Start.
type Node struct {
	opts    Options
	id      string
	streams *streams
	link    *link
	raft    atomic.Pointer[raft.Raft]
	changed notify.Signal

	// term is the term that this server leads and is ready to serve, or 0.
	term  atomic.Uint64
	lease lease
	// quietUntil is when a restarted server may first speak to its peers.
	quietUntil time.Time
	// handover is held for writing while leadership is being given away, and for reading by each append.
	handover   sync.RWMutex
	leaderLost notify.Bell

	ctx  context.Context
	stop context.CancelFunc
	wg   sync.WaitGroup
}

// New returns a Node that has not started.
func New(opts Options) *Node {
	n := &Node{opts: opts, id: string(opts.Store.ID), leaderLost: notify.NewBell()}
	n.ctx, n.stop = context.WithCancel(context.Background())
	n.opts.Logger = Quiet(n.ctx, opts.Logger)
	n.streams = newStreams(n)
	n.lease.acks = map[raft.ServerID]ack{}
	if opts.Store.HasTerm() {
		n.quietUntil = time.Now().Add(leaseWait)
	}
	return n
}

func (n *Node) timeout() time.Duration { return time.Duration(n.opts.Multiplier) * time.Second }

// Start runs raft from what is on disk, or with the given first voters.
func (n *Node) Start(voters []raft.Server) error {
	o := n.opts
	if err := o.Store.Bootstrap(voters); err != nil {
		return err
	}
	leading := make(chan bool, 16)
	c := raft.DefaultConfig()
	c.LocalID, c.Logger, c.NotifyCh = o.Store.ID, o.Logger, leading
	// Reads rest on a lease of their own, so raft's can be long enough that a busy leader keeps its place.
	c.HeartbeatTimeout, c.ElectionTimeout, c.LeaderLeaseTimeout = n.timeout(), n.timeout(), n.timeout()*3/4
	c.BatchApplyCh, c.MaxAppendEntries = true, 512
	c.SnapshotThreshold, c.SnapshotInterval, c.TrailingLogs = o.SnapshotThreshold, o.SnapshotInterval, o.TrailingLogs
	// A server that is removed stays up, and can be added again.
	c.ShutdownOnRemove, c.NoLegacyTelemetry = false, true
	n.link = newLink(n)
	r, err := raft.NewRaft(c, o.FSM, o.Store.Log, o.Store.Stable, o.Store.Snapshots, n.link)
	if err != nil {
		return errors.Join(err, n.link.Close())
	}
	r.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
		if _, ok := o.Data.(raft.LeaderObservation); ok {
			n.changed.Fire()
		}
		return false
	}))
	n.raft.Store(r)
	n.wg.Go(func() { n.followLeadership(r, leading) })
	n.wg.Go(n.watchLeader)
	n.changed.Fire()
	return nil
}

// Close stops raft. It does not hand over first.
func (n *Node) Close() error {
	n.stop()
	n.wg.Wait()
	if r := n.Raft(); r != nil {
		return r.Shutdown().Error()
	}
	return nil
}

// Raft is nil before Start.
func (n *Node) Raft() *raft.Raft { return n.raft.Load() }

// ID is this server's raft ID.
func (n *Node) ID() string { return n.id }

// Changed is closed at the next change of leader, or of Leading.
func (n *Node) Changed() <-chan struct{} { return n.changed.C() }

// Leader returns the leader's raft ID, or "".
func (n *Node) Leader() string {
	if r := n.Raft(); r != nil {
		_, id := r.LeaderWithID()
		return string(id)
	}
	return ""
}

// Term returns the present raft term.
func (n *Node) Term() uint64 {
	if r := n.Raft(); r != nil {
		return r.CurrentTerm()
	}
	return 0
}

// Servers returns the latest raft configuration.
func (n *Node) Servers() []raft.Server {
	if r := n.Raft(); r != nil {
		return r.GetConfiguration().Configuration().Servers
	}
	return nil
}

// Voters returns the raft IDs of the voters.
func (n *Node) Voters() []string {
	var ids []string
	for _, s := range n.Servers() {
		if s.Suffrage == raft.Voter {
			ids = append(ids, string(s.ID))
		}
	}
	return ids
}

// Contact returns how long ago the leader was heard from, and whether one is known.
func (n *Node) Contact() (time.Duration, bool) {
	r := n.Raft()
	switch {
	case r == nil:
		return 0, false
	case r.State() == raft.Leader:
		return 0, true
	}
	if last := r.LastContact(); !last.IsZero() {
		return time.Since(last), n.Leader() != ""
	}
	// Long enough to fail any bound on staleness that a caller would bother to set.
	return 24 * time.Hour, false
}

// enqueueWait bounds the wait for room in raft's queue, not the commit.
const enqueueWait = 30 * time.Second

// Append replicates one entry. Its error says whether the entry may still be applied.
func (n *Node) Append(ctx context.Context, entry []byte) (state.Outcome, error) {
	n.handover.RLock()
	defer n.handover.RUnlock()
	r := n.Raft()
	if r == nil || n.ctx.Err() != nil {
		return state.Outcome{}, rpc.ErrNoLeader
	}
	if err := ctx.Err(); err != nil {
		return state.Outcome{}, err
	}
	future := r.Apply(entry, enqueueWait)
	if err := future.Error(); err != nil {
		return state.Outcome{}, Translate(err)
	}
	return future.Response().(state.Outcome), nil
}

// Translate gives a raft error the code that says whether a retry is safe.
func Translate(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, raft.ErrNotLeader), errors.Is(err, raft.ErrLeadershipTransferInProgress), errors.Is(err, raft.ErrEnqueueTimeout):
		return rpc.ErrNoLeader
	}
	return rpc.Errorf(rpc.Interrupted, "%v; the write may or may not have been applied", err)
}
