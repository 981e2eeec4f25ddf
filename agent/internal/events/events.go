// Package events keeps the user events that reach this agent, and serves /v1/event.
package events

import (
	"context"
	"regexp"
	"slices"
	"sync"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/notify"
)

const (
	ringSize = 256
	// queueSize is above the 512 clock ticks of events that gossip can replay to a joining agent.
	queueSize = 1024
)

// Options say which events are meant for this agent.
type Options struct {
	Node string
	// Services returns the services registered with this agent. Nil means that there are none.
	Services func() []*model.NodeService
	Logger   hclog.Logger
}

type delivery struct {
	name    string
	message []byte
	ltime   uint64
}

type entry struct {
	id    eventID
	event *model.UserEvent
}

// Log holds the latest events. Nothing arrives in it unless Run is running.
type Log struct {
	opts  Options
	queue chan delivery

	mu sync.Mutex
	// ring has the oldest first. It is replaced, never changed, so readers need no copy.
	ring    []entry
	changed notify.Signal
}

// New returns an empty Log.
func New(opts Options) *Log {
	if opts.Logger == nil {
		opts.Logger = hclog.NewNullLogger()
	}
	if opts.Services == nil {
		opts.Services = func() []*model.NodeService { return nil }
	}
	return &Log{opts: opts, queue: make(chan delivery, queueSize)}
}

// Deliver takes a user event from gossip. It never blocks, and does not change payload.
func (l *Log) Deliver(name string, payload []byte, ltime uint64) {
	select {
	case l.queue <- delivery{name, payload, ltime}:
	default:
		l.opts.Logger.Warn("dropped a user event, because they arrive faster than they can be filtered", "name", name)
	}
}

// Run filters and stores what is delivered, until ctx ends.
func (l *Log) Run(ctx context.Context) error {
	for {
		select {
		case d := <-l.queue:
			l.ingest(d)
		case <-ctx.Done():
			return nil
		}
	}
}

func (l *Log) ingest(d delivery) {
	id, e, err := decode(d.name, d.message)
	if err != nil || len(d.name)+len(d.message) > calls.MaxEventSize {
		l.opts.Logger.Debug("ignored a user event that this agent cannot read", "name", d.name)
		return
	}
	// A call that was retried has been gossiped twice.
	ring, _ := l.snapshot()
	if slices.ContainsFunc(ring, func(old entry) bool { return old.id == id }) || !l.wanted(e) {
		return
	}
	e.LTime = d.ltime
	ring = slices.Concat(ring[max(len(ring)+1-ringSize, 0):], []entry{{id, e}})
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ring = ring
	l.changed.Fire()
}

func (l *Log) snapshot() (ring []entry, changed <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.ring, l.changed.C()
}

func (l *Log) wanted(e *model.UserEvent) bool {
	if !matcher(e.NodeFilter)(l.opts.Node) {
		return false
	}
	if e.ServiceFilter == "" {
		return true
	}
	service, tag := matcher(e.ServiceFilter), matcher(e.TagFilter)
	return slices.ContainsFunc(l.opts.Services(), func(s *model.NodeService) bool {
		// Consul documents the filter as matching the name, and matches the ID.
		return (service(s.Service) || service(s.ID)) && (e.TagFilter == "" || slices.ContainsFunc(s.Tags, tag))
	})
}

// matcher matches nothing if the expression is invalid.
func matcher(expr string) func(string) bool {
	re, err := regexp.Compile(expr)
	return func(s string) bool { return err == nil && re.MatchString(s) }
}
