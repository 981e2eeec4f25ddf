package config

import (
	"slices"
	"testing"
)

func TestAChosenMultiplierSwitchesTheLearntWaitOff(t *testing.T) {
	unset, _ := mustLoadWith(t, testOptions())
	for value, want := range map[string]bool{"0": true, "1": false, "2": false, "5": false} {
		c, _ := mustLoadWith(t, testOptions(), "-hcl=performance { raft_multiplier = "+value+" }")
		if restart := slices.Contains(NeedsRestart(unset, c), "performance.raft_multiplier"); c.Raft.Adaptive() != want || restart == want {
			t.Errorf("at %s: adaptive is %t, and a restart is needed: %t", value, c.Raft.Adaptive(), restart)
		}
	}
	if !unset.Raft.Adaptive() {
		t.Error("the default is not adaptive")
	}
	// A program that embeds the agent sets the field itself.
	if unset.Raft.Multiplier = 5; unset.Raft.Adaptive() {
		t.Error("a Multiplier of 5 is adaptive")
	}
}
