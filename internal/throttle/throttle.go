// Package throttle bounds calls that are open to strangers: their rate from each source, their number at once, and their time.
package throttle

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"

	"example.com/muster/internal/fair"
	"example.com/muster/internal/rpc"
)

const (
	maxSources = 8192
	// queued calls may wait for each one that runs.
	queued = 4
)

// Limits configure a Throttle.
type Limits struct {
	// Rate is in calls a second. It and Burst are for each IPv4 address, or IPv6 /64.
	Rate  float64
	Burst int
	// AtOnce is for all sources together, which take turns.
	AtOnce int
	// Timeout bounds the wait for a turn, and then the work.
	Timeout time.Duration
}

// Throttle is safe for concurrent use.
type Throttle struct {
	what   string
	limits Limits
	gate   *fair.Gate

	mu      sync.Mutex
	sources *simplelru.LRU[netip.Addr, *rate.Limiter]
}

// New returns a Throttle whose refusals call the work what, such as "logins".
func New(what string, l Limits) *Throttle {
	sources, _ := simplelru.NewLRU[netip.Addr, *rate.Limiter](maxSources, nil) // fails only for a size below 1
	gate := fair.NewGate(fair.Limits{Capacity: l.AtOnce, Queue: queued * l.AtOnce, Patience: l.Timeout})
	return &Throttle{what: what, limits: l, gate: gate, sources: sources}
}

// Do runs work, unless it fails with rpc.RateLimited.
func (t *Throttle) Do(ctx context.Context, source netip.Addr, work func(ctx context.Context) error) error {
	if source = source.Unmap(); source.Is6() {
		source = netip.PrefixFrom(source, 64).Masked().Addr()
	}
	if !t.allow(source) {
		return rpc.Errorf(rpc.RateLimited, "rate limit exceeded: more than %g %s a second from one address; try again later", t.limits.Rate, t.what)
	}
	switch err := t.gate.Enter(ctx, fair.Flow{source.String()}, 1); {
	case errors.Is(err, fair.ErrBusy):
		return rpc.Errorf(rpc.RateLimited, "rate limit exceeded: too many %s are in progress; try again later", t.what)
	case err != nil:
		return err
	}
	defer t.gate.Leave(1)
	ctx, cancel := context.WithTimeout(ctx, t.limits.Timeout)
	defer cancel()
	return work(ctx)
}

func (t *Throttle) allow(source netip.Addr) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	l, ok := t.sources.Get(source)
	if !ok {
		l = rate.NewLimiter(rate.Limit(t.limits.Rate), t.limits.Burst)
		t.sources.Add(source, l)
	}
	return l.Allow()
}
