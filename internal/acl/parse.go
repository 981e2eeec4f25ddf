package acl

import (
	"fmt"
	"slices"
	"strings"

	"example.com/muster/internal/suggest"
	"example.com/muster/internal/textenc"
)

// MaxRules is the most bytes that one policy's rules may have.
const MaxRules = 512 << 10

var (
	named   = []Resource{Agent, Event, Key, Node, Query, Service, Session}
	unnamed = []Resource{ACL, Keyring, Operator}
	// foreign rules govern what Muster lacks. They are accepted so that existing policies load.
	foreign = []string{"mesh", "peering", "identity", "identity_prefix", "namespace", "namespace_prefix", "partition", "partition_prefix"}
)

// Parse compiles a policy's rules, in HCL or JSON. Its errors name the line.
func Parse(rules string) (*Policy, error) {
	if len(rules) > MaxRules {
		return nil, fmt.Errorf("the rules have %d bytes and the limit is %d; split them into several policies", len(rules), MaxRules)
	}
	text, err := textenc.Decode([]byte(rules))
	if err != nil {
		return nil, err
	}
	nodes, err := parseSyntax(text)
	if err != nil {
		return nil, err
	}
	p := &Policy{}
	for _, n := range nodes {
		if err := p.addNode(n); err != nil {
			return nil, err
		}
	}
	return p.seal(), nil
}

func (p *Policy) addNode(n node) error {
	kind := strings.ToLower(n.key)
	base, prefix := strings.CutSuffix(kind, "_prefix")
	switch resource := Resource(base); {
	case slices.Contains(foreign, kind):
		return nil
	case slices.Contains(unnamed, Resource(kind)):
		if n.isText && n.text == "" {
			return nil
		}
		level, err := parseLevel(n, resource)
		p.add(resource, "", true, level)
		return err
	case slices.Contains(named, resource):
		if n.isText {
			return missingName(n)
		}
		for _, block := range n.children {
			if block.isText {
				return missingName(n)
			}
			level, err := parseBlock(block, resource)
			if err != nil {
				return err
			}
			p.add(resource, block.key, prefix, level)
		}
		return nil
	}
	// Ignoring a misspelt rule could drop a deny.
	known := slices.Clone(foreign)
	for _, r := range named {
		known = append(known, string(r), string(r)+"_prefix")
	}
	for _, r := range unnamed {
		known = append(known, string(r))
	}
	if near, ok := suggest.Nearest(kind[:min(len(kind), 60)], known); ok {
		return lineErrorf(n.line, "unknown rule %.60q; did you mean %q?", n.key, near)
	}
	return lineErrorf(n.line, "unknown rule %.60q; docs/acl.md lists the rules", n.key)
}

func missingName(n node) error {
	return lineErrorf(n.line, `%s needs a name and a block, as in: %[1]s "web" { policy = "read" }`, n.key)
}

func parseBlock(block node, resource Resource) (rank, error) {
	level := unset
	for _, field := range block.children {
		switch strings.ToLower(field.key) {
		case "policy":
			next, err := parseLevel(field, resource)
			if err != nil {
				return unset, err
			}
			level = max(level, next)
		case "intentions", "sentinel":
		default:
			return unset, lineErrorf(field.line, `unknown field %.60q in the rule for %.60q; write policy = "read"`, field.key, block.key)
		}
	}
	if level == unset {
		return unset, lineErrorf(block.line, `the rule for %.60q has no policy; add policy = "read", "write" or "deny"`, block.key)
	}
	return level, nil
}

func parseLevel(n node, resource Resource) (rank, error) {
	level := rankOf(Level(strings.ToLower(n.text)))
	switch {
	case !n.isText:
		return unset, lineErrorf(n.line, `%s takes a value and no block, as in: %[1]s = "read"`, n.key)
	case level == canList && resource != Key:
		return unset, lineErrorf(n.line, `"list" is only for keys; use "read", "write" or "deny" for %s`, resource)
	case level == unset:
		return unset, lineErrorf(n.line, `%.60q is not a policy for %s; use "read", "write" or "deny"`, n.text, resource)
	}
	return level, nil
}
