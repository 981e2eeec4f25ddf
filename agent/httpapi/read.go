package httpapi

import (
	"cmp"
	"container/list"
	"errors"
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
	// list, if set, stands in for a reply: the elements of a JSON array, in runs with no comma at either end.
	list [][]byte
	err  error
}

type (
	format = readcache.Format[rendered]
	result = readcache.Result[rendered]
)

type reader struct {
	backlog backlog
	store   *readcache.Store[rendered]
	cache   *readcache.Cache[rendered]
	views   *readcache.Views[readcache.Key, rendered]
}

func newReader(c rpc.Caller) *reader {
	store := readcache.NewStore[rendered](c, readcache.Limits{Entries: 8192, Bytes: 56 << 20})
	return &reader{
		backlog: backlog{waiting: map[string]*list.List{}},
		store:   store,
		cache:   readcache.NewCache(store),
		views: readcache.NewViews[readcache.Key](store, readcache.ViewOptions[rendered]{
			Limits:    readcache.Limits{Entries: 1024, Bytes: 32 << 20},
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
	req, err := request(c, m, q)
	if err != nil {
		return err
	}
	return c.read(req, wholeFormat(m, render))
}

func request[Q, R any](c *Call, m rpc.Read[Q, R], q Q) (*rpc.Request, error) {
	o, err := c.ReadOptions()
	if err != nil {
		return nil, err
	}
	return m.Request(o, q)
}

func wholeFormat[Q, R any](m rpc.Read[Q, R], render func(R) (Reply, error)) format {
	return format{Whole: func(body []byte) (out rendered, size int, err error) {
		r, err := m.Decode(body)
		if err != nil {
			return out, 0, err
		}
		out.reply, out.err = render(r)
		return out, len(out.reply.Body), nil
	}}
}

// ReadOnce is Read for a reply that depends on more than the result. It is never shared or cached, and never blocks.
func ReadOnce[Q, R any](c *Call, m rpc.Read[Q, R], q Q, render func(R, rpc.Meta) (Reply, error)) error {
	req, err := request(c, m, q)
	if err != nil {
		return err
	}
	req.Accepts = rpc.Bytes
	resp, err := c.RPC.Call(c.Context(), req)
	if err != nil {
		return err
	}
	meta := resp.Meta
	resp.Digest = rpc.Digest{}
	out, err := c.handler.reads.store.Take(c.Context(), readcache.KeyOf(req, ""), resp, wholeFormat(m, func(r R) (Reply, error) { return render(r, meta) }))
	if err != nil {
		return err
	}
	return c.sendResult(req.Options, meta, out)
}

func (c *Call) read(req *rpc.Request, f format) error {
	if req.MinIndex > 0 {
		req.MaxWait = c.BoundWait(req.MaxWait)
	}
	key := readcache.KeyOf(req, c.shape())
	if c.Flag("cached") {
		// What is too large for a view is read as a view would have read it.
		if err := c.readCached(key, *req, f); !errors.Is(err, readcache.ErrNoRoom) {
			return err
		}
		req.Consistency, c.Writer.Header()["X-Cache"] = rpc.Stale, []string{"MISS"}
	}
	out, meta, err := c.fetch(key, req, f)
	if errors.Is(err, readcache.ErrNoRoom) {
		return c.relay(key, req, f)
	} else if err != nil {
		return err
	}
	err = c.sendResult(req.Options, meta, out)
	if err == nil && req.MinIndex > 0 {
		// Watchers are released in crowds. Each sends its reply, and lets the others send theirs
		// before net/http readies its connection for the next request.
		_ = http.NewResponseController(c.Writer).Flush()
		runtime.Gosched()
	}
	return err
}

// fetch counts a list toward its path's backlog, unless it may block or its caller has been given it before.
func (c *Call) fetch(key readcache.Key, req *rpc.Request, f format) (*result, rpc.Meta, error) {
	r := c.handler.reads
	if f.Piece != nil && req.MinIndex == 0 && !r.store.HasGiven(key) {
		leave, err := r.backlog.join(c.Request.URL.Path)
		if err != nil {
			return nil, rpc.Meta{}, err
		}
		defer leave()
	}
	return r.cache.Read(c.Context(), key, req, f)
}

// BoundWait applies the agent's default and greatest wait to what a blocking request asked for.
func (c *Call) BoundWait(asked time.Duration) time.Duration {
	return min(cmp.Or(max(asked, 0), c.handler.opts.DefaultWait), c.handler.opts.MaxWait)
}

func (c *Call) sendResult(o rpc.Options, meta rpc.Meta, r *result) error {
	out := r.Value
	if out.list != nil || len(out.reply.Body) > rpc.PartSize {
		release, err := c.handler.reads.store.Hold(r)
		if err != nil {
			return err
		}
		defer release()
	}
	switch c.SetMeta(o, meta); {
	case out.err != nil:
		return out.err
	case out.list != nil:
		return c.sendKeptList(out.list)
	}
	return c.send(out.reply, true)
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
		case "", "index", "wait", "token", "stale", "max_stale", "consistent", "cached", "pretty":
		default:
			b.WriteString(param)
			b.WriteByte('&')
		}
	}
	return b.String()
}
