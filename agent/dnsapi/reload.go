package dnsapi

import (
	"maps"
	"slices"
)

// responder answers questions under one set of settings, which never change. What it has learnt and
// the bounds on its work are the Server's, and outlast it.
type responder struct {
	*Server
	opts Options
	// zones has the longer name first.
	zones     []string
	recursors *recursors
}

// Reload replaces TranslateWANAddrs and the settings that are config keys, and ignores the other
// options. It may be called at any time. A question that is being answered keeps the old settings.
func (s *Server) Reload(opts Options) {
	opts.Listeners, opts.RPC, opts.Datacenter, opts.Node = s.first.Listeners, s.first.RPC, s.first.Datacenter, s.first.Node
	opts.Token, opts.Logger, opts.Metrics = s.first.Token, s.first.Logger, s.first.Metrics
	opts.Recursors, opts.ServiceTTL = slices.Clone(opts.Recursors), maps.Clone(opts.ServiceTTL)

	next := &responder{Server: s, opts: opts.withDefaults()}
	next.zones = []string{next.opts.Domain, next.opts.AltDomain}
	slices.SortFunc(next.zones, func(a, b string) int { return len(b) - len(a) })
	next.recursors = s.current.Load().recursors.replaced(next.opts.Recursors, next.opts.RecursorTimeout)
	s.current.Store(next)
}
