package dispatch

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/capability"
	"example.com/muster/internal/codec"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/internal/db"
	"example.com/muster/server/state"
)

// Context is what rules and handlers know of a call.
type Context struct {
	// View is the state when the call began.
	View  *db.View
	Authz acl.Authorizer
	// Options are the caller's. A Read handler may depend only on the token among them.
	Options rpc.Options
	// Log takes commands. It is set only for Write handlers.
	Log state.Log

	filtered bool
	// meter is set for Read handlers, and turn for the others.
	meter   *meter
	turn    *turn
	filters *lru.Cache[filterKey, compiled]
}

// Sees reports whether the caller may see an item of a list, and notes it in the response if not.
func (c *Context) Sees(needs ...acl.Need) bool {
	c.meter.spend(rowSteps)
	for _, n := range needs {
		if !c.Authz.Allows(n) {
			c.filtered = true
			return false
		}
	}
	return true
}

// Kind says where and how a call runs.
type Kind uint8

// The kinds of call, one for each way to register a handler.
const (
	KindRead Kind = iota
	KindLive
	KindLocal
	KindWrite
	KindDirect
	KindPeer
)

// Method describes a registered call, for audits.
type Method struct {
	Name  string
	Kind  Kind
	Since capability.Level
	// Request and Response are the types of the bodies.
	Request, Response reflect.Type
	// Open says why the call needs no token. It is empty for most.
	Open       string
	Unverified bool
}

type route struct {
	Method
	serve func(ctx context.Context, req *rpc.Request) (*rpc.Response, error)
	// screen, if set, is applied to a write's remembered result.
	screen func(c *Context, body []byte) ([]byte, error)
}

// Methods lists the registered calls by name.
func (d *Dispatcher) Methods() []Method {
	var out []Method
	for r := range maps.Values(d.routes) {
		out = append(out, r.Method)
	}
	slices.SortFunc(out, func(a, b Method) int { return strings.Compare(a.Name, b.Name) })
	return out
}

type declared interface {
	Name() string
	Since() capability.Level
}

func describe[Q, R any](m declared) Method {
	return Method{Name: m.Name(), Since: m.Since(), Request: reflect.TypeFor[Q](), Response: reflect.TypeFor[R]()}
}

func register[Q any](d *Dispatcher, m Method, kind Kind, rule Rule[Q], serve rpc.CallerFunc) {
	if m.Since == 0 || d.routes[m.Name] != nil || (rule.check == nil && rule.open == "") {
		panic("dispatch: " + m.Name + " is registered twice, or without a level or a rule")
	}
	m.Kind, m.Open, m.Unverified = kind, rule.open, rule.unverified
	d.routes[m.Name] = &route{Method: m, serve: serve}
}

// Read registers a read that is a pure function of the state, the request and the token. It returns
// the result and its index. Results are shared between equal calls, and callers can block on them.
func Read[Q, R any](d *Dispatcher, m rpc.Read[Q, R], rule Rule[Q], handle func(c *Context, q Q) (R, uint64, error)) {
	encode := func(c *Context, q Q) (*content, uint64, error) {
		r, index, err := handle(c, q)
		if err != nil {
			return nil, 0, err
		}
		body, err := codec.Encode(&r)
		return wholeContent(body), index, err
	}
	find := func(ctx context.Context, req *rpc.Request) (answer, error) { return findOwn(ctx, d, req, rule, encode) }
	register(d, describe[Q, R](m), KindRead, rule, func(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
		return d.read(ctx, req, find)
	})
}

// findOwn gives the result that is computed for the caller's token.
func findOwn[Q any](ctx context.Context, d *Dispatcher, req *rpc.Request, rule Rule[Q], build func(*Context, Q) (*content, uint64, error)) (answer, error) {
	a, _, err := d.find(ctx, req, cacheKey{method: req.Method, token: req.Token, body: string(req.Body)}, func(m *meter, v *db.View, _ *result) (result, error) {
		c, q, err := admit(d, v, req, rule)
		if err != nil {
			return result{}, err
		}
		c.meter = m
		made, index, err := build(c, q)
		if err != nil {
			return result{}, err
		}
		r := resultOf(made, index)
		r.meta.Filtered, r.expires = c.filtered, c.Authz.Identity().Expires
		return r, nil
	})
	return a, err
}

func resultOf(made *content, index uint64) result {
	// Index 0 would make a client's next blocking read return at once, for ever.
	return result{meta: rpc.Meta{Index: max(index, 1), Digest: made.digest}, content: made}
}

// Live registers a read that depends on more than the state. It runs afresh each time and never blocks.
func Live[Q, R any](d *Dispatcher, m rpc.Read[Q, R], rule Rule[Q], handle func(ctx context.Context, c *Context, q Q) (R, error)) {
	register(d, describe[Q, R](m), KindLive, rule, func(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
		if err := d.confirm(ctx, req); err != nil {
			return nil, err
		}
		return run(ctx, d, req, rule, nil, handle)
	})
}

// Local registers a read that whichever server of the datacenter receives it answers, with or without a leader.
func Local[Q, R any](d *Dispatcher, m rpc.Read[Q, R], rule Rule[Q], handle func(ctx context.Context, c *Context, q Q) (R, error)) {
	register(d, describe[Q, R](m), KindLocal, rule, func(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
		return run(ctx, d, req, rule, nil, handle)
	})
}

// Direct registers a call that any agent may make to this very server.
func Direct[Q, R any](d *Dispatcher, m rpc.Direct[Q, R], rule Rule[Q], handle func(ctx context.Context, from rpc.Origin, q Q) (R, error)) {
	direct(d, m, KindDirect, rule, handle)
}

// Peer registers a call that only other servers may make to this very server.
func Peer[Q, R any](d *Dispatcher, m rpc.Direct[Q, R], handle func(ctx context.Context, from rpc.Origin, q Q) (R, error)) {
	direct(d, m, KindPeer, Open[Q]("the caller is a server"), handle)
}

func direct[Q, R any](d *Dispatcher, m rpc.Direct[Q, R], kind Kind, rule Rule[Q], handle func(context.Context, rpc.Origin, Q) (R, error)) {
	register(d, describe[Q, R](m), kind, rule, func(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
		return run(ctx, d, req, rule, nil, func(ctx context.Context, _ *Context, q Q) (R, error) {
			return handle(ctx, req.From, q)
		})
	})
}

func run[Q, R any](ctx context.Context, d *Dispatcher, req *rpc.Request, rule Rule[Q], log state.Log, handle func(context.Context, *Context, Q) (R, error)) (*rpc.Response, error) {
	c, q, err := admit(d, d.opts.Store.View().Untracked(), req, rule)
	if err != nil {
		return nil, err
	}
	c.Log, c.turn = log, &turn{d: d, req: req}
	defer c.Rest()
	r, err := handle(ctx, c, q)
	if err != nil {
		return nil, err
	}
	resp := &rpc.Response{Meta: rpc.Meta{Index: max(c.View.Index(), 1), Filtered: c.filtered}}
	if log == nil {
		resp.LastContact, resp.KnownLeader = d.opts.Cluster.Contact()
	}
	resp.Body, err = codec.Encode(&r)
	return resp, err
}

// maxValues bounds what decoding can allocate, before any token is checked: one byte of input can become a whole struct.
const maxValues = 1 << 16

// admit decodes the request and applies its rule.
func admit[Q any](d *Dispatcher, v *db.View, req *rpc.Request, rule Rule[Q]) (*Context, Q, error) {
	var q Q
	if len(req.Body) > maxValues && codec.Values(req.Body) > maxValues {
		return nil, q, rpc.Errorf(rpc.TooLarge, "the request holds more than %d values; split it", maxValues)
	}
	if err := codec.Decode(req.Body, &q); err != nil {
		d.noteUnreadable()
		return nil, q, rpc.Errorf(rpc.Invalid, "the body of %s is malformed", req.Method)
	}
	c := &Context{View: v, Authz: acl.Fixed(false), Options: req.Options, filters: d.filters}
	if rule.check == nil {
		return c, q, nil
	}
	var err error
	if c.Authz, err = d.opts.Authorize(v, req.Token); err != nil {
		return nil, q, err
	}
	return c, q, rule.check(c, q)
}
