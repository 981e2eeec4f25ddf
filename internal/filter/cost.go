package filter

import (
	"fmt"
	"regexp"
	"regexp/syntax"

	"example.com/muster/internal/rpc"
)

// MaxPatternSize bounds the instructions that all the regular expressions of one filter compile to.
// A repeat counts in full, so that a few bytes can ask for thousands.
const MaxPatternSize = 10_000

// MaxSteps is the most that a request may spend on its filter. Whoever meters it refuses more with ErrTooCostly.
const MaxSteps = 100_000_000

// ErrTooCostly refuses a filter that has taken MaxSteps.
var ErrTooCostly = rpc.Errorf(rpc.Invalid, "the filter is too costly for this much data: the limit is %d steps; simplify it, or narrow the request", MaxSteps)

// The cost of the parts of a filter, in steps of roughly 10 ns.
const (
	termSteps = 6
	// bytesPerStep is for a search of a text.
	bytesPerStep = 32
	// A pattern takes a step for each of its instructions and each byte of the text, but few of a literal's are live at once.
	literalShare = 16
	// ParseSteps is what Compile takes for each byte.
	ParseSteps = 125
)

// Metered returns a copy of f that reports its work to spend before doing it, in steps of roughly 10 ns.
func (f *Filter[T]) Metered(spend func(steps int)) *Filter[T] {
	if f == nil {
		return nil
	}
	return &Filter[T]{f.test, spend, f.patternSize}
}

// PatternSize is what the filter takes of MaxPatternSize.
func (f *Filter[T]) PatternSize() int { return f.patternSize }

// pattern compiles a regular expression, if the filter has room for it, and returns its steps for each byte.
func (p *parsed) pattern(text string) (*regexp.Regexp, int, error) {
	tree, err := syntax.Parse(text, syntax.Perl)
	if err != nil {
		return nil, 0, err
	}
	if p.patternSize += instructions(tree, 1); p.patternSize > MaxPatternSize {
		return nil, 0, fmt.Errorf("the filter is too costly: its patterns expand to more than %d instructions, which is the limit; use fewer or smaller repeats", MaxPatternSize)
	}
	re, err := regexp.Compile(text)
	return re, instructions(tree, literalShare), err
}

// instructions estimates what re compiles to, without compiling it, counting one for each share of a literal.
// It stops counting past the limit.
func instructions(re *syntax.Regexp, share int) int {
	size := 1
	if re.Op == syntax.OpLiteral {
		size = max(len(re.Rune)/share, 1)
	}
	for _, sub := range re.Sub {
		size += instructions(sub, share)
	}
	if re.Op == syntax.OpRepeat {
		size *= max(re.Min, re.Max, 1)
	}
	return min(size, MaxPatternSize+1)
}
