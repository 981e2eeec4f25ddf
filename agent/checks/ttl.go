package checks

import (
	"time"

	"example.com/muster/internal/model"
)

// Heartbeat is the last word from the program behind a TTL check. It is stored
// on disk under these field names.
type Heartbeat struct {
	Status string
	Output string
	At     time.Time
}

// Remaining returns how much of ttl is left. A clock that was set back cannot
// make it longer than ttl.
func (h Heartbeat) Remaining(ttl time.Duration) time.Duration {
	return ttl - max(time.Since(h.At), 0)
}

// Expired returns the state of the check once its TTL has run out.
func (h Heartbeat) Expired() Result {
	if h.Output == "" {
		return Result{model.HealthCritical, "TTL expired"}
	}
	return critical("TTL expired (last output before timeout follows): %s", h.Output)
}
