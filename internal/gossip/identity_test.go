package gossip

import "testing"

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
