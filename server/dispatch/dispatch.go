// Package dispatch is the request pipeline. Forwarding, riding out elections, access checks,
// admission and blocking are written here once, so that a handler holds only its own logic.
//
// It is not meant for outside programs.
package dispatch

import (
	"context"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/fair"
	"example.com/muster/internal/rpc"
	"example.com/muster/internal/tlsconf"
	"example.com/muster/server/internal/db"
	"example.com/muster/server/state"
)

// Cluster is what the pipeline needs to know about raft and the other servers.
type Cluster interface {
	state.Log
	// Leading reports whether this server leads and has applied all earlier terms' entries.
	Leading() bool
	// Changed is closed at the next change of leader, or of Leading.
	Changed() <-chan struct{}
	// Confirm checks that no other leader can have acknowledged a write. Unless strict, a recent check will do.
	Confirm(ctx context.Context, strict bool) error
	// Contact returns how long ago the leader was heard from, and whether one is known.
	Contact() (ago time.Duration, known bool)
	// ToLeader and ToDatacenter send req on, once.
	ToLeader(ctx context.Context, req *rpc.Request) (*rpc.Response, error)
	ToDatacenter(ctx context.Context, req *rpc.Request) (*rpc.Response, error)
}

// Authorize resolves a token against one version of the state. What it reads is watched like the
// result itself, so a change to the token wakes blocked reads and drops kept results.
type Authorize func(v *db.View, token string) (acl.Authorizer, error)

// Options configure a Dispatcher. Zero durations take Consul's defaults.
type Options struct {
	Datacenter string
	Store      *state.Store
	Cluster    Cluster
	// Authorize is nil while ACLs are off.
	Authorize Authorize
	// Hold is how long a call waits for a leader.
	Hold time.Duration
	// DefaultWait and MaxWait bound blocking reads.
	DefaultWait time.Duration
	MaxWait     time.Duration
}

// Dispatcher routes calls to handlers. Register them all before the first Call.
type Dispatcher struct {
	opts    Options
	routes  map[string]*route
	results *resultCache
	filters *lru.Cache[filterKey, compiled]

	lanes    *lanes
	outbox   *outbox
	usage    ledger
	limiter  atomic.Pointer[fair.Limiter]
	observer atomic.Pointer[Observer]
	blocked  atomic.Int64
}

// New returns a Dispatcher with no handlers.
func New(opts Options) *Dispatcher {
	if opts.Authorize == nil {
		opts.Authorize = func(*db.View, string) (acl.Authorizer, error) { return acl.Fixed(true), nil }
	}
	if opts.Hold == 0 {
		opts.Hold = 7 * time.Second
	}
	if opts.DefaultWait == 0 {
		opts.DefaultWait = 5 * time.Minute
	}
	if opts.MaxWait == 0 {
		opts.MaxWait = 10 * time.Minute
	}
	filters, _ := lru.New[filterKey, compiled](keptFilters) // fails only for a size below 1
	return &Dispatcher{opts: opts, routes: map[string]*route{}, results: newResultCache(), filters: filters, lanes: newLanes(), outbox: newOutbox()}
}

// Call runs req here, or wherever it belongs.
func (d *Dispatcher) Call(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
	r := d.routes[req.Method]
	switch {
	case r == nil:
		d.noteUnreadable()
		return nil, rpc.Errorf(rpc.Unsupported, "this server does not know the call %.64q; upgrade the servers before the clients", req.Method)
	case req.From.Unverified && !r.Unverified:
		return nil, rpc.Errorf(rpc.Denied, "Permission denied: %v", tlsconf.ErrNoCertificate)
	case r.Kind == KindPeer && req.From.Addr.IsValid() && !req.From.Server:
		return nil, rpc.Errorf(rpc.Denied, "Permission denied: only servers may call %s", req.Method)
	case r.Kind == KindPeer || r.Kind == KindDirect:
		resp, err := r.serve(ctx, req)
		if err == nil {
			resp.Mark = d.mark()
		}
		return resp, err
	case req.Write != (r.Kind == KindWrite):
		d.noteUnreadable()
		return nil, rpc.Errorf(rpc.Invalid, "%s was sent as the wrong kind of call", req.Method)
	}
	began := time.Now()
	resp, err := d.route(ctx, r, req)
	if err == nil {
		err = d.inParts(req, resp, nil)
	}
	if d.account(req, began, resp, err); err != nil {
		return nil, err
	}
	if req.Identified() {
		resp.Mark = resp.Index
	} else if req.Write && req.From.Addr.IsValid() {
		resp.Mark = d.mark()
	}
	return resp, nil
}

// route takes an agent's call past the limits, and to the datacenter that it is for.
func (d *Dispatcher) route(ctx context.Context, r *route, req *rpc.Request) (*rpc.Response, error) {
	switch err := d.withinRate(r, req); {
	case err != nil:
		return nil, err
	case req.Datacenter != "" && req.Datacenter != d.opts.Datacenter:
		return d.opts.Cluster.ToDatacenter(ctx, passedOn(req))
	case req.Write:
		return d.admitWrite(ctx, req, func() (*rpc.Response, error) { return d.hold(ctx, r, req) })
	}
	return d.hold(ctx, r, req)
}

// passedOn is req as another server should get it.
func passedOn(req *rpc.Request) *rpc.Request {
	next := *req
	next.For = agentOf(req)
	return &next
}

// hold takes a call to a server that may answer it, riding out an election.
func (d *Dispatcher) hold(ctx context.Context, r *route, req *rpc.Request) (*rpc.Response, error) {
	switch {
	case r.Kind == KindLocal:
		return r.serve(ctx, req)
	case req.Forwarded:
		return d.attempt(ctx, r, req)
	}
	if req.MinIndex > 0 {
		bounded := *req
		bounded.MaxWait = d.waitFor(req)
		req = &bounded
	}
	var mark uint64
	if req.Write && !req.Identified() && calls.Resendable(req.Method) {
		mark = d.mark()
	}
	return rpc.Deliver(ctx, req, mark, d.opts.Hold, d.opts.Cluster.Changed, func(req *rpc.Request) (*rpc.Response, error) {
		return d.attempt(ctx, r, req)
	})
}

func (d *Dispatcher) attempt(ctx context.Context, r *route, req *rpc.Request) (*rpc.Response, error) {
	switch {
	case d.opts.Cluster.Leading() || (d.freshEnough(req) && d.catchUp(ctx, req.MinIndex)):
		return d.serveHere(ctx, r, req)
	case req.Forwarded:
		return nil, rpc.ErrNoLeader
	}
	forwarded := passedOn(req)
	forwarded.Forwarded = true
	return d.forward(ctx, forwarded)
}

// freshEnough reports whether a follower may answer req itself.
func (d *Dispatcher) freshEnough(req *rpc.Request) bool {
	if req.Write || req.Consistency != rpc.Stale {
		return false
	}
	ago, _ := d.opts.Cluster.Contact()
	// A server that has applied nothing would answer "no such thing" to every question.
	return (req.MaxStale == 0 || ago <= req.MaxStale) && d.opts.Store.View().Index() > 0
}

// catchUpWait covers the moment by which a healthy follower learns of a commit later than its leader.
const catchUpWait = 250 * time.Millisecond

// catchUp reports whether this server has applied an index that its caller has seen, or does so in a moment.
func (d *Dispatcher) catchUp(ctx context.Context, index uint64) bool {
	if d.opts.Store.View().Index() >= index {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, catchUpWait)
	defer cancel()
	return d.opts.Store.AwaitIndex(ctx, index)
}

// confirm makes sure that the state is as fresh as req asks. Only the leader can tell a caller who has seen
// more than this server that there is no more.
func (d *Dispatcher) confirm(ctx context.Context, req *rpc.Request) error {
	if view := d.opts.Store.View(); req.Consistency == rpc.Stale && view.Index() >= req.MinIndex && (view.Index() > 0 || d.opts.Cluster.Leading()) {
		return nil
	}
	return d.opts.Cluster.Confirm(ctx, req.Consistency == rpc.Consistent)
}
