package filter

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/hashicorp/go-bexpr/grammar"
)

// Limits on an expression.
const (
	// MaxLength is in bytes.
	MaxLength = 8192
	// MaxNesting counts parentheses. It is what a server takes; each agent has a lower limit of its own.
	MaxNesting = 128
	// maxLoops counts nested any and all blocks, each of which multiplies the work per item.
	maxLoops = 2
	// stepsPerByte bounds the parser's work at several times what valid input needs.
	stepsPerByte = 400
)

// groupSelector stands in for a parenthesised group that is already parsed. No field has this name.
const groupSelector = "group__"

// parsed is an expression and the groups that it refers to by number.
type parsed struct {
	root   grammar.Expression
	groups []grammar.Expression
	// patternSize adds up the regular expressions that have been bound.
	patternSize int
}

// parse hands each parenthesised group to the grammar on its own. Given the whole text,
// the grammar backtracks and takes four times as long for each level.
func parse(text string) (*parsed, error) {
	if err := checkSize(text); err != nil {
		return nil, err
	}
	p := &parsed{}
	open := [][]byte{nil}
	for c, quoted := range scan(text) {
		top := len(open) - 1
		switch {
		case !quoted && c == '(':
			open = append(open, nil)
		case !quoted && c == ')':
			group, err := parseFlat(open[top])
			if err != nil {
				return nil, err
			}
			open = open[:top]
			open[top-1] = fmt.Appendf(open[top-1], " %s.%d is nil ", groupSelector, len(p.groups))
			p.groups = append(p.groups, group)
		default:
			open[top] = append(open[top], c)
		}
	}
	var err error
	p.root, err = parseFlat(open[0])
	return p, err
}

// take returns the group that m stands for, or nil. Each is given out once, so a text
// that imitates the stand-in cannot make a group refer to itself.
func (p *parsed) take(m *grammar.MatchExpression) (group grammar.Expression) {
	if path := m.Selector.Path; len(path) == 2 && path[0] == groupSelector {
		if i, err := strconv.Atoi(path[1]); err == nil && i >= 0 && i < len(p.groups) {
			group, p.groups[i] = p.groups[i], nil
		}
	}
	return group
}

func parseFlat(text []byte) (grammar.Expression, error) {
	ast, err := grammar.Parse("", text, grammar.MaxExpressions(uint64(stepsPerByte*(len(text)+16))))
	if err != nil {
		reason, _, _ := strings.Cut(err.Error(), "\n")
		return nil, fmt.Errorf("in %.100q: %.300s", text, reason)
	}
	return ast.(grammar.Expression), nil
}

func checkSize(text string) error {
	if len(text) > MaxLength {
		return fmt.Errorf("the filter is %d bytes long and the limit is %d; shorten it", len(text), MaxLength)
	}
	groups, loops := 0, 0
	for c, quoted := range scan(text) {
		switch {
		case quoted:
		case c == '(':
			groups++
		case c == ')':
			groups--
		case c == '{':
			loops++
		case c == '}':
			loops--
		}
		if groups < 0 || loops < 0 {
			return errors.New("a bracket is closed that was not opened")
		}
		if groups > MaxNesting || loops > maxLoops {
			return fmt.Errorf("the filter is nested too deeply: the limits are %d parentheses and %d any or all blocks", MaxNesting, maxLoops)
		}
	}
	if groups > 0 {
		return errors.New("a parenthesis is not closed")
	}
	return nil
}

// Nesting returns how deep the parentheses of an expression go.
func Nesting(text string) (deepest int) {
	depth := 0
	for c, quoted := range scan(text) {
		if c == '(' && !quoted {
			depth++
		} else if c == ')' && !quoted {
			depth--
		}
		deepest = max(deepest, depth)
	}
	return deepest
}

// scan yields each byte, and whether it is inside a string. The grammar has no way to escape a quote.
func scan(text string) func(yield func(c byte, quoted bool) bool) {
	return func(yield func(byte, bool) bool) {
		var quote byte
		for i := range len(text) {
			switch c := text[i]; {
			case c == quote:
				quote = 0
			case quote == 0 && (c == '"' || c == '`'):
				quote = c
			}
			if !yield(text[i], quote != 0) {
				return
			}
		}
	}
}
