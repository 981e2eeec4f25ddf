// Package replica is one server's copy of the data: it founds or joins the cluster, runs raft, keeps the set of
// servers in step with gossip, watches its disk, and replaces its own data when that goes bad.
//
// It reaches the network through Peers and the disk through a datadir.Dir, so the simulation runs all of it.
package replica

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	autopilot "github.com/hashicorp/raft-autopilot"

	"example.com/muster/internal/datadir"
	"example.com/muster/internal/disk"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/model"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/internal/consensus"
	"example.com/muster/server/internal/raftstore"
	"example.com/muster/server/leader"
	"example.com/muster/server/state"
)

// Peers is what gossip knows of the datacenter's servers, by raft ID.
type Peers interface {
	consensus.Peers
	// All lists the servers, each once, this one included.
	All() []gossip.Member
	Find(id string) (gossip.Member, bool)
	// Name returns a server's last known name, or "". Describe always says something.
	Name(id string) string
	Describe(id string) string
	// Silent reports whether a server that gossip takes for alive has stopped answering.
	Silent(id string) bool
	// HasTwin reports whether another live server has this one's raft ID.
	HasTwin() bool
	// Cluster is the cluster whose gossip this server takes, whether or not it is a member.
	Cluster() string
	// Announce tells gossip who this server is now. cluster is empty if it has none yet.
	Announce(id, cluster string)
}

// Options configure a Replica.
type Options struct {
	Dir   *datadir.Dir
	State *state.Store
	Peers Peers
	// Name, Expect and Pin are node_name, bootstrap_expect and cluster_id.
	Name   string
	Expect int
	Pin    string
	// Mend lets the server replace damaged data by itself. Alone says that it never had anyone to copy from.
	Mend, Alone bool
	// Witness is nil if there is no backup target.
	Witness Witness

	Tuning    consensus.Tuning
	Limits    raftstore.Limits
	Autopilot model.AutopilotConfig
	// Lead runs for each term that this server leads, and must not return before ctx ends.
	Lead func(ctx context.Context)
	// Faults says why there is no leader, for the agents that ask.
	Faults func() []fault.Fault
	// Fail is told of an error that the server cannot go on after.
	Fail   func(error)
	Trial  consensus.Trial
	Logger hclog.Logger
}

// Replica outlives its raft, which it stops and starts again as the disk requires.
type Replica struct {
	opts  Options
	log   hclog.Logger
	peers Peers

	// Exactly one of life and outage is in force: life, unless it is nil.
	life   atomic.Pointer[life]
	outage atomic.Pointer[outage]
	watch  atomic.Pointer[disk.Watch]
	self   atomic.Pointer[identity]
	// changed is for the leader and Leading; news is for all else that Standing shows.
	changed, news notify.Signal
	review        notify.Bell

	survey    survey
	health    health
	autopilot atomic.Pointer[autopilot.Autopilot]
	// admitting keeps the cluster's level from rising while a server is being added.
	admitting           notify.Mutex
	discovered, leaving atomic.Bool
	// reopened belongs to run.
	reopened time.Time

	ctx  context.Context
	stop context.CancelFunc
	wg   sync.WaitGroup
}

// identity is the raft ID, and the cluster with its generation.
type identity struct{ id, cluster string }

// Open reads the raft data. Damage is no error if the server can hope to mend it.
func Open(opts Options) (*Replica, error) {
	r := &Replica{opts: opts, log: opts.Logger, peers: opts.Peers, review: notify.NewBell()}
	r.survey.hurry = notify.NewBell()
	r.ctx, r.stop = context.WithCancel(context.Background())
	err := r.open()
	if _, damaged := errors.AsType[*raftstore.DamageError](err); damaged && opts.Mend && !opts.Alone {
		r.salvageIdentity()
		r.goDown(err, nil)
		return r, nil
	} else if err != nil {
		r.stop()
		return nil, err
	}
	return r, nil
}

// Start sets the replica going, once Peers works and Register has been called.
func (r *Replica) Start() {
	r.wg.Go(r.run)
	r.wg.Go(r.runSurveys)
	r.wg.Go(r.report)
	r.wg.Go(func() { leader.TimeLockDelays(r.ctx, r.opts.State, r) })
	r.wg.Go(func() {
		for notify.Sleep(r.ctx, disk.TickEvery, nil) {
			r.watch.Load().Tick()
		}
	})
}

// Register adds the calls that servers make to one another.
func (r *Replica) Register(d *dispatch.Dispatcher) {
	r.registerFormation(d)
	r.registerStatus(d)
	dispatch.Peer(d, consensus.Poll, func(ctx context.Context, _ rpc.Origin, q consensus.Suspicion) (o consensus.Opinion, _ error) {
		if n := r.node(); n != nil {
			o = n.Consider(ctx, q)
		}
		return o, nil
	})
}

// Close stops raft without handing over. It does not wait for a disk that has stalled, and keeps it from being written to again.
func (r *Replica) Close() error {
	r.stop()
	closed := make(chan error, 1)
	go func() {
		r.wg.Wait()
		l := r.life.Load()
		if l != nil {
			r.markFormat(l)
		}
		closed <- l.close()
	}()
	for ticker := time.NewTicker(disk.TickEvery); ; {
		select {
		case err := <-closed:
			return err
		case <-ticker.C:
		}
		watch := r.watch.Load()
		if watch.Tick(); watch.Stalled() {
			err := fmt.Errorf("stopped without waiting for the disk under %s, which has stalled", r.opts.Dir.Path())
			watch.Fail(err)
			return err
		}
	}
}

// node is nil during an outage.
func (r *Replica) node() *consensus.Node {
	if l := r.life.Load(); l != nil {
		return l.node
	}
	return nil
}

// serving is node, unless the cluster has yet to get its first state.
func (r *Replica) serving() *consensus.Node {
	if l := r.life.Load(); l != nil && !r.shut(l) {
		return l.node
	}
	return nil
}

// ID is the raft ID, which changes when the server mends itself.
func (r *Replica) ID() string { return r.self.Load().id }

// Cluster is the cluster that this server belongs to, with its generation, or "".
func (r *Replica) Cluster() string { return r.self.Load().cluster }

// InDoubt reports whether the server may have forgotten what it acknowledged, as a copy may.
func (r *Replica) InDoubt() bool {
	l := r.life.Load()
	return l != nil && l.store.Doubt() != ""
}

// Stalled reports whether the disk has.
func (r *Replica) Stalled() bool { return r.watch.Load().Stalled() }

// Raft is nil unless raft is running.
func (r *Replica) Raft() *raft.Raft {
	if n := r.node(); n != nil {
		return n.Raft()
	}
	return nil
}

// Accept takes over a raft connection from the server with the given ID.
func (r *Replica) Accept(conn net.Conn, from string) {
	if n := r.node(); n != nil {
		n.Accept(conn, from)
	} else {
		_ = conn.Close()
	}
}

// Changed is closed at the next change of leader, or of Leading.
func (r *Replica) Changed() <-chan struct{} { return r.changed.C() }

// News is closed when Formation or Troubles may have changed.
func (r *Replica) News() <-chan struct{} { return r.news.C() }

// Leading reports whether this server leads and has applied all earlier terms' entries.
func (r *Replica) Leading() bool {
	n := r.serving()
	return n != nil && n.Leading()
}

// Leader returns the leader's raft ID, or "". A server that is out of raft goes by what the others say.
func (r *Replica) Leader() string {
	if r.shut(r.life.Load()) {
		return ""
	}
	n := r.node()
	if n != nil && n.Leader() != "" {
		return n.Leader()
	}
	if n != nil && n.Raft() != nil && !n.Unfit() {
		return ""
	}
	id, _ := leaderAmong(r.survey.statuses())
	return id
}

// Term returns the present raft term.
func (r *Replica) Term() uint64 {
	if n := r.node(); n != nil {
		return n.Term()
	}
	return 0
}

// Servers returns the latest raft configuration that this server knows.
func (r *Replica) Servers() []raft.Server {
	switch l := r.life.Load(); {
	case l == nil:
		return r.outage.Load().servers
	case l.node.Raft() == nil:
		return l.opened.Servers
	default:
		return l.node.Servers()
	}
}

// Voters returns the raft IDs of the voters.
func (r *Replica) Voters() []string { return consensus.VotersOf(r.Servers()) }

// InRaft reports whether a server is among Servers.
func (r *Replica) InRaft(id string) bool {
	return slices.ContainsFunc(r.Servers(), func(s raft.Server) bool { return string(s.ID) == id })
}

// End returns the end of this server's log.
func (r *Replica) End() raftstore.Position {
	if l := r.life.Load(); l != nil {
		return l.store.End()
	}
	return raftstore.Position{}
}

// Contact returns how long ago the leader was heard from, and whether one is known.
func (r *Replica) Contact() (time.Duration, bool) {
	if n := r.node(); n != nil {
		return n.Contact()
	}
	return consensus.Never, false
}

// Confirm checks that no other leader can have acknowledged a write. Unless strict, a recent check will do.
func (r *Replica) Confirm(ctx context.Context, strict bool) error {
	if n := r.serving(); n != nil {
		return n.Confirm(ctx, strict)
	}
	return rpc.ErrNoLeader
}

// Append replicates one entry. Its error says whether the entry may still be applied.
func (r *Replica) Append(ctx context.Context, entry []byte) (state.Outcome, error) {
	n := r.serving()
	if n == nil {
		return state.Outcome{}, rpc.ErrNoLeader
	}
	out, err := n.Append(ctx, entry)
	return out, r.Explain(err)
}

// Restore replaces the cluster's state with a snapshot.
func (r *Replica) Restore(ctx context.Context, meta *raft.SnapshotMeta, data io.Reader) error {
	if n := r.serving(); n != nil {
		return r.Explain(r.rewind(ctx, n, *meta, data))
	}
	return rpc.ErrNoLeader
}

// ToLeader sends req to the leader, once.
func (r *Replica) ToLeader(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
	id := r.Leader()
	if id == "" || id == r.ID() {
		return nil, rpc.ErrNoLeader
	}
	resp, err := r.peers.Caller(id).Call(ctx, req)
	if err != nil {
		return nil, err
	}
	resp.Leader = id
	return resp, nil
}
