package model

import (
	"slices"
	"strings"
)

// HasMeta reports whether meta holds every pair of want.
func HasMeta(meta, want map[string]string) bool {
	for key, value := range want {
		if have, ok := meta[key]; !ok || have != value {
			return false
		}
	}
	return true
}

// HasTag reports whether the instance has the tag, in any letter case.
func (s *NodeService) HasTag(tag string) bool {
	return slices.ContainsFunc(s.Tags, func(t string) bool { return strings.EqualFold(t, tag) })
}
