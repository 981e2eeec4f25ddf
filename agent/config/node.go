package config

import (
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
)

const (
	maxFileSize = 16 * mib
	maxNesting  = 32
)

const backslashAdvice = `a single backslash starts an escape; in a Windows path, double the backslashes ("C:\\consul\\data") or use forward slashes`

// kind is a node's type, in the words that errors use.
type kind string

const (
	kindNull   kind = "null"
	kindString kind = "a string"
	kindNumber kind = "a number"
	kindBool   kind = "a boolean"
	kindList   kind = "a list"
	kindBlock  kind = "a block"
)

// node is a value from HCL, JSON or a flag. Scalars stay text, not cty values,
// because cty would normalise the Unicode in paths and secrets.
type node struct {
	kind    kind
	at      hcl.Range
	text    string
	items   []*node
	members []member
}

// member is one key of a block. A key may repeat.
type member struct {
	key   string
	at    hcl.Range
	value *node
}

// isZero reports whether n asks for nothing: it is false or empty, or holds only such values.
func (n *node) isZero() bool {
	switch n.kind {
	case kindList:
		return !slices.ContainsFunc(n.items, func(item *node) bool { return !item.isZero() })
	case kindBlock:
		return !slices.ContainsFunc(n.members, func(m member) bool { return !m.value.isZero() })
	}
	return n.text == "" || n.text == "false"
}

// parse reads a document. Like Consul, it takes JSON where it expects HCL.
func parse(name, text string, mustBeJSON bool) (*node, *hcl.Diagnostic) {
	trimmed := strings.TrimSpace(text)
	switch {
	case len(text) > maxFileSize:
		return nil, problemAt(place(name, 0), "the text is over the limit of %d bytes", maxFileSize)
	case trimmed == "":
		return &node{kind: kindBlock, at: place(name, 1)}, nil
	case mustBeJSON || trimmed[0] == '{':
		return parseJSON(name, text)
	}
	return parseHCL(name, text)
}

func tooDeep(at hcl.Range) *hcl.Diagnostic {
	return problemAt(at, "blocks and lists are nested deeper than the limit of %d levels", maxNesting)
}

// characterAdvice explains the characters that word processors and other languages leave behind.
func characterAdvice(r rune) string {
	switch r {
	case '\'':
		return `strings take double quotes`
	case '“', '”', '„', '‘', '’':
		return `replace the curly quotes with straight double quotes`
	case '\u00A0', '\u202F', '\u200B', '\uFEFF':
		return "there is a non-breaking or invisible space here; retype it"
	}
	return ""
}
