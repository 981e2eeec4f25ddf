package model

import (
	"slices"
	"time"
)

// What happens to the keys that a session holds when it ends.
const (
	SessionRelease = "release"
	SessionDelete  = "delete"
)

// The bounds of a session's durations.
const (
	DefaultSessionMinTTL = 10 * time.Second
	SessionMaxTTL        = 24 * time.Hour
	DefaultLockDelay     = 15 * time.Second
	// MaxLockDelay caps the delay that takes effect. A session may state a longer one.
	MaxLockDelay = time.Minute
)

// Session is a lease that holds locks for as long as its node, its checks and its TTL last.
type Session struct {
	ID   string
	Name string
	Node string
	// LockDelay keeps the session's locks from being taken again just after it ends.
	LockDelay time.Duration
	Behavior  string
	// TTL is a duration as the client wrote it. Empty or zero means none.
	TTL           string
	NodeChecks    []string
	ServiceChecks []SessionServiceCheck
	// Checks holds more IDs, from clients older than the two lists above.
	Checks []string `json:",omitempty"`
	RaftIndex
}

// SessionServiceCheck names a check of a service on the session's node.
type SessionServiceCheck struct {
	ID string
	// Namespace is always empty.
	Namespace string
}

// CheckIDs lists every check that the session depends on.
func (s *Session) CheckIDs() []string {
	ids := slices.Concat(s.NodeChecks, s.Checks)
	for _, c := range s.ServiceChecks {
		ids = append(ids, c.ID)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}
