package acl

import (
	"encoding/json"
	"slices"
	"strings"

	"example.com/muster/internal/textenc"
)

// Adopt returns rules that mean here what the given ones meant in Consul, or says which line might not.
// Legacy rules are those of Consul before 1.4, in which every name is a prefix.
func Adopt(rules string, legacy bool) (string, error) {
	p, err := Parse(rules)
	if err != nil {
		return "", err
	}
	// Parse has done both without an error.
	text, _ := textenc.Decode([]byte(rules))
	nodes, _ := parseSyntax(text)
	levels := map[string]string{}
	for _, n := range nodes {
		switch kind := strings.ToLower(n.key); {
		case strings.HasPrefix(kind, "namespace") || strings.HasPrefix(kind, "partition"):
			return "", lineErrorf(n.line, "Muster would ignore the rules inside %s, and one may be a deny; move them out of it", kind)
		case legacy && (kind == string(ACL) || strings.HasSuffix(kind, "_prefix")):
			return "", lineErrorf(n.line, "%s has no meaning in a legacy token; remove it", kind)
		case slices.Contains(unnamed, Resource(kind)):
			if before, twice := levels[kind]; twice && before != n.text {
				return "", lineErrorf(n.line, "%s is given two levels; keep one", kind)
			}
			levels[kind] = n.text
		case !slices.Contains(foreign, kind):
			if err := adoptBlocks(n.children); err != nil {
				return "", err
			}
		}
	}
	if legacy {
		return p.asPrefixes()
	}
	return rules, nil
}

func adoptBlocks(blocks []node) error {
	for _, block := range blocks {
		level := ""
		for _, field := range block.children {
			switch strings.ToLower(field.key) {
			case "sentinel":
				if slices.ContainsFunc(field.children, func(n node) bool { return n.text != "" }) {
					return lineErrorf(field.line, "Muster does not run Sentinel code, so the rule for %.60q would allow more; remove it", block.key)
				}
			case "policy":
				if level != "" && level != field.text {
					return lineErrorf(field.line, "the rule for %.60q has two policies; keep one", block.key)
				}
				level = field.text
			}
		}
	}
	return nil
}

// asPrefixes writes p in JSON, with each exact rule as a rule for that prefix.
func (p *Policy) asPrefixes() (string, error) {
	type block struct {
		Policy Level `json:"policy"`
	}
	levels := [...]Level{canRead: LevelRead, canList: LevelList, canWrite: LevelWrite, denied: LevelDeny}
	out := map[string]json.RawMessage{}
	for resource, set := range p.rules {
		// Strings and maps of them always encode.
		if slices.Contains(unnamed, resource) {
			out[string(resource)], _ = json.Marshal(levels[set[0].prefix])
			continue
		}
		blocks := map[string]block{}
		for _, r := range set {
			blocks[r.name] = block{levels[r.exact]}
		}
		out[string(resource)+"_prefix"], _ = json.Marshal(blocks)
	}
	text, _ := json.MarshalIndent(out, "", "  ")
	_, err := Parse(string(text))
	return string(text), err
}
