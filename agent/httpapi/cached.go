package httpapi

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"example.com/muster/agent/internal/readcache"
	"example.com/muster/internal/rpc"
)

// unfollowedMaxAge is the max-age of results that no server can announce changes to, such as an executed query's.
const unfollowedMaxAge = 10 * time.Second

// cacheControl is what a request's Cache-Control header asks for. Zero durations were not given.
type cacheControl struct {
	maxAge         time.Duration
	staleIfError   time.Duration
	mustRevalidate bool
}

func parseCacheControl(header []string) (cc cacheControl, err error) {
	for directive := range strings.SplitSeq(strings.ToLower(strings.Join(header, ",")), ",") {
		switch name, value, _ := strings.Cut(strings.TrimSpace(directive), "="); name {
		case "must-revalidate":
			cc.mustRevalidate = true
		case "max-age":
			cc.maxAge, err = parseSeconds(name, value)
			cc.mustRevalidate = cc.mustRevalidate || cc.maxAge == 0
		case "stale-if-error":
			cc.staleIfError, err = parseSeconds(name, value)
		}
		if err != nil {
			return cc, err
		}
	}
	return cc, nil
}

func parseSeconds(name, value string) (time.Duration, error) {
	seconds, err := strconv.ParseFloat(strings.Trim(value, `"`), 64)
	if err != nil || seconds < 0 || math.IsNaN(seconds) {
		return 0, BadRequest("Invalid Cache-Control header: %s needs a number of seconds, not %.40q", name, value)
	}
	return time.Duration(min(seconds, math.MaxInt32) * float64(time.Second)), nil
}

// accepts reports whether snap may be sent without asking a server.
func (cc cacheControl) accepts(snap *readcache.Snapshot[rendered], maxStale time.Duration) bool {
	if cc.maxAge == 0 && !snap.Followed() {
		cc.maxAge = unfollowedMaxAge
	}
	return !cc.mustRevalidate && (cc.maxAge == 0 || snap.Age() <= cc.maxAge) && (maxStale == 0 || snap.Staleness() <= maxStale)
}

// forgives reports whether snap may be sent although the server could not be asked.
func (cc cacheControl) forgives(snap *readcache.Snapshot[rendered], maxStale time.Duration) bool {
	if cc.staleIfError > 0 {
		return snap.Age() <= cc.staleIfError
	}
	return !cc.mustRevalidate && cc.maxAge == 0 && maxStale == 0
}

// readCached answers ?cached from a followed view.
func (c *Call) readCached(key readcache.Key, req rpc.Request, f format) error {
	o := req.Options
	if o.Consistency == rpc.Consistent {
		return BadRequest("Cannot specify ?cached with ?consistent, conflicting semantics.")
	}
	cc, err := parseCacheControl(c.Request.Header.Values("Cache-Control"))
	if err != nil {
		return err
	}
	// Any server may feed a view, so that it outlasts an election.
	o.Consistency = rpc.Stale
	req.Options = rpc.Options{Datacenter: o.Datacenter, Token: o.Token, Consistency: rpc.Stale}
	// A view holds on to f, and so perhaps to the whole request.
	src := readcache.Source[rendered]{Request: &req, Format: f, Shape: c.shape(), KeySize: 2*key.Size() + c.headerSize()}
	views := c.handler.reads.views

	snap := views.Get(key)
	hit := snap != nil
	if o.MinIndex > 0 && (!hit || snap.Meta.Index <= o.MinIndex) {
		before := snap
		if snap, err = views.Wait(c.Context(), key, src, o.MinIndex, o.MaxWait); err != nil {
			return err
		}
		hit = hit && snap.Meta.Digest == before.Meta.Digest
	}
	if snap == nil || !cc.accepts(snap, o.MaxStale) {
		fresh, err := views.Fetch(c.Context(), key, src)
		if err == nil && o.MaxStale > 0 && fresh.Meta.LastContact > o.MaxStale {
			fresh, err = c.askLeader(key, req, f)
		}
		switch hit = err != nil; {
		case err == nil:
			snap = fresh
		case snap == nil || readcache.Refused(err) || errors.Is(err, readcache.ErrNoRoom) || !cc.forgives(snap, o.MaxStale):
			return err
		}
	}
	if h := c.Writer.Header(); hit {
		h["X-Cache"] = []string{"HIT"}
		h["Age"] = []string{strconv.FormatInt(int64(snap.Age()/time.Second), 10)}
	} else {
		h["X-Cache"] = []string{"MISS"}
	}
	return c.sendResult(o, snap.Meta, snap.Result())
}

// askLeader reads past the view, whose server lags by more than this request allows.
func (c *Call) askLeader(key readcache.Key, req rpc.Request, f format) (*readcache.Snapshot[rendered], error) {
	req.Consistency = rpc.Default
	out, meta, err := c.handler.reads.cache.Read(c.Context(), key, &req, f)
	if err != nil {
		return nil, err
	}
	return readcache.SnapshotOf(out, meta), nil
}

func (c *Call) headerSize() int {
	size := len(c.Request.RequestURI)
	for name, values := range c.Request.Header {
		for _, v := range values {
			size += len(name) + len(v)
		}
	}
	return size
}
