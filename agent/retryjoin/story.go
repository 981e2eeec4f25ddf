package retryjoin

import (
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/safetext"
)

const (
	maxEvents = 100
	// Reminders of an unchanged problem start a minute apart and slow down to lastReminder.
	firstReminder = time.Minute
	lastReminder  = 15 * time.Minute
)

// Event is a change of state or reason.
type Event struct {
	Time  time.Time
	State State
	Finding
	Attempts     int
	ServersAlive int
}

// story keeps the changes, and logs each once.
type story struct {
	log      hclog.Logger
	events   []Event
	reminder time.Duration
	remindAt time.Time
}

// tell reports whether anything has changed. Until the first round has settled, the reason of the
// moment is only whichever dial came back first, and is left out.
func (t *story) tell(now time.Time, s Status, d Finding, settled bool) bool {
	var last Event
	if len(t.events) > 0 {
		last = t.events[len(t.events)-1]
	}
	if !settled && s.State != StateJoined && (len(t.events) == 0 || now.Sub(last.Time) < time.Second) {
		d = last.Finding
	}
	progress := s.State != StateJoined && s.ServersAlive != last.ServersAlive
	changed := s.State != last.State || d.Reason != last.Reason || progress
	switch {
	case changed:
		t.events = append(t.events[max(0, len(t.events)+1-maxEvents):], Event{now, s.State, d, s.Attempts, s.ServersAlive})
		t.reminder = firstReminder
	case d.Reason == "" || now.Before(t.remindAt):
		return false
	default:
		t.reminder = min(2*t.reminder, lastReminder)
	}
	t.remindAt = now.Add(t.reminder)
	// Scripts wait for this line, so a reason that outlasts the search must not take its place.
	if s.State == StateJoined && last.State != StateJoined {
		t.log.Info("joined", "servers_alive", s.ServersAlive, "cluster_id", s.ClusterID)
	}
	switch {
	case d.Reason != "":
		t.log.Warn(safetext.OneLine(d.Detail), "state", s.State, "reason", d.Reason, "attempts", s.Attempts, "hint", safetext.OneLine(d.Hint))
	case s.State == StateJoined && last.State == StateJoined:
		t.log.Info("the problem has cleared", "was", last.Reason)
	case s.State != StateJoined && s.State != StateDisabled:
		t.log.Info(string(s.State), "servers_alive", s.ServersAlive, "servers_expected", s.ServersExpected)
	}
	return changed
}

// Timeline returns the latest changes of state and reason, oldest first.
func (l *Loop) Timeline() []Event {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.story.events)
}
