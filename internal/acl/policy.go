package acl

import (
	"slices"
	"sort"
	"strings"
)

// rank orders the levels by precedence: of two rules for one name, the higher wins.
type rank uint8

const (
	unset rank = iota
	canRead
	canList
	canWrite
	denied
)

func rankOf(l Level) rank {
	switch l {
	case LevelRead:
		return canRead
	case LevelList:
		return canList
	case LevelWrite:
		return canWrite
	case LevelDeny:
		return denied
	}
	return unset
}

func (r rank) meets(want rank) bool { return r != denied && want != unset && r >= want }

// rule is all that one policy says about one name.
type rule struct {
	name          string
	exact, prefix rank
	// parent is the index of the longest rule whose name is a prefix of this one's, or -1.
	parent int32
}

// ruleSet is sorted by name.
type ruleSet []rule

// Policy is a compiled set of rules. It is immutable.
type Policy struct {
	rules map[Resource]ruleSet
}

func (p *Policy) add(resource Resource, name string, prefix bool, level rank) *Policy {
	if p.rules == nil {
		p.rules = map[Resource]ruleSet{}
	}
	r := rule{name: name, exact: level}
	if prefix {
		r = rule{name: name, prefix: level}
	}
	p.rules[resource] = append(p.rules[resource], r)
	return p
}

// seal sorts, merges and links the rules.
func (p *Policy) seal() *Policy {
	for resource, added := range p.rules {
		slices.SortFunc(added, func(a, b rule) int { return strings.Compare(a.name, b.name) })
		set := added[:0]
		for _, r := range added {
			last := int32(len(set) - 1)
			if last >= 0 && set[last].name == r.name {
				set[last].exact, set[last].prefix = max(set[last].exact, r.exact), max(set[last].prefix, r.prefix)
				continue
			}
			for r.parent = last; r.parent >= 0 && !strings.HasPrefix(r.name, set[r.parent].name); {
				r.parent = set[r.parent].parent
			}
			set = append(set, r)
		}
		p.rules[resource] = set
	}
	return p
}

// match returns the level of the most specific rule for name, and how specific that is, or -1.
// Every prefix of name that has a rule is an ancestor of the last rule that sorts no later than name.
func (s ruleSet) match(name string, exact bool) (level rank, specificity int) {
	i := int32(sort.Search(len(s), func(i int) bool { return s[i].name > name })) - 1
	if exact && i >= 0 && s[i].exact != unset && s[i].name == name {
		return s[i].exact, len(name) + 1
	}
	for ; i >= 0; i = s[i].parent {
		if s[i].prefix != unset && strings.HasPrefix(name, s[i].name) {
			return s[i].prefix, len(s[i].name)
		}
	}
	return unset, -1
}

// under returns the rules whose names start with prefix.
func (s ruleSet) under(prefix string) ruleSet {
	s = s[sort.Search(len(s), func(i int) bool { return s[i].name >= prefix }):]
	return s[:sort.Search(len(s), func(i int) bool { return !strings.HasPrefix(s[i].name, prefix) })]
}

// authorizer consults each policy in turn. That equals merging them, and leaves nothing to build per token.
type authorizer struct {
	identity     Identity
	policies     []*Policy
	defaultAllow bool
}

// New returns the permissions that the policies give together. Where they are silent, defaultAllow
// decides, except that it never grants access to the ACLs themselves.
func New(id Identity, defaultAllow bool, policies ...*Policy) Authorizer {
	return &authorizer{identity: id, policies: policies, defaultAllow: defaultAllow}
}

func (a *authorizer) Identity() Identity { return a.identity }

func (a *authorizer) Allows(n Need) bool {
	if !a.allows(n, n.Name, !n.Tree) {
		return false
	}
	if !n.Tree {
		return true
	}
	for _, p := range a.policies {
		for _, r := range p.rules[n.Resource].under(n.Name) {
			if (r.exact != unset && !a.allows(n, r.name, true)) || (r.prefix != unset && !a.allows(n, r.name, false)) {
				return false
			}
		}
	}
	return true
}

func (a *authorizer) allows(n Need, name string, exact bool) bool {
	level, best := unset, -1
	for _, p := range a.policies {
		if l, specificity := p.rules[n.Resource].match(name, exact); specificity > best || (specificity == best && l > level) {
			level, best = l, specificity
		}
	}
	if level == unset {
		return a.defaultAllow && n.Resource != ACL
	}
	return level.meets(rankOf(n.Level))
}
