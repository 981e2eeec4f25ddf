package dispatch

import (
	"example.com/muster/internal/calls"
	"example.com/muster/internal/fair"
	"example.com/muster/internal/rpc"
)

// Rates is limits.request_limits, for the calls that other agents send.
type Rates = fair.Rates

// SetRates replaces the limits.
func (d *Dispatcher) SetRates(r Rates) { d.limiter.Store(d.limiter.Load().With(r)) }

// unlimited reports the calls that must work whatever others send: a lost renewal frees a lock, and an operator
// needs a token checked and the cluster's state to find the cause, or a new gossip key to end it.
func unlimited(r *route) bool {
	return r.Kind == KindLocal || r.Name == calls.SessionRenew.Name() || r.Name == calls.ACLResolve.Name() || r.Name == calls.NoneRevoked.Name()
}

// withinRate counts a call. This agent's own have been counted as HTTP requests.
func (d *Dispatcher) withinRate(r *route, req *rpc.Request) error {
	if !req.From.Addr.IsValid() || unlimited(r) {
		return nil
	}
	l := d.limiter.Load()
	key := l.Over(req.Write)
	if key == "" {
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
