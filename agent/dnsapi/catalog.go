package dnsapi

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"example.com/muster/agent/internal/readcache"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/rpc"
)

const (
	// lookUpTimeout lets SERVFAIL arrive before a stub resolver's usual five seconds are up.
	lookUpTimeout = 3 * time.Second
	// maxPending bounds the questions that wait for a server, and separately those that wait for a recursor.
	maxPending = 1024
	// maxJoined bounds those that wait for the answer to another.
	maxJoined = 8192
	maxViews  = 1024
	maxBytes  = 48 << 20
	viewIdle  = time.Hour
)

var errBusy = errors.New("too many questions are waiting for an answer")

// slots counts work in progress.
type slots chan struct{}

func (s slots) take() bool {
	select {
	case s <- struct{}{}:
		return true
	default:
		return false
	}
}

func (s slots) release() { <-s }

type viewKey struct {
	subject
	shape shape
	token string
}

// catalog finds the records of a name. It is told the settings with each question.
type catalog struct {
	// views serves allow_stale, and cache serves its absence.
	views           *readcache.Views[viewKey, *records]
	cache           *readcache.Cache[*records]
	pending, joined slots
	datacenters     atomic.Pointer[datacenterList]

	mu sync.Mutex
	// asking has the names for which a view is being fetched.
	asking map[viewKey]*sharedFetch
}

// sharedFetch has the outcome of one fetch. answer and err are set before done is closed.
type sharedFetch struct {
	done   chan struct{}
	answer *records
	err    error
}

func newCatalog(o *Options) *catalog {
	heartbeat := time.Minute
	if o.MaxStale > 0 {
		heartbeat = min(max(o.MaxStale/2, time.Second), heartbeat)
	}
	limits := readcache.Limits{Entries: maxViews, Bytes: maxBytes}
	store := readcache.NewStore[*records](o.RPC, limits)
	return &catalog{
		views: readcache.NewViews[viewKey](store, readcache.ViewOptions[*records]{
			Limits: limits, Idle: viewIdle, Heartbeat: heartbeat, Missing: func(r *records) bool { return !r.exists },
		}),
		cache:   readcache.NewCache(store),
		pending: make(slots, maxPending),
		joined:  make(slots, maxJoined),
		asking:  map[viewKey]*sharedFetch{},
	}
}

// lookUp serves every form that the catalog knows. Only a prepared query looks at the asker.
func (c *catalog) lookUp(ctx context.Context, o *Options, s subject, from *exchange) (*records, error) {
	if from != nil && from.known != nil {
		return from.known, nil
	}
	key := viewKey{s, o.shape(), o.Token()}
	if o.AllowStale && s.form != formQuery {
		if r := c.viewed(o, key); r != nil {
			return r, nil
		}
		return c.askOnce(ctx, o, key)
	}
	return c.ask(ctx, o, key, from)
}

// viewed returns the records that a view holds, if they may be used, or nil.
func (c *catalog) viewed(o *Options, key viewKey) *records {
	if !o.AllowStale {
		return nil
	}
	if snap := c.views.Get(key); snap != nil && (o.MaxStale == 0 || snap.Staleness() <= o.MaxStale) {
		return snap.Value
	}
	return nil
}

// askOnce lets questions that may be answered stale share a fetch that has already begun.
func (c *catalog) askOnce(ctx context.Context, o *Options, key viewKey) (*records, error) {
	c.mu.Lock()
	q, begun := c.asking[key]
	if !begun {
		q = &sharedFetch{done: make(chan struct{}), err: errBusy}
		c.asking[key] = q
	}
	c.mu.Unlock()
	if begun {
		if !c.joined.take() {
			return nil, errBusy
		}
		defer c.joined.release()
		<-q.done
		return q.answer, q.err
	}
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.asking, key)
		close(q.done)
	}()
	q.answer, q.err = c.ask(ctx, o, key, nil)
	return q.answer, q.err
}

func (c *catalog) ask(ctx context.Context, o *Options, key viewKey, from *exchange) (*records, error) {
	if !c.pending.take() {
		return nil, errBusy
	}
	defer c.pending.release()
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	switch key.form {
	case formQuery:
		return c.execute(ctx, o, key, from)
	case formDatacenter:
		return nil, c.listDatacenters(ctx, o)
	}
	return c.fetch(ctx, o, key)
}

func (key viewKey) options(o *Options) rpc.Options {
	call := rpc.Options{Datacenter: key.datacenter, Token: key.token}
	if o.AllowStale {
		call.Consistency, call.MaxStale = rpc.Stale, o.MaxStale
	}
	return call
}

func (c *catalog) fetch(ctx context.Context, o *Options, key viewKey) (*records, error) {
	src, err := key.source(o)
	if err != nil {
		return nil, err
	}
	if !o.AllowStale {
		r, _, err := c.cache.Read(ctx, readcache.KeyOf(src.Request, src.Shape), src.Request, src.Format)
		if err != nil {
			return nil, err
		}
		return r.Value, nil
	}
	snap, err := c.views.Fetch(ctx, key, src)
	if err != nil {
		return nil, err
	}
	return snap.Value, nil
}

func (key viewKey) source(o *Options) (readcache.Source[*records], error) {
	switch key.form {
	case formNode:
		return sourceOf(o, key, calls.CatalogNode, calls.NodeRequest{Node: key.name}, (*builder).node)
	case formReverse:
		return sourceOf(o, key, calls.CatalogAddress, key.name, (*builder).owners)
	}
	q := calls.ServiceRequest{Service: key.name, Health: calls.NotCritical}
	if o.OnlyPassing {
		q.Health = calls.OnlyPassing
	}
	if key.tag != "" {
		q.Tags = []string{key.tag}
	}
	return sourceOf(o, key, calls.HealthService, q, (*builder).service)
}

func sourceOf[Q, R any](o *Options, key viewKey, m rpc.Read[Q, R], q Q, build func(*builder, R) *records) (readcache.Source[*records], error) {
	req, err := m.Request(key.options(o), q)
	render := func(body []byte) (*records, int, error) {
		result, err := m.Decode(body)
		if err != nil {
			return nil, 0, err
		}
		r := build(newBuilder(key.shape, o.Datacenter, key.datacenter), result)
		return r, r.size(), nil
	}
	return readcache.Source[*records]{
		Request: req, Shape: fmt.Sprint(key.shape), KeySize: maxName + len(key.token), Format: readcache.Format[*records]{Whole: render},
	}, err
}

// execute runs a prepared query. Its result depends on who asks and on other datacenters, so it is never kept.
func (c *catalog) execute(ctx context.Context, o *Options, key viewKey, from *exchange) (*records, error) {
	result, _, err := calls.QueryExecute.Call(ctx, o.RPC, key.options(o), calls.ExecuteRequest{
		Query: key.name, AgentNode: o.Node, AgentDatacenter: o.Datacenter, SourceIP: from.sourceIP(),
	})
	if rpc.Is(err, rpc.NotFound) {
		return &records{}, nil
	} else if err != nil {
		return nil, err
	}
	ttl, err := time.ParseDuration(result.DNS.TTL)
	if err != nil {
		ttl = o.serviceTTL(result.Service)
	}
	r := newBuilder(key.shape, o.Datacenter, result.Datacenter).service(result.Nodes)
	r.ordered, r.ttl = true, seconds(ttl)
	return r, nil
}
