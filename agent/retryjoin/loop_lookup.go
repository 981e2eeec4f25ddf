package retryjoin

import (
	"context"
	"errors"
	"time"
)

type sourceState struct {
	source  *Source
	backoff backoff
	next    time.Time
	// cancel is set while a look-up runs.
	cancel context.CancelFunc
	// doubted asks for one look-up although the agent has joined.
	doubted bool

	lookups int
	last    time.Time
	took    time.Duration
	found   Found
	err     *Error
}

func (s *sourceState) unasked() bool { return s.lookups == 0 }

// due returns when the source is next to be asked, or the zero time for never.
func (l *Loop) due(s *sourceState) time.Time {
	switch {
	case s.cancel != nil:
		return time.Time{}
	case s.unasked() || s.doubted || !l.joined():
		return s.next
	case l.standing.Server:
		return s.next.Add(joinedLookupPause)
	}
	// Thousands of joined clients looking now and then would get everyone throttled.
	return time.Time{}
}

func (l *Loop) startLookups(ctx context.Context, now time.Time) (next time.Time) {
	for _, s := range l.sources {
		if due := l.due(s); due.IsZero() || due.After(now) {
			next = earliest(next, due)
			continue
		}
		lookupCtx, cancel := context.WithCancel(ctx)
		s.cancel, s.doubted = cancel, false
		l.wg.Go(func() {
			defer cancel()
			found, err := s.source.Lookup(lookupCtx, l.opts.Port)
			if lookupCtx.Err() == nil {
				l.recordLookup(s, now, found, err)
			}
		})
	}
	return next
}

func (l *Loop) recordLookup(s *sourceState, began time.Time, found Found, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.wake.Ring()
	s.cancel, s.last, s.took = nil, time.Now(), time.Since(began)
	s.lookups++
	l.attempts = max(l.attempts, s.lookups)
	s.err, _ = errors.AsType[*Error](err)
	// While an API is down, what it said last is still the best guess.
	if s.err == nil || len(found.Addrs) > 0 || s.err.Reason == ReasonNoAddresses {
		s.found = found
	}
	if s.err != nil && s.err.Reason == ReasonThrottled {
		s.next = s.last.Add(s.backoff.throttled(l.opts.Interval, s.err.RetryAfter))
	} else {
		s.next = s.last.Add(s.backoff.next(l.opts.Interval))
	}
	if s.err != nil && !l.joined() {
		l.lastError = s.source.String() + ": " + s.err.Error()
	}
	if !s.source.Static() {
		l.opts.Logger.Debug("looked up", "source", s.source.String(), "found", len(found.Addrs), "skipped", len(found.Skipped), "took", s.took, "error", err)
	}
}
