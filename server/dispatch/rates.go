package dispatch

import (
	"math"

	"golang.org/x/time/rate"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/rpc"
)

// Rates is limits.request_limits, for the calls that other agents send. A config.RequestLimits converts to it.
type Rates struct {
	// Mode is "enforcing", "permissive" (only report), or anything else for no limit.
	Mode string
	// ReadRate and WriteRate are calls a second. Zero or less means no limit.
	ReadRate  float64
	WriteRate float64
}

type limiters struct {
	Rates
	read, write *rate.Limiter
}

// SetRates replaces the limits. Each allows a burst of one second's worth.
func (d *Dispatcher) SetRates(r Rates) {
	if old := d.limiters.Load(); old != nil && old.Rates == r {
		return
	}
	l := &limiters{Rates: r}
	for to, perSecond := range map[**rate.Limiter]float64{&l.read: r.ReadRate, &l.write: r.WriteRate} {
		if perSecond > 0 && (r.Mode == "enforcing" || r.Mode == "permissive") {
			*to = rate.NewLimiter(rate.Limit(perSecond), int(min(math.Ceil(perSecond), math.MaxInt32)))
		}
	}
	d.limiters.Store(l)
}

// unlimited reports the calls that must work whatever others send: a lost renewal frees a lock, and an operator
// needs a token checked and the cluster's state to find the cause.
func unlimited(r *route) bool {
	return r.Kind == KindLocal || r.Name == calls.SessionRenew.Name() || r.Name == calls.ACLResolve.Name()
}

// withinRate counts a call. This agent's own have been counted as HTTP requests.
func (d *Dispatcher) withinRate(r *route, req *rpc.Request) error {
	l := d.limiters.Load()
	if l == nil || !req.From.Addr.IsValid() || unlimited(r) {
		return nil
	}
	limiter, key := l.read, "limits.request_limits.read_rate"
	if req.Write {
		limiter, key = l.write, "limits.request_limits.write_rate"
	}
	if limiter == nil || limiter.Allow() {
		return nil
	}
	if o := d.observer.Load(); o != nil {
		o.OverRate(key, l.Mode)
	}
	switch {
	case l.Mode != "enforcing":
		return nil
	case d.opts.Cluster.Leading() && (req.Write || req.Consistency != rpc.Stale):
		// Consul's clients match the first part of both texts.
		return rpc.Errorf(rpc.LeaderLimited, "rate limit exceeded for operation that can only be performed by the leader, try again later (%s on the server)", key)
	}
	return rpc.Errorf(rpc.RateLimited, "rate limit exceeded, try again later or against a different server (%s on the server)", key)
}
