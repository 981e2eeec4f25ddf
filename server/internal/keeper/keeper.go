// Package keeper saves a cluster's backups, founds a new cluster from them, and makes their target a witness.
//
// The target holds a claim, which names the one cluster that it belongs to and changes only by conditional writes.
// That cluster's servers rewrite it again and again. Fresh servers may take it over only after watching it stand
// still for a whole timeout on their own clock, so no two clocks are ever compared.
package keeper

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/backup"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/notify"
	"example.com/muster/server/state"
)

// Settings are the operator's.
type Settings struct {
	Store backup.Store
	// Target names the store. The founders of a cluster must agree on it.
	Target   string
	Keys     backup.Keys
	Interval time.Duration
	// Retain is 0 to keep every archive.
	Retain           int
	RestoreWhenEmpty bool
	// Timeout is how long the claim must stand still before fresh servers take it over.
	Timeout time.Duration
}

// Node is this server's part in raft.
type Node interface {
	state.Log
	ID() string
	// Cluster includes the generation, and is empty before there is one.
	Cluster() string
	Term() uint64
	Leading() bool
	Confirm(ctx context.Context, strict bool) error
}

// Options configure a Keeper.
type Options struct {
	Settings
	State            *state.Store
	Name, Datacenter string
	// TempDir holds the archives in transfer.
	TempDir string
	Logger  hclog.Logger
}

// Keeper is one server's dealings with the target.
type Keeper struct {
	opts    Options
	log     hclog.Logger
	node    Node
	started time.Time
	changed notify.Signal

	// turn admits one reading or writing of the claim at a time, so that what is known never goes back.
	turn notify.Mutex

	mu    sync.Mutex
	known knowledge
}

// knowledge is what this server has seen of the target. Its times are this server's own.
type knowledge struct {
	// seen is nil while the claim cannot be read, and unreadable says why.
	seen       *sighting
	unreadable error
	// unwritable is the failure of the last write of the claim, until somebody's succeeds.
	unwritable error
	// failingSince is when either began. Founders try no write before notBefore.
	failingSince, notBefore time.Time

	// own is the last claim that named this server's cluster, and checked is when its CheckedAt was seen to change.
	own     *claim
	checked time.Time
	// renewed is when this server began its last write of the claim that succeeded.
	renewed time.Time
	// rival is the other cluster that the claim names. lostTo is set for good if this one had it before.
	rival, lostTo string

	// unsaved is why the last backup failed, while this server leads.
	unsaved *fault.Fault
}

// New returns a Keeper that needs Attach before any other use.
func New(opts Options) *Keeper { return &Keeper{opts: opts, log: opts.Logger, started: time.Now()} }

// Attach supplies the node, which is made after its Keeper.
func (k *Keeper) Attach(n Node) { k.node = n }

// Changed is closed when Obstacle or Warnings may have changed.
func (k *Keeper) Changed() <-chan struct{} { return k.changed.C() }

// beat is the time between renewals.
func (k *Keeper) beat() time.Duration { return k.opts.Timeout / 5 }

func (k *Keeper) knowledge() knowledge {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.known
}

func (k *Keeper) learn(change func(*knowledge)) {
	defer k.changed.Fire()
	k.mu.Lock()
	defer k.mu.Unlock()
	n := &k.known
	if change(n); n.unreadable == nil && n.unwritable == nil {
		n.failingSince = time.Time{}
	} else if n.failingSince.IsZero() {
		n.failingSince = time.Now()
	}
}

// Run watches the claim, and keeps it up, until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	for {
		pause := k.beat()
		if k.tend(ctx) != nil || k.node.Cluster() == "" {
			pause /= 4
		}
		if !notify.Sleep(ctx, pause, nil) {
			return
		}
	}
}

// tend renews the claim if this server leads. Any other steps in once it has stood still for a while: a cluster
// with no leader, or whose leader cannot reach the target, is not dead.
func (k *Keeper) tend(ctx context.Context) error {
	k.turn.Lock()
	defer k.turn.Unlock()
	s, err := k.look(ctx)
	if err != nil {
		return err
	}
	if c, ok := k.ours(s); ok && (k.node.Leading() || s.still > k.beat()*3/2) {
		_, err = k.write(ctx, s, c)
	}
	return err
}
