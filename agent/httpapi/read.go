package httpapi

import (
	"cmp"
	"net/http"
	"runtime"
	"strings"
	"time"

	"example.com/muster/agent/internal/readcache"
	"example.com/muster/internal/rpc"
)

// rendered is what a route made of a result. Its error is an answer like any other, and is kept too.
type rendered struct {
	reply Reply
	err   error
}

type reader struct {
	cache *readcache.Cache[rendered]
	views *readcache.Views[readcache.Key, rendered]
}

func newReader(c rpc.Caller) *reader {
	limits := readcache.Limits{Entries: 4096, Bytes: 32 << 20}
	return &reader{
		cache: readcache.NewCache[rendered](c, limits),
		views: readcache.NewViews[readcache.Key](c, readcache.ViewOptions[rendered]{
			Limits:    readcache.Limits{Entries: 1024, Bytes: limits.Bytes},
			Idle:      time.Hour,
			Heartbeat: time.Minute,
		}),
	}
}

func (r *reader) close() { r.views.Close() }

// Read runs a read with the request's consistency, blocking and cache parameters, and sends what render
// makes of the result. Replies are shared between requests, so render may depend only on the result,
// the URL and settings that never change.
func Read[Q, R any](c *Call, m rpc.Read[Q, R], q Q, render func(R) (Reply, error)) error {
	o, err := c.ReadOptions()
	if err != nil {
		return err
	}
	req, err := m.Request(o, q)
	if err != nil {
		return err
	}
	return c.read(req, func(body []byte) (out rendered, size int, err error) {
		r, err := m.Decode(body)
		if err != nil {
			return out, 0, err
		}
		out.reply, out.err = render(r)
		return out, len(out.reply.Body), nil
	})
}

func (c *Call) read(req *rpc.Request, render readcache.Render[rendered]) error {
	if req.MinIndex > 0 {
		req.MaxWait = c.BoundWait(req.MaxWait)
	}
	key := readcache.KeyOf(req, c.shape())
	if c.Flag("cached") {
		return c.readCached(key, req, render)
	}
	out, meta, err := c.handler.reads.cache.Read(c.Context(), key, req, render)
	if err != nil {
		return err
	}
	err = c.sendRendered(req.Options, meta, out)
	if err == nil && req.MinIndex > 0 {
		// Watchers are released in crowds. Each sends its reply, and lets the others send theirs
		// before net/http readies its connection for the next request.
		_ = http.NewResponseController(c.Writer).Flush()
		runtime.Gosched()
	}
	return err
}

// BoundWait applies the agent's default and greatest wait to what a blocking request asked for.
func (c *Call) BoundWait(asked time.Duration) time.Duration {
	return min(cmp.Or(max(asked, 0), c.handler.opts.DefaultWait), c.handler.opts.MaxWait)
}

func (c *Call) sendRendered(o rpc.Options, meta rpc.Meta, out rendered) error {
	if c.SetMeta(o, meta); out.err != nil {
		return out.err
	}
	return c.Send(out.reply)
}

// shape is the URL without the parameters that say how to read, not what.
func (c *Call) shape() string {
	u := c.Request.URL
	var b strings.Builder
	b.Grow(len(u.Path) + len(u.RawQuery) + 2)
	// A raw query holds no NUL, so the last one marks the end of the path.
	b.WriteString(u.Path)
	b.WriteByte(0)
	for param := range strings.SplitSeq(u.RawQuery, "&") {
		switch name, _, _ := strings.Cut(param, "="); name {
		case "index", "wait", "token", "stale", "max_stale", "consistent", "cached", "pretty":
		default:
			b.WriteString(param)
			b.WriteByte('&')
		}
	}
	return b.String()
}
