// Package consensus runs raft for one server: its transport, leadership, read leases and quick failover.
// Peers are known by raft ID alone, so their addresses may change at any time.
//
// Raft assumes a disk that never lies, stalls or fails. The guards for one that does stand at its seams: the
// transport (link.go, inbound.go), the stores (seams.go) and the state machine (fsm.go).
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
	"golang.org/x/sync/semaphore"

	"example.com/muster/internal/disk"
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
	Multiplier int
	// Adaptive lets a majority of followers replace a silent leader sooner, after a wait that they learn.
	Adaptive          bool
	SnapshotThreshold uint64
	SnapshotInterval  time.Duration
	TrailingLogs      uint64
}

// Options configure a Node.
type Options struct {
	Store *raftstore.Store
	// Disk watches the Store's files.
	Disk  *disk.Watch
	FSM   *state.Store
	Peers Peers
	Tuning
	// Lead runs for each term that this server leads, and must not return before ctx ends.
	Lead func(ctx context.Context)
	// Mends reports whether a server knows to replace its data when told that it has gone back.
	Mends func(id string) bool
	// Audit reports whether this server's state may be copied to the given one.
	Audit func(to string) bool
	// Changed is fired at each change of leader, or of Leading.
	Changed *notify.Signal
	Trial   Trial
	Logger  hclog.Logger
}

// Node is one server's raft. It exists before the server has a cluster, and does nothing until Start.
// Once it has halted it is of no more use, and a new one must be made from what is on disk.
type Node struct {
	opts    Options
	id      string
	streams *streams
	link    *link
	fsm     *fsm
	raft    atomic.Pointer[raft.Raft]

	// term is the term that this server leads and is ready to serve, or 0. won is the last that it was
	// elected for, and abdicated the last that it gave up without raft's knowing.
	term, won, abdicated atomic.Uint64
	resign               notify.Bell
	// abdicating keeps Leave from closing the connections under an abdication that has begun.
	abdicating notify.Mutex
	lease      lease
	verify     notify.Bell
	// quietUntil is when a restarted server may first speak to its peers.
	quietUntil time.Time
	pulse      pulse
	// These ring when a connection from the leader closes, when it is a little late, and when it is overdue.
	leaderLost, leaderDoubted, leaderOverdue notify.Bell

	// room bounds the bytes of the writes in progress. A hand-over takes all of it.
	room    *semaphore.Weighted
	futures futures
	// stuck counts the ticks for which the leader has had work and finished none.
	stuck atomic.Int64
	// refusing says that the last append failed, and not because of the disk.
	refusing atomic.Bool
	// restoring is held from when raft has read a user's snapshot until it may be shut down without a panic.
	restoring notify.Mutex
	inRestore atomic.Bool
	// restores counts the calls to raft's Restore, which never returns if raft stops first.
	restores atomic.Int32

	floor     floor
	committed atomic.Pointer[raftstore.Position]
	rot       atomic.Pointer[error]
	made      time.Time

	// running ends with the cause of a halt. ctx outlasts it, until Close.
	running context.Context
	halt    context.CancelCauseFunc
	ctx     context.Context
	stop    context.CancelFunc
	wg      sync.WaitGroup
}

// New returns a Node that has not started.
func New(opts Options) *Node {
	n := &Node{
		opts: opts, id: string(opts.Store.ID), resign: notify.NewBell(), verify: notify.NewBell(),
		room: semaphore.NewWeighted(writeRoom), made: time.Now(),
		leaderLost: notify.NewBell(), leaderDoubted: notify.NewBell(), leaderOverdue: notify.NewBell(),
	}
	n.ctx, n.stop = context.WithCancel(context.Background())
	n.running, n.halt = context.WithCancelCause(n.ctx)
	n.opts.Logger = Quiet(n.running, opts.Logger)
	n.streams, n.fsm = newStreams(n), &fsm{node: n}
	n.link = newLink(n)
	n.lease.acks = map[raft.ServerID]ack{}
	n.pulse.outage = n.timeout()
	n.futures.giveUp = make(chan struct{})
	n.committed.Store(new(opts.Store.Committed()))
	if opts.Store.HasTerm() {
		n.quietUntil = time.Now().Add(n.span(leaseWait))
		n.floor.wary.Store(true)
	}
	return n
}

func (n *Node) timeout() time.Duration {
	return n.span(time.Duration(n.opts.Multiplier) * time.Second)
}

// Start runs raft from what is on disk, or with the given first voters. It must not run beside Close.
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

	var r *raft.Raft
	var err error
	var starting sync.WaitGroup
	// A seam may end the goroutine that it is called on.
	starting.Go(func() {
		r, err = raft.NewRaft(c, n.fsm, logSeam{o.Store.Log, n}, stableSeam{o.Store.Stable, n}, snapshotSeam{o.Store.Snapshots, n}, n.link)
	})
	if starting.Wait(); r == nil {
		return errors.Join(err, n.Err())
	}
	r.RegisterObserver(raft.NewObserver(nil, false, func(observed *raft.Observation) bool {
		if _, ok := observed.Data.(raft.LeaderObservation); ok {
			o.Changed.Fire()
		}
		return false
	}))
	n.fsm.confirm(n.Committed().Index)
	n.raft.Store(r)
	n.wg.Go(func() { n.followLeadership(r, leading) })
	for _, loop := range []func(){n.link.admit, n.watchLeader, n.sendVerifies, n.watch, n.compact} {
		n.wg.Go(loop)
	}
	if o.Adaptive {
		for _, loop := range []func(){n.listen, n.askLeader, n.watchSilence} {
			n.wg.Go(loop)
		}
	}
	o.Changed.Fire()
	return nil
}

// Halt stops the node from taking part in anything, for the given cause. It does not wait.
func (n *Node) Halt(cause error) {
	n.halt(cause)
	n.futures.abandon(true)
	n.opts.Changed.Fire()
}

// Halted is closed when the node has halted, or been closed.
func (n *Node) Halted() <-chan struct{} { return n.running.Done() }

// Err returns the cause of a halt, or nil.
func (n *Node) Err() error { return context.Cause(n.running) }

// Leave closes the node's connections. A leader that had halted first names a successor; any other does not hand over.
func (n *Node) Leave() {
	if n.Err() != nil && n.ctx.Err() == nil {
		n.abdicate(n.Voters())
	}
	n.stop()
	n.Halt(nil)
}

// Close leaves, and stops raft. It waits for as long as the disk stalls.
func (n *Node) Close() (err error) {
	n.Leave()
	if r := n.Raft(); r != nil {
		for waited := time.Duration(0); n.restores.Load() > 0 && waited < 2*n.timeout(); waited += tick {
			time.Sleep(tick)
		}
		n.restoring.Lock()
		stopped := r.Shutdown()
		n.restoring.Unlock()
		err = stopped.Error()
	}
	n.wg.Wait()
	return errors.Join(err, n.link.Close())
}

// Raft is nil before Start.
func (n *Node) Raft() *raft.Raft { return n.raft.Load() }

// ID is this server's raft ID.
func (n *Node) ID() string { return n.id }

// Leader returns the leader's raft ID, or "".
func (n *Node) Leader() string {
	r := n.Raft()
	if r == nil || n.running.Err() != nil {
		return ""
	}
	if _, id := r.LeaderWithID(); string(id) != n.id || n.leads(r.CurrentTerm()) {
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
func (n *Node) Voters() []string { return VotersOf(n.Servers()) }

// VotersOf returns the raft IDs of the voters among servers.
func VotersOf(servers []raft.Server) (ids []string) {
	for _, s := range servers {
		if s.Suffrage == raft.Voter {
			ids = append(ids, string(s.ID))
		}
	}
	return ids
}

// Contact returns how long ago the leader was heard from, and whether one is known.
func (n *Node) Contact() (time.Duration, bool) {
	r, leader := n.Raft(), n.Leader()
	switch {
	case leader == n.id:
		return 0, true
	case r != nil && !r.LastContact().IsZero():
		return time.Since(r.LastContact()), leader != ""
	}
	return Never, false
}

// Never is long enough ago to fail any bound on staleness that a caller would bother to set.
const Never = 24 * time.Hour

// Committed returns the newest entry that this server knows to be committed.
func (n *Node) Committed() raftstore.Position {
	for {
		known, r := n.committed.Load(), n.Raft()
		if r == nil {
			return *known
		}
		index := r.CommitIndex()
		term, held := n.opts.Store.TermAt(index)
		if index <= known.Index || !held {
			return *known
		}
		n.committed.CompareAndSwap(known, &raftstore.Position{Term: term, Index: index})
	}
}

// Rot returns the damage that raft has met in reading what it had already applied, or nil.
func (n *Node) Rot() error {
	if err := n.rot.Load(); err != nil {
		return *err
	}
	return nil
}

// SetRot records the outcome of a scrub.
func (n *Node) SetRot(err error) { n.rot.Store(&err) }
