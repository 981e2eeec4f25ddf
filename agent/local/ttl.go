package local

import (
	"time"

	"example.com/muster/agent/checks"
	"example.com/muster/internal/model"
)

// UpdateTTL sets the state of a TTL check and restarts its timer.
func (s *State) UpdateTTL(id, status, output string, permit Permit) error {
	if !model.ValidStatus(status) {
		return refuse(ErrInvalid, "Invalid check status: '%s'", status)
	}
	s.edit.Lock()
	defer s.edit.Unlock()
	c := s.checks[id]
	if c != nil {
		if err := permit(s.serviceName(c.def.ServiceID)); err != nil {
			return err
		}
	}
	if c == nil || c.def.Type() != model.CheckTTL {
		return refuse(ErrNotFound, "CheckID %q does not have associated TTL", id)
	}

	s.mu.Lock()
	// A steady heartbeat is not worth a disk sync each time. After a crash the
	// check is left with at least three quarters of its TTL from the last one.
	save := status != c.savedBeat.Status || time.Since(c.savedBeat.At) >= c.def.TTL.Std()/4
	c.beat = checks.Heartbeat{Status: status, Output: checks.Clip(output, s.checkOptions().OutputLimit(c.def)), At: time.Now()}
	s.armExpiry(c)
	if s.setState(c, checks.Result{Status: status, Output: c.beat.Output}) {
		s.refreshAliases()
	}
	s.mu.Unlock()
	if save {
		s.saveHeartbeat(c)
	}
	return nil
}

// ttlState returns what the last heartbeat amounts to now.
func (c *check) ttlState() checks.Result {
	if c.beat.Remaining(c.def.TTL.Std()) <= 0 {
		return c.beat.Expired()
	}
	return checks.Result{Status: c.beat.Status, Output: c.beat.Output}
}

// armExpiry restarts a running TTL check's timer. The caller holds mu.
func (s *State) armExpiry(c *check) {
	stopTimer(&c.expiry)
	if c.cancel == nil {
		return
	}
	at := c.beat.At
	c.expiry = time.AfterFunc(c.beat.Remaining(c.def.TTL.Std()), func() { s.expire(c, at) })
}

// expire fails the check, unless it has stopped or had a heartbeat since the given one.
func (s *State) expire(c *check, beat time.Time) {
	s.edit.Lock()
	defer s.edit.Unlock()
	s.mu.Lock()
	due := c.expiry != nil && c.beat.At.Equal(beat)
	if due && s.setState(c, c.beat.Expired()) {
		s.refreshAliases()
	}
	s.mu.Unlock()
	if due {
		// Otherwise a check that starts as passing would do so again after a crash.
		s.saveHeartbeat(c)
	}
}

// saveHeartbeat stores a TTL check's state if the disk is behind. A full disk
// must not fail a healthy service, so errors are only logged. The caller holds
// edit, which every writer of beat and savedBeat does.
func (s *State) saveHeartbeat(c *check) {
	if c.def.Type() != model.CheckTTL || c.savedBeat == c.beat {
		return
	}
	c.savedBeat = c.beat
	if err := s.store.write(fileName(heartbeatsDir, c.def.ID), c.beat); err != nil {
		s.log.Warn("cannot store the state of a TTL check", "check", c.def.ID, "error", err)
	}
}
