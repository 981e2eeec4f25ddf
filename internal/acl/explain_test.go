package acl_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"example.com/muster/internal/acl"
)

func TestTheFirstMatchingRuleIsTheOneThatDecides(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	names, levels := []string{"", "a", "a/", "a/b", "a/bc", "ab", "b"}, []acl.Level{acl.LevelRead, acl.LevelList, acl.LevelWrite, acl.LevelDeny}
	for range 500 {
		var texts []string
		var policies []*acl.Policy
		for range rng.IntN(4) {
			text := ""
			for range rng.IntN(5) {
				text += fmt.Sprintf("key%s %q { policy = %q }\n", []string{"", "_prefix"}[rng.IntN(2)], names[rng.IntN(len(names))], levels[rng.IntN(len(levels))])
			}
			p, err := acl.Parse(text + `node_prefix "" { policy = "write" }`)
			if err != nil {
				t.Fatal(err)
			}
			texts, policies = append(texts, text), append(policies, p)
		}
		byDefault := rng.IntN(2) == 0
		a := acl.New(acl.Identity{}, byDefault, policies...)
		for _, name := range names {
			matching := slices.DeleteFunc(slices.SortedFunc(acl.Rules(a), acl.ByPrecedence), func(r acl.Rule) bool { return !r.Matches(acl.Key, name) })
			for i, level := range levels[:3] {
				want := byDefault
				if len(matching) > 0 {
					want = slices.Contains(levels[i:3], matching[0].Level)
				}
				if got := a.Allows(acl.Need{Resource: acl.Key, Name: name, Level: level}); got != want {
					t.Fatalf("%s on %q is %v under %q, but is explained by %+v", level, name, got, texts, matching)
				}
			}
		}
	}
}
