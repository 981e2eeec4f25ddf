package filter

import (
	"reflect"
	"regexp"
	"strings"

	"github.com/hashicorp/go-bexpr/grammar"

	"example.com/muster/internal/rpc"
)

// CompileWith is Compile for an expression whose quoted values hold ${name}. They are filled in after
// parsing, and quoted within a pattern, so that no value can change what the expression means.
func CompileWith[T any](expr string, vars map[string]string) (*Filter[T], error) {
	p, err := parse(expr)
	var t test
	if err == nil {
		var plain, quoted []string
		for name, value := range vars {
			plain, quoted = append(plain, "${"+name+"}", value), append(quoted, "${"+name+"}", regexp.QuoteMeta(value))
		}
		for _, e := range append([]grammar.Expression{p.root}, p.groups...) {
			fill(e, strings.NewReplacer(plain...), strings.NewReplacer(quoted...))
		}
		t, err = p.bind(p.root, []variable{{typ: reflect.TypeFor[T]()}})
	}
	if err != nil {
		return nil, rpc.Errorf(rpc.Invalid, "%v", err)
	}
	return &Filter[T]{t, func(int) {}, p.patternSize}, nil
}

func fill(e grammar.Expression, plain, quoted *strings.Replacer) {
	switch e := e.(type) {
	case *grammar.UnaryExpression:
		fill(e.Operand, plain, quoted)
	case *grammar.BinaryExpression:
		fill(e.Left, plain, quoted)
		fill(e.Right, plain, quoted)
	case *grammar.CollectionExpression:
		fill(e.Inner, plain, quoted)
	case *grammar.MatchExpression:
		if e.Operator == grammar.MatchMatches || e.Operator == grammar.MatchNotMatches {
			plain = quoted
		}
		if e.Value != nil {
			e.Value.Raw = plain.Replace(e.Value.Raw)
		}
	}
}
