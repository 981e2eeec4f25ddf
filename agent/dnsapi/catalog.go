package dnsapi

import (
	"context"
	"errors"
	"sync"
	"time"

	"example.com/muster/agent/internal/readcache"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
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
	token string
}

// catalog finds the records of a name.
type catalog struct {
	opts *Options
	// views serves allow_stale, and cache serves its absence.
	views           *readcache.Views[viewKey, *records]
	cache           *readcache.Cache[*records]
	pending, joined slots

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
		opts: o,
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
func (c *catalog) lookUp(ctx context.Context, s subject, from *exchange) (*records, error) {
	key := viewKey{s, c.opts.Token()}
	if c.opts.AllowStale && s.form != formQuery {
		if snap := c.views.Get(key); snap != nil && (c.opts.MaxStale == 0 || snap.Staleness() <= c.opts.MaxStale) {
			return snap.Value, nil
		}
		return c.askOnce(ctx, key)
	}
	return c.ask(ctx, key, from)
}

// askOnce lets questions that may be answered stale share a fetch that has already begun.
func (c *catalog) askOnce(ctx context.Context, key viewKey) (*records, error) {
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
	q.answer, q.err = c.ask(ctx, key, nil)
	return q.answer, q.err
}

func (c *catalog) ask(ctx context.Context, key viewKey, from *exchange) (*records, error) {
	if !c.pending.take() {
		return nil, errBusy
	}
	defer c.pending.release()
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	if key.form == formQuery {
		return c.execute(ctx, key, from)
	}
	return c.fetch(ctx, key)
}

func (c *catalog) options(key viewKey) rpc.Options {
	o := rpc.Options{Datacenter: key.datacenter, Token: key.token}
	if c.opts.AllowStale {
		o.Consistency, o.MaxStale = rpc.Stale, c.opts.MaxStale
	}
	return o
}

func (c *catalog) fetch(ctx context.Context, key viewKey) (*records, error) {
	src, err := c.source(key)
	if err != nil {
		return nil, err
	}
	if !c.opts.AllowStale {
		r, _, err := c.cache.Read(ctx, readcache.KeyOf(src.Request, ""), src.Request, src.Format)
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

func (c *catalog) source(key viewKey) (readcache.Source[*records], error) {
	switch key.form {
	case formNode:
		return sourceOf(c, key, calls.CatalogNode, calls.NodeRequest{Node: key.name}, (*builder).node)
	case formReverse:
		return sourceOf(c, key, calls.CatalogAddress, key.name, (*builder).owners)
	}
	q := calls.ServiceRequest{Service: key.name, Health: calls.NotCritical}
	if c.opts.OnlyPassing {
		q.Health = calls.OnlyPassing
	}
	if key.tag != "" {
		q.Tags = []string{key.tag}
	}
	return sourceOf(c, key, calls.HealthService, q, func(b *builder, list []model.CheckServiceNode) *records {
		return b.service(list, seconds(c.opts.serviceTTL(key.name)))
	})
}

func sourceOf[Q, R any](c *catalog, key viewKey, m rpc.Read[Q, R], q Q, build func(*builder, R) *records) (readcache.Source[*records], error) {
	req, err := m.Request(c.options(key), q)
	render := func(body []byte) (*records, int, error) {
		result, err := m.Decode(body)
		if err != nil {
			return nil, 0, err
		}
		r := build(newBuilder(c.opts, key.datacenter), result)
		return r, r.size(), nil
	}
	return readcache.Source[*records]{Request: req, KeySize: maxName + len(key.token), Format: readcache.Format[*records]{Whole: render}}, err
}

// execute runs a prepared query. Its result depends on who asks and on other datacenters, so it is never kept.
func (c *catalog) execute(ctx context.Context, key viewKey, from *exchange) (*records, error) {
	result, _, err := calls.QueryExecute.Call(ctx, c.opts.RPC, c.options(key), calls.ExecuteRequest{
		Query: key.name, AgentNode: c.opts.Node, AgentDatacenter: c.opts.Datacenter, SourceIP: from.sourceIP(),
	})
	if rpc.Is(err, rpc.NotFound) {
		return &records{}, nil
	} else if err != nil {
		return nil, err
	}
	ttl, err := time.ParseDuration(result.DNS.TTL)
	if err != nil {
		ttl = c.opts.serviceTTL(result.Service)
	}
	r := newBuilder(c.opts, result.Datacenter).service(result.Nodes, seconds(ttl))
	r.ordered = true
	return r, nil
}
