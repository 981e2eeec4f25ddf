package local

import (
	"cmp"
	"context"
	"time"

	"example.com/muster/internal/notify"
)

// syncPatience bounds how long a change through the API waits for slow servers.
const syncPatience = 2 * time.Second

// progress lets a caller wait until its change has been offered to the catalog. It is guarded by State.mu.
type progress struct {
	// waiting and sending are closed when the pass that carries their changes ends. Each is nil while there are none.
	waiting, sending chan struct{}
	// outage is set while the last pass failed.
	outage bool
	// asked is when the call that the syncer waits for was made. It is zero between calls.
	asked time.Time
}

// asking notes a call to the servers, until the function returned is called.
func (s *State) asking() (answered func()) {
	note := func(at time.Time) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.progress.asked = at
	}
	note(time.Now())
	return func() { note(time.Time{}) }
}

// markChanged wakes the syncer. The caller holds mu.
func (s *State) markChanged() {
	if s.progress.waiting == nil {
		s.progress.waiting = make(chan struct{})
	}
	s.changed.Ring()
}

// unsettle has the next sync compare an entry. The caller holds mu.
func (s *State) unsettle(k key) {
	if s.unsettled != nil {
		s.unsettled[k] = true
	}
}

func (s *State) beginPass() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.progress.sending, s.progress.waiting = s.progress.waiting, nil
}

func (s *State) endPass(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.progress.sending != nil {
		close(s.progress.sending)
	}
	s.progress.sending, s.progress.outage = nil, err != nil
}

// AwaitSync waits until the changes made so far have been offered to the catalog. It gives up
// after a moment, and at once in an outage: the changes are kept and synced later all the same.
func (s *State) AwaitSync(ctx context.Context) {
	s.mu.Lock()
	done := cmp.Or(s.progress.waiting, s.progress.sending)
	idle := done == nil || s.progress.outage || s.running == nil
	patience := syncPatience
	// Servers that have kept one change waiting are not given the same time again for the next.
	if asked := s.progress.asked; !asked.IsZero() {
		patience -= time.Since(asked)
	}
	s.mu.Unlock()
	if !idle && patience > 0 {
		notify.Sleep(ctx, patience, done)
	}
}
