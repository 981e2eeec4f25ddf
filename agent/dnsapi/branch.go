package dnsapi

import (
	"context"
	"slices"
	"strings"
	"time"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/rpc"
)

// datacentersFresh is how long the list of datacenters is used without asking again. It cannot be waited on.
const datacentersFresh = 5 * time.Second

// datacenterList is what a server said at one time.
type datacenterList struct {
	names []string
	at    time.Time
}

// leadsOn reports whether a name that has no records may have names below it. NXDOMAIN would tell a
// resolver that it has none (RFC 8020), and one that asks label by label would stop there.
func (s *responder) leadsOn(q question) bool {
	if _, inner := within(s.zones[0], strings.ToLower(q.owner)); inner {
		return true
	}
	// The second label of _SERVICE._TAG.
	return (q.form == formService || q.form == formQuery) && q.tag == "" && isUnderscored(q.name)
}

// hasDatacenter falls back on the last list in an outage, which may confirm a name but not deny one.
func (c *catalog) hasDatacenter(ctx context.Context, o *Options, name string) (has bool, err error) {
	if list := c.datacenters.Load(); list == nil || time.Since(list.at) > datacentersFresh {
		_, err = c.askOnce(ctx, o, viewKey{subject: subject{form: formDatacenter}})
	}
	if list := c.datacenters.Load(); list != nil && slices.ContainsFunc(list.names, func(dc string) bool { return strings.EqualFold(dc, name) }) {
		return true, nil
	}
	return false, err
}

func (c *catalog) listDatacenters(ctx context.Context, o *Options) error {
	names, err := calls.CatalogDatacenters.Call(ctx, o.RPC, rpc.None{})
	if err == nil {
		c.datacenters.Store(&datacenterList{names, time.Now()})
	}
	return err
}
