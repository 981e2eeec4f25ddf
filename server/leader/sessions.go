package leader

import (
	"container/heap"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/notify"
	"example.com/muster/server/internal/db"
	"example.com/muster/server/state"
)

const (
	// ttlGrace multiplies every TTL, as in Consul. Clients such as Patroni halve theirs to allow for it.
	ttlGrace = 2
	// expiryBatch is how many sessions one raft entry ends.
	expiryBatch = 512
	expiryRetry = time.Second
)

// SessionTimers ends the sessions whose TTL has run out. Deadlines are not replicated: a new leader
// gives every session its whole TTL again, so that none ends early.
type SessionTimers struct {
	store  *state.Store
	log    state.Log
	logger hclog.Logger

	mu sync.Mutex
	// timers is nil while this server does not lead.
	timers map[string]*sessionTimer
	queue  timerQueue
	// newest is the raft index of the newest lease that has a timer.
	newest uint64
}

type sessionTimer struct {
	id  string
	ttl time.Duration
	// deadline moves with each renewal. due, the place in the queue, catches up when it is reached.
	deadline, due time.Time
	// expired is set once the end has been decided, after which a renewal must fail.
	expired bool
}

// NewSessionTimers returns timers that do nothing until Run.
func NewSessionTimers(store *state.Store, log state.Log, logger hclog.Logger) *SessionTimers {
	return &SessionTimers{store: store, log: log, logger: logger}
}

// Renew restarts a session's TTL. It reports false if the session is already being ended.
func (s *SessionTimers) Renew(id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.timers[id]
	if t == nil {
		// The session has no TTL, or its timer has yet to start, or it has just ended.
		return state.SessionByID(s.store.View(), id) != nil
	}
	if !t.expired {
		t.deadline = time.Now().Add(t.ttl)
	}
	return !t.expired
}

// Run keeps the timers until ctx ends. It may be called again at the next term.
func (s *SessionTimers) Run(ctx context.Context) error {
	for ctx.Err() == nil {
		s.runUntilRestore(ctx)
	}
	return nil
}

func (s *SessionTimers) runUntilRestore(ctx context.Context) {
	restored := s.store.WatchRestore()
	defer restored.Stop()
	s.reset(map[string]*sessionTimer{})
	defer s.reset(nil)
	for ctx.Err() == nil && !restored.Fired() {
		view := s.store.View()
		s.track(view)
		expired, wait := s.takeExpired(view.Untracked())
		if len(expired) > 0 {
			s.end(ctx, expired, restored)
			continue
		}
		changed := view.Watch()
		select {
		case <-changed.C():
		case <-wait:
		case <-ctx.Done():
		}
		changed.Stop()
	}
}

func (s *SessionTimers) reset(timers map[string]*sessionTimer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timers, s.queue, s.newest = timers, nil, 0
}

// track starts timers for new sessions, and drops those of ended sessions once they are the majority.
func (s *SessionTimers) track(view *db.View) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for lease := range state.LeasesAfter(view, s.newest) {
		ttl := ttlGrace * lease.TTL
		t := &sessionTimer{id: lease.Session, ttl: ttl, deadline: now.Add(ttl), due: now.Add(ttl)}
		s.timers[t.id], s.newest = t, lease.Index
		heap.Push(&s.queue, t)
	}
	if len(s.timers) > 2*state.LeaseCount(view) {
		untracked := view.Untracked()
		maps.DeleteFunc(s.timers, func(id string, _ *sessionTimer) bool { return state.SessionByID(untracked, id) == nil })
		s.queue = slices.DeleteFunc(s.queue, func(t *sessionTimer) bool { return s.timers[t.id] == nil })
		heap.Init(&s.queue)
	}
}

// takeExpired returns a batch of sessions to end or else, if any timer runs, when to look again.
func (s *SessionTimers) takeExpired(view *db.View) (ids []string, wait <-chan time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for len(s.queue) > 0 && len(ids) < expiryBatch {
		switch t := s.queue[0]; {
		case t.due.After(now):
			return ids, time.After(t.due.Sub(now))
		case t.deadline.After(now):
			t.due = t.deadline
			heap.Fix(&s.queue, 0)
		default:
			// The timer stays in the map, to refuse renewals until the end is applied.
			heap.Pop(&s.queue)
			if t.expired = true; state.SessionByID(view, t.id) != nil {
				ids = append(ids, t.id)
			}
		}
	}
	return ids, nil
}

func (s *SessionTimers) end(ctx context.Context, ids []string, restored *db.Watch) {
	for !restored.Fired() {
		_, err := state.SessionsEnd.Run(ctx, s.log, ids)
		if err == nil {
			s.logger.Debug("ended sessions whose TTL ran out", "count", len(ids))
		}
		if err == nil || ctx.Err() != nil {
			return
		}
		s.logger.Warn("could not end sessions whose TTL ran out; trying again", "count", len(ids), "error", err)
		if !notify.Sleep(ctx, expiryRetry, nil) {
			return
		}
	}
}

// timerQueue is a heap with the earliest due time first.
type timerQueue []*sessionTimer

func (q timerQueue) Len() int           { return len(q) }
func (q timerQueue) Less(i, j int) bool { return q[i].due.Before(q[j].due) }
func (q timerQueue) Swap(i, j int)      { q[i], q[j] = q[j], q[i] }
func (q *timerQueue) Push(t any)        { *q = append(*q, t.(*sessionTimer)) }

func (q *timerQueue) Pop() any {
	last := len(*q) - 1
	t := (*q)[last]
	(*q)[last], *q = nil, (*q)[:last]
	return t
}
