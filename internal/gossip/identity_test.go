package gossip

import (
	"testing"
	"time"
)

func TestAServerThatKnowsItIsACopyIsNeverTheOriginal(t *testing.T) {
	copied, restarted := card{Copied: true, Anchored: true, Uptime: time.Hour}, card{Uptime: time.Second}
	if senior(copied, restarted) || !senior(restarted, copied) {
		t.Error("uptime decided")
	}
}

func TestAPinnedAgentMeetsAPeerWithNoClusterOnlyIfThatCannotFoundOne(t *testing.T) {
	for name, tc := range map[string]struct {
		pinned, peer card
		refused      bool
	}{
		"its servers are gone":  {card{Pin: "one", Fence: "one"}, card{}, true},
		"it has found none yet": {card{Pin: "one"}, card{}, true},
		"it sees a live server": {card{Pin: "one", Fence: "one", Anchored: true}, card{}, false},
		"both have the pin":     {card{Pin: "one", Fence: "one"}, card{Pin: "one"}, false},
	} {
		if mine, theirs := judge(tc.pinned, tc.peer), judge(tc.peer, tc.pinned); (mine != nil) != tc.refused || (theirs != nil) != tc.refused {
			t.Errorf("%s: got %v and %v", name, mine, theirs)
		}
	}
}
