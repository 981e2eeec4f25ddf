// Package httpapi is the frame of the /v1 API: routing, tokens, parameters, replies and errors.
// The routes themselves are declared by subject, in the packages under agent/internal.
//
// It is not meant for outside programs, which get it as a part of package agent.
package httpapi

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/agent/internal/auditlog"
	"example.com/muster/agent/internal/telemetry"
	"example.com/muster/internal/acl"
	"example.com/muster/internal/filter"
	"example.com/muster/internal/rpc"
)

// Options configure a Handler. Only RPC is required.
type Options struct {
	RPC rpc.Caller
	// ACL resolves tokens for routes that the agent answers itself. Nil allows everything.
	ACL acl.Resolver
	// DefaultToken returns the token for requests that bring none.
	DefaultToken func() string
	Logger       hclog.Logger
	// MaxBody and MaxJSONDepth bound what Call.Decode accepts.
	MaxBody      int64
	MaxJSONDepth int
	// MaxFilterDepth bounds the parentheses of ?filter=.
	MaxFilterDepth int
	// DefaultWait and MaxWait bound blocking reads. Zero takes Consul's default.
	DefaultWait time.Duration
	MaxWait     time.Duration
	// Metrics, if set, counts and times the requests.
	Metrics *telemetry.Registry
}

// Handler serves a set of routes.
type Handler struct {
	opts   Options
	router *router
	reads  *reader
	meter  meter
	gates  gates
	active atomic.Int64
}

// New returns a Handler for the routes.
func New(opts Options, routes []Route) *Handler {
	if opts.ACL == nil {
		opts.ACL = acl.Fixed(true)
	}
	if opts.DefaultToken == nil {
		opts.DefaultToken = func() string { return "" }
	}
	if opts.Logger == nil {
		opts.Logger = hclog.NewNullLogger()
	}
	if opts.MaxBody == 0 {
		opts.MaxBody = 1 << 20
	}
	if opts.MaxFilterDepth == 0 {
		opts.MaxFilterDepth = 32
	}
	if opts.MaxJSONDepth == 0 {
		opts.MaxJSONDepth = 32
	}
	opts.DefaultWait = cmp.Or(opts.DefaultWait, 5*time.Minute)
	opts.MaxWait = cmp.Or(opts.MaxWait, 10*time.Minute)
	return &Handler{opts: opts, router: newRouter(routes), reads: newReader(opts.RPC), meter: newMeter(opts.Metrics), gates: newGates()}
}

// Close stops the background work of cached reads.
func (h *Handler) Close() { h.reads.close() }

func (h *Handler) ServeHTTP(out http.ResponseWriter, r *http.Request) {
	w, began := &statusWriter{ResponseWriter: out}, time.Now()
	h.active.Add(1)
	defer h.active.Add(-1)
	routes, rest := h.router.match(r.URL.Path)
	route := find(routes, r.Method)
	t, _ := out.(*trace)
	var err error
	switch {
	case routes == nil:
		err = Errorf(http.StatusNotFound, "Muster has no route %.200q; docs/compatibility.md lists what is supported", r.URL.Path)
	case r.Method == http.MethodOptions:
		w.Header().Set("Allow", allowed(routes))
	case route == nil:
		w.Header().Set("Allow", allowed(routes))
		err = Errorf(http.StatusMethodNotAllowed, "method %s not allowed", r.Method)
	default:
		err = h.serve(w, r, route, rest, t)
	}
	if err != nil {
		h.fail(w, err)
	}
	if t != nil {
		t.err = err
	}
	h.meter.record(r, route, w.status, err, began)
}

func (h *Handler) serve(w http.ResponseWriter, r *http.Request, route *Route, rest string, t *trace) (err error) {
	defer recoverHalt(&err)
	c := &Call{Writer: w, Request: r, Rest: rest, RPC: h.opts.RPC, handler: h, route: route}
	defer c.freeBody()
	if r.URL.RawQuery != "" {
		// Dropping a parameter that does not parse could turn a conditional write into a plain one.
		if c.Query, err = url.ParseQuery(r.URL.RawQuery); err != nil {
			return BadRequest("the query string is malformed; percent-encode its values")
		}
		if most := h.opts.MaxFilterDepth; filter.Nesting(c.Query.Get("filter")) > most {
			return BadRequest("the filter is nested too deeply: the limit is %d parentheses (limits.filter_max_depth)", most)
		}
	}
	if c.Token = h.token(c); t != nil {
		c.audit = t.begin(r, auditlog.Caller{Token: c.Token, ACL: h.opts.ACL})
		c.RPC = c.audit.Watch(c.RPC)
	}
	if needs := route.Access.needs; needs != nil {
		if err := c.Require(needs...); err != nil {
			return err
		}
	}
	return route.Handle(c)
}

func (h *Handler) token(c *Call) string {
	if t := c.Query.Get("token"); t != "" {
		return t
	}
	if t := c.Request.Header.Get("X-Consul-Token"); t != "" {
		return t
	}
	if scheme, t, _ := strings.Cut(c.Request.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		if t = strings.TrimSpace(t); t != "" {
			return t
		}
	}
	return h.opts.DefaultToken()
}

func (h *Handler) fail(w http.ResponseWriter, err error) {
	if rpc.Shed(err) {
		w.Header().Set("Retry-After", "1")
		// The connections of a crowd that has been turned away would go on taking the memory that this saves.
		if h.active.Load() > crowded {
			w.Header().Set("Connection", "close")
		}
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(statusOf(err))
	_, _ = io.WriteString(w, err.Error())
}

// Error is a failure with its HTTP status. Its message is the whole body.
type Error struct {
	Status  int
	Message string
}

func (e *Error) Error() string { return e.Message }

// Errorf builds an Error.
func Errorf(status int, format string, args ...any) error {
	return &Error{Status: status, Message: fmt.Sprintf(format, args...)}
}

// BadRequest builds an Error with status 400.
func BadRequest(format string, args ...any) error {
	return Errorf(http.StatusBadRequest, format, args...)
}

func statusOf(err error) int {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Status
	}
	switch rpc.CodeOf(err) {
	case rpc.Invalid:
		return http.StatusBadRequest
	case rpc.Disabled:
		return http.StatusUnauthorized
	case rpc.Denied:
		return http.StatusForbidden
	case rpc.NotFound:
		return http.StatusNotFound
	case rpc.Conflict:
		return http.StatusConflict
	case rpc.TooLarge:
		return http.StatusRequestEntityTooLarge
	case rpc.RateLimited:
		return http.StatusTooManyRequests
	case rpc.LeaderLimited:
		return http.StatusServiceUnavailable
	case rpc.Gone:
		return http.StatusGone
	case rpc.Unsupported:
		return http.StatusNotImplemented
	default:
		return http.StatusInternalServerError
	}
}
