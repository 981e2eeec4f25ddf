package telemetry

import "strings"

// Filter chooses metrics by the start of their dotted names, the prefix included. The longest match decides,
// and Block wins a tie. The zero value allows all.
type Filter struct {
	Allow, Block []string
	// BlockOthers refuses a name that matches neither list.
	BlockOthers bool
}

// SetFilter replaces the filter, which applies to scrapes and sinks alike. A refused metric is still counted.
func (r *Registry) SetFilter(f Filter) { r.filter.Store(&f) }

func (f *Filter) allows(name string) bool {
	allow, block := longestMatch(name, f.Allow), longestMatch(name, f.Block)
	if allow < 0 && block < 0 {
		return !f.BlockOthers
	}
	return allow > block
}

func longestMatch(name string, prefixes []string) int {
	longest := -1
	for _, p := range prefixes {
		if strings.HasPrefix(name, p) {
			longest = max(longest, len(p))
		}
	}
	return longest
}
