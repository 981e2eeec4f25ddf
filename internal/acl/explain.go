package acl

import (
	"cmp"
	"iter"
	"slices"
	"strings"
)

// Rule is one rule as a policy would spell it.
type Rule struct {
	Resource Resource
	Name     string
	Prefix   bool
	Level    Level
}

// Resources lists all that rules govern.
func Resources() []Resource { return slices.Concat(named, unnamed) }

// Rules yields the rules behind an Authorizer that New or a Compiler made.
func Rules(of Authorizer) iter.Seq[Rule] {
	levels := [...]Level{canRead: LevelRead, canList: LevelList, canWrite: LevelWrite, denied: LevelDeny}
	return func(yield func(Rule) bool) {
		a, ok := of.(*authorizer)
		if !ok {
			return
		}
		for _, p := range a.policies {
			for _, resource := range Resources() {
				for _, r := range p.rules[resource] {
					if r.exact != unset && !yield(Rule{resource, r.name, false, levels[r.exact]}) ||
						r.prefix != unset && !yield(Rule{resource, r.name, true, levels[r.prefix]}) {
						return
					}
				}
			}
		}
	}
}

// Matches reports whether the rule has a say on a name.
func (r Rule) Matches(resource Resource, name string) bool {
	return r.Resource == resource && (r.Name == name || r.Prefix && strings.HasPrefix(name, r.Name))
}

// ByPrecedence orders rules that match one name, so that the one which decides is first.
func ByPrecedence(a, b Rule) int {
	specificity := func(r Rule) int {
		if r.Prefix {
			return len(r.Name)
		}
		return len(r.Name) + 1
	}
	return cmp.Or(cmp.Compare(specificity(b), specificity(a)), cmp.Compare(rankOf(b.Level), rankOf(a.Level)))
}
