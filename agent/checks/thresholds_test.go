package checks

import (
	"testing"

	"example.com/muster/internal/model"
)

func TestThresholds(t *testing.T) {
	names := map[rune]string{'p': model.HealthPassing, 'w': model.HealthWarning, 'c': model.HealthCritical}
	for _, tc := range []struct {
		passing, warning, critical int
		runs, states               string
	}{
		{0, 0, 0, "pcwp", "pcwp"},
		{2, 0, 3, "pccpccc", "ppppppc"},
		{3, 0, 0, "cppcppp", "ccccccp"},
		{2, 0, 0, "cww", "ccw"},
		{0, 2, 4, "pcccc", "ppwwc"},
		{2, 1, 3, "cpcpp", "ccccp"},
	} {
		gate := newThresholds(&model.CheckDefinition{SuccessBeforePassing: tc.passing, FailuresBeforeWarning: tc.warning, FailuresBeforeCritical: tc.critical})
		states, state := "", "?"
		for _, run := range tc.runs {
			if status, ok := gate.observe(names[run]); ok {
				state = status[:1]
			}
			states += state
		}
		if states != tc.states {
			t.Errorf("%+v: got %s", tc, states)
		}
	}
}

func TestClipKeepsTextValid(t *testing.T) {
	if got, want := Clip("aé", 2), "a? ... (captured 2 of 3 bytes)"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := Clip("aé", 3); got != "aé" {
		t.Errorf("got %q", got)
	}
}
