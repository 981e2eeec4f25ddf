// Package httpguard stands in front of the HTTP API: it applies the limits and http_config, and
// keeps web pages from using an operator's browser against the agent.
//
// Wiring:
//
//	g := httpguard.New(httpguard.Options{…})
//	server := g.Server(api)
//	go server.Serve(g.Listener(plain, nil))
//	go server.Serve(g.Listener(other, tlsConfigurator.HTTPS()))
//	g.SetRates(…) // on a reload
package httpguard

import (
	"cmp"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"

	"example.com/muster/internal/fair"
)

const (
	idleTimeout = 10 * time.Minute
	bodyTimeout = time.Minute
	logEvery    = 10 * time.Second
)

// Options configure a Guard. Zero timeouts and sizes take the defaults.
type Options struct {
	// MaxConnsPerClient is zero for no limit.
	MaxConnsPerClient int
	MaxHeaderBytes    int
	HeaderTimeout     time.Duration
	HandshakeTimeout  time.Duration
	Rates             Rates

	// BlockEndpoints holds path prefixes to refuse.
	BlockEndpoints []string
	// AllowWriteFrom is empty to allow writes from anywhere.
	AllowWriteFrom  []netip.Prefix
	ResponseHeaders http.Header

	// AllowedOrigins holds lower-case scheme://host[:port] values, and AllowedHosts names without ports. Either may hold "*".
	AllowedOrigins []string
	AllowedHosts   []string
	// Node and Domain give names that are known to mean this agent.
	Node   string
	Domain string
	Logger hclog.Logger
}

// Rates is limits.request_limits. A config.RequestLimits converts to it.
type Rates = fair.Rates

// Guard is shared by all of an agent's HTTP listeners, so that the limits cover them together.
type Guard struct {
	opts    Options
	browser browserPolicy
	limiter atomic.Pointer[fair.Limiter]

	mu    sync.Mutex
	conns map[netip.Addr]int
	// refusing holds a slot for each connection that is being told that it is over the limit.
	refusing chan struct{}

	rateLog, connLog, tlsLog rate.Sometimes
}

// New returns a Guard.
func New(opts Options) *Guard {
	opts.HeaderTimeout = cmp.Or(opts.HeaderTimeout, 10*time.Second)
	opts.HandshakeTimeout = cmp.Or(opts.HandshakeTimeout, 5*time.Second)
	if opts.Logger == nil {
		opts.Logger = hclog.NewNullLogger()
	}
	headers := http.Header{}
	for name, values := range opts.ResponseHeaders {
		// Every response shares these slices, so an append to one must copy it.
		headers[http.CanonicalHeaderKey(name)] = slices.Clip(slices.Clone(values))
	}
	opts.ResponseHeaders = headers
	g := &Guard{opts: opts, browser: newBrowserPolicy(opts), conns: map[netip.Addr]int{}, refusing: make(chan struct{}, maxRefusing)}
	g.rateLog.Interval, g.connLog.Interval, g.tlsLog.Interval = logEvery, logEvery, logEvery
	g.SetRates(opts.Rates)
	return g
}

// SetRates replaces the request limits. Each allows a burst of one second's worth.
func (g *Guard) SetRates(r Rates) { g.limiter.Store(g.limiter.Load().With(r)) }

// Server returns a server that runs next behind the guard. It has no limit on the time taken to
// reply, since blocking queries and log streams last.
func (g *Guard) Server(next http.Handler) *http.Server {
	return &http.Server{
		Handler:           g.Wrap(next),
		MaxHeaderBytes:    g.opts.MaxHeaderBytes,
		ReadHeaderTimeout: g.opts.HeaderTimeout,
		IdleTimeout:       idleTimeout,
		ErrorLog:          g.opts.Logger.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
	}
}

// Wrap is the middleware that Server uses. It allocates nothing for an ordinary request.
func (g *Guard) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, values := range g.opts.ResponseHeaders {
			w.Header()[name] = values
		}
		// net/http lifts the deadline once the body is read. A snapshot moves it on with each piece.
		if r.ContentLength != 0 {
			if conn, ok := w.(interface{ SetReadDeadline(time.Time) error }); ok {
				_ = conn.SetReadDeadline(time.Now().Add(bodyTimeout))
			}
		}
		if g.admit(w, r) {
			next.ServeHTTP(w, r)
		}
		drain(w, r)
	})
}

// drain discards what is left of a refused body of moderate size. Closing on a client that is still
// sending resets the connection, and many clients then report that in place of the refusal.
func drain(w http.ResponseWriter, r *http.Request) {
	const fitsInBuffers, most, patience = 64 << 10, 8 << 20, 2 * time.Second
	small := r.ContentLength >= 0 && r.ContentLength <= fitsInBuffers
	if small || r.ContentLength > most || r.ProtoMajor != 1 || r.Header.Get("Expect") != "" {
		return
	}
	conn := http.NewResponseController(w)
	_ = conn.SetReadDeadline(time.Now().Add(patience))
	if _, err := io.CopyN(io.Discard, r.Body, most+1); errors.Is(err, io.EOF) {
		_ = conn.SetReadDeadline(time.Time{})
	}
}

// admit answers the request itself unless it returns true.
func (g *Guard) admit(w http.ResponseWriter, r *http.Request) bool {
	write := r.Method != http.MethodGet && r.Method != http.MethodHead && r.Method != http.MethodOptions
	for _, prefix := range g.opts.BlockEndpoints {
		if strings.HasPrefix(r.URL.Path, prefix) {
			return refuse(w, http.StatusForbidden, "Endpoint is blocked by agent configuration (http_config.block_endpoints)")
		}
	}
	if write && !g.mayWrite(r) {
		return refuse(w, http.StatusForbidden, "Access is restricted: this address may not write (http_config.allow_write_http_from)")
	}
	return g.browser.admit(w, r, write) && g.withinRate(w, write)
}

func (g *Guard) mayWrite(r *http.Request) bool {
	if len(g.opts.AllowWriteFrom) == 0 {
		return true
	}
	// A Unix socket is guarded by its file mode.
	if _, unix := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr); unix {
		return true
	}
	from, err := netip.ParseAddrPort(r.RemoteAddr)
	addr := from.Addr().Unmap().WithZone("")
	return err == nil && slices.ContainsFunc(g.opts.AllowWriteFrom, func(p netip.Prefix) bool { return p.Contains(addr) })
}

func (g *Guard) withinRate(w http.ResponseWriter, write bool) bool {
	l := g.limiter.Load()
	key := l.Over(write)
	if key == "" {
		return true
	}
	g.rateLog.Do(func() { g.opts.Logger.Warn("requests are over the rate limit", "limit", key, "mode", l.Mode) })
	if l.Mode != "enforcing" {
		return true
	}
	w.Header().Set("Retry-After", "1")
	return refuse(w, http.StatusTooManyRequests, "rate limit exceeded, try again later ("+key+")")
}

// refuse always returns false.
func refuse(w http.ResponseWriter, status int, message string) bool {
	http.Error(w, message, status)
	return false
}
