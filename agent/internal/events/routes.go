package events

import (
	"crypto/rand"
	"net/http"
	"strconv"
	"time"

	"example.com/muster/agent/httpapi"
	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/filter"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// recheck is how often a blocked list resolves its token again, so that a revocation shows within a second.
const recheck = 500 * time.Millisecond

// Routes returns the routes under /v1/event.
func Routes(l *Log) []httpapi.Route {
	return []httpapi.Route{
		{Method: http.MethodPut, Path: "/v1/event/fire/*", Access: httpapi.ByServer(), Handle: fire},
		{Method: http.MethodGet, Path: "/v1/event/list", Access: httpapi.ByHandler(), Handle: l.list},
	}
}

func fire(c *httpapi.Call) error {
	if c.Rest == "" {
		return httpapi.BadRequest("Missing name")
	}
	var id eventID
	_, _ = rand.Read(id[:])
	e := &model.UserEvent{
		ID: id.String(), Name: c.Rest, Version: 1,
		NodeFilter: c.Query.Get("node"), ServiceFilter: c.Query.Get("service"), TagFilter: c.Query.Get("tag"),
	}
	size := int64(len(e.Name)+len(encode(id, e))) + max(c.Request.ContentLength, 0)
	if size > calls.MaxEventSize {
		return tooLarge(size)
	}
	payload, err := c.Body(calls.MaxEventSize)
	if err != nil {
		return err
	}
	if len(payload) > 0 {
		e.Payload = payload
	}
	q := calls.FireRequest{Name: e.Name, Message: encode(id, e)}
	if size := len(q.Name) + len(q.Message); size > calls.MaxEventSize {
		return tooLarge(int64(size))
	}
	if err := e.Validate(); err != nil {
		return httpapi.BadRequest("%v", err)
	}
	o := c.Options()
	o.Consistency = rpc.Stale
	if _, _, err := calls.EventFire.Call(c.Context(), c.RPC, o, q); err != nil {
		return err
	}
	return httpapi.SendJSON(c, e)
}

func tooLarge(size int64) error {
	overhead := int64(len(encode(eventID{}, &model.UserEvent{})))
	return httpapi.Errorf(http.StatusRequestEntityTooLarge,
		"user event exceeds the size limit: its name, filters and payload take %d bytes, and gossip carries %d; put the data in KV and send its key",
		size-overhead, calls.MaxEventSize-overhead)
}

// listing is what one caller sees of the ring.
type listing struct {
	events   []*model.UserEvent
	index    uint64
	filtered bool
}

func listingOf(ring []entry, name string, match *filter.Filter[*model.UserEvent], a acl.Authorizer) listing {
	out := listing{events: []*model.UserEvent{}, index: 1}
	for _, e := range ring {
		switch {
		case name != "" && e.event.Name != name:
		case !a.Allows(acl.Read(acl.Event, e.event.Name)):
			out.filtered = true
		case match.Match(e.event):
			out.events, out.index = append(out.events, e.event), e.id.index()
		}
	}
	return out
}

// list blocks while the index equals the caller's. Events have no order across agents, so indexes do not rise.
func (l *Log) list(c *httpapi.Call) error {
	o, err := c.ReadOptions()
	if err != nil {
		return err
	}
	match, err := httpapi.Filter[*model.UserEvent](c)
	if err != nil {
		return err
	}
	timeout := time.NewTimer(c.BoundWait(o.MaxWait))
	defer timeout.Stop()
	for timedOut := false; ; {
		a, err := c.Authorizer()
		if err != nil {
			return err
		}
		ring, changed := l.snapshot()
		seen := listingOf(ring, c.Query.Get("name"), match, a)
		if timedOut || o.MinIndex == 0 || seen.index != o.MinIndex {
			c.Writer.Header().Set("X-Consul-Index", strconv.FormatUint(seen.index, 10))
			if seen.filtered && c.Token != "" {
				c.Writer.Header().Set("X-Consul-Results-Filtered-By-Acls", "true")
			}
			return httpapi.SendJSON(c, seen.events)
		}
		var again <-chan time.Time
		if a.Identity().AccessorID != "" {
			again = time.After(recheck)
		}
		select {
		case <-changed:
		case <-again:
		case <-timeout.C:
			timedOut = true
		case <-c.Context().Done():
			return c.Context().Err()
		}
	}
}
