package checks

import (
	"cmp"

	"example.com/muster/internal/model"
)

// thresholds holds back a change of state until enough runs in a row agree.
// A warning counts as a success, since the instance still gets traffic.
type thresholds struct {
	beforePassing, beforeWarning, beforeCritical int
	successes, failures                          int
	down                                         bool
}

func newThresholds(def *model.CheckDefinition) *thresholds {
	return &thresholds{
		beforePassing:  def.SuccessBeforePassing,
		beforeWarning:  cmp.Or(def.FailuresBeforeWarning, def.FailuresBeforeCritical),
		beforeCritical: def.FailuresBeforeCritical,
		// There is no state to protect yet, so the first result always counts.
		successes: def.SuccessBeforePassing,
		failures:  def.FailuresBeforeCritical,
	}
}

// observe returns the state to report after a run, if any.
func (t *thresholds) observe(status string) (string, bool) {
	if status != model.HealthCritical {
		t.successes++
		t.failures = 0
		t.down = t.down && t.successes < t.beforePassing
		return status, t.successes >= t.beforePassing
	}
	t.failures++
	t.successes = 0
	// A failure must never lift a critical check to warning.
	if t.down || t.failures >= t.beforeCritical {
		t.down = true
		return model.HealthCritical, true
	}
	return model.HealthWarning, t.failures >= t.beforeWarning
}
