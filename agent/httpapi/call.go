package httpapi

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"example.com/muster/agent/internal/auditlog"
	"example.com/muster/internal/acl"
	"example.com/muster/internal/rpc"
)

// Call is one request on its way through a route.
type Call struct {
	Writer  http.ResponseWriter
	Request *http.Request
	// Rest is the decoded part of the path that "*" matched.
	Rest  string
	Query url.Values
	Token string
	RPC   rpc.Caller

	handler *Handler
	route   *Route
	audit   *auditlog.Entry
	// isRead is set by ReadOptions, and cursor by ReadChanges.
	isRead, cursor bool
	// bodyCost is what the request's body has taken of the handler's room for them.
	bodyCost int
}

// Context ends when the client goes away.
func (c *Call) Context() context.Context { return c.Request.Context() }

// Authorizer resolves the caller's token.
func (c *Call) Authorizer() (acl.Authorizer, error) {
	return c.handler.opts.ACL.Resolve(c.Context(), c.Token)
}

// Require fails unless the caller's token meets every need.
func (c *Call) Require(needs ...acl.Need) error {
	a, err := c.Authorizer()
	if err != nil {
		return err
	}
	return acl.Require(a, needs...)
}

// Flag reports whether a parameter is on. Clients send flags bare, empty, or as 1 or true.
func (c *Call) Flag(name string) bool {
	on, err := strconv.ParseBool(c.Query.Get(name))
	return c.Query.Has(name) && (on || err != nil)
}

// Uint returns a numeric parameter, or 0 if it is absent.
func (c *Call) Uint(name string) (uint64, error) {
	if !c.Query.Has(name) {
		return 0, nil
	}
	n, err := strconv.ParseUint(c.Query.Get(name), 10, 64)
	if err != nil {
		return 0, BadRequest("Invalid %s: %.40q is not a whole number from 0 to 2^64-1", name, c.Query.Get(name))
	}
	return n, nil
}

// Duration returns a parameter such as wait=5s, or 0 if it is absent or empty.
func (c *Call) Duration(name string) (time.Duration, error) {
	text := c.Query.Get(name)
	if text == "" {
		return 0, nil
	}
	d, err := time.ParseDuration(text)
	if err != nil {
		return 0, BadRequest("Invalid %s time: %.40q is not a duration such as 30s or 5m", name, text)
	}
	return d, nil
}

// Options returns the datacenter and token for a write.
func (c *Call) Options() rpc.Options {
	return rpc.Options{Datacenter: c.Query.Get("dc"), Token: c.Token}
}

// ReadOptions adds the consistency and blocking parameters to Options.
func (c *Call) ReadOptions() (o rpc.Options, err error) {
	o, c.isRead = c.Options(), true
	if len(c.Query) == 0 {
		return o, nil
	}
	if o.MaxStale, err = c.Duration("max_stale"); err != nil {
		return o, err
	}
	switch stale := c.Flag("stale") || o.MaxStale > 0; {
	case stale && c.Flag("consistent"):
		return o, BadRequest("Cannot specify ?stale with ?consistent, conflicting semantics.")
	case stale:
		o.Consistency = rpc.Stale
	case c.Flag("consistent"):
		o.Consistency = rpc.Consistent
	}
	if c.Query.Get("index") != "" {
		if o.MinIndex, err = c.Uint("index"); err != nil {
			return o, err
		}
	}
	o.MaxWait, err = c.Duration("wait")
	return o, err
}
