package consensus

import (
	"slices"
	"testing"
)

func TestTheSuccessorHasAMajorityAndTheBestLog(t *testing.T) {
	at := func(voter string, term, index uint64) Opinion {
		return Opinion{Voter: voter, Gone: true, Position: Position{term, index}}
	}
	for name, c := range map[string]struct {
		agreed []Opinion
		voters int
		want   string
	}{
		"nobody":                    {nil, 3, ""},
		"one of three":              {[]Opinion{at("a", 1, 9)}, 3, ""},
		"half":                      {[]Opinion{at("a", 1, 9), at("b", 1, 9)}, 4, ""},
		"the longer log":            {[]Opinion{at("a", 1, 8), at("b", 1, 9)}, 3, "b"},
		"a later term beats length": {[]Opinion{at("a", 1, 90), at("b", 2, 9), at("c", 1, 91)}, 5, "b"},
		"a tie":                     {[]Opinion{at("b", 1, 9), at("a", 1, 9)}, 3, "a"},
	} {
		// Every voter must come to the same choice, in whatever order the answers reach it.
		for range 2 {
			if got := successor(c.agreed, c.voters); got != c.want {
				t.Errorf("%s: the successor is %q, want %q", name, got, c.want)
			}
			slices.Reverse(c.agreed)
		}
	}
}
