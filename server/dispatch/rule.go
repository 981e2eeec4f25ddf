package dispatch

import "example.com/muster/internal/acl"

// Rule decides whether a call may run. Every handler is registered with one.
type Rule[Q any] struct {
	check func(c *Context, q Q) error
	// open says why no permission is needed.
	open       string
	unverified bool
}

// Needs requires one permission that follows from the request alone.
func Needs[Q any](need func(q Q) acl.Need) Rule[Q] {
	return Check(func(c *Context, q Q) error { return acl.Require(c.Authz, need(q)) })
}

// Always requires the same permissions whatever the request.
func Always[Q any](needs ...acl.Need) Rule[Q] {
	return Check(func(c *Context, _ Q) error { return acl.Require(c.Authz, needs...) })
}

// Check is for permissions that depend on the state, such as the node of a session.
func Check[Q any](check func(c *Context, q Q) error) Rule[Q] { return Rule[Q]{check: check} }

// Filtered lets any valid token call; the handler must leave out what Context.Sees refuses.
func Filtered[Q any]() Rule[Q] { return Check(func(*Context, Q) error { return nil }) }

// Open lets anyone call, for the reason given. The token is not resolved, and Context.Authz denies everything.
func Open[Q any](why string) Rule[Q] { return Rule[Q]{open: why} }

// WithoutCertificate also admits peers that have no client certificate yet.
func (r Rule[Q]) WithoutCertificate() Rule[Q] {
	r.unverified = true
	return r
}
