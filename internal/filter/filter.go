// Package filter evaluates the expressions of ?filter=.
//
// go-bexpr parses them. They are then bound to a Go type here, because that library's evaluator finds a wrong
// selector only when data reaches it, and no longer looks into lists as Consul's Checks.Status == "x" does.
package filter

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/hashicorp/go-bexpr/grammar"

	"example.com/muster/internal/rpc"
)

// Filter selects values of type T. It is safe for concurrent use, and a nil Filter selects everything.
type Filter[T any] struct {
	test        test
	spend       func(steps int)
	patternSize int
}

// Compile checks expr against the fields of T, leaving out those tagged `bexpr:"-"`.
// An empty expr gives nil. Errors have the code rpc.Invalid.
func Compile[T any](expr string) (*Filter[T], error) {
	if strings.TrimSpace(expr) == "" {
		return nil, nil
	}
	p, err := parse(expr)
	var t test
	if err == nil {
		t, err = p.bind(p.root, []variable{{typ: reflect.TypeFor[T]()}})
	}
	if err != nil {
		return nil, rpc.Errorf(rpc.Invalid, "Failed to create boolean expression evaluator: %v", err)
	}
	return &Filter[T]{t, func(int) {}, p.patternSize}, nil
}

// Match reports whether v is selected.
func (f *Filter[T]) Match(v T) bool {
	return f == nil || f.test(env{[]reflect.Value{reflect.ValueOf(v)}, f.spend})
}

// Keep removes from items, in place, those that are not selected.
func (f *Filter[T]) Keep(items []T) []T {
	if f == nil {
		return items
	}
	return slices.DeleteFunc(items, func(v T) bool { return !f.Match(v) })
}

// variable is the item itself, which has no name, or something that an any or all block binds.
type variable struct {
	name string
	typ  reflect.Type
}

// env is what a test runs in.
type env struct {
	// values has one for each variable in scope.
	values []reflect.Value
	spend  func(steps int)
}

type test func(in env) bool

func (p *parsed) bind(e grammar.Expression, scope []variable) (test, error) {
	switch e := e.(type) {
	case *grammar.UnaryExpression:
		operand, err := p.bind(e.Operand, scope)
		return func(v env) bool { return !operand(v) }, err
	case *grammar.BinaryExpression:
		left, err := p.bind(e.Left, scope)
		if err != nil {
			return nil, err
		}
		right, err := p.bind(e.Right, scope)
		if e.Operator == grammar.BinaryOpAnd {
			return func(v env) bool { return left(v) && right(v) }, err
		}
		return func(v env) bool { return left(v) || right(v) }, err
	case *grammar.MatchExpression:
		if group := p.take(e); group != nil {
			return p.bind(group, scope)
		}
		return selectFrom(scope, e.Selector, e.Operator.NotPresentDisposition(), func(t reflect.Type) (step, error) {
			return p.comparison(e, t)
		})
	case *grammar.CollectionExpression:
		return selectFrom(scope, e.Selector, e.Op == grammar.CollectionOpAll, func(t reflect.Type) (step, error) {
			return p.loop(e, t, scope)
		})
	}
	return nil, fmt.Errorf("%T is not supported", e)
}

// loop binds an any or all block over a list or map of type t.
func (p *parsed) loop(e *grammar.CollectionExpression, t reflect.Type, scope []variable) (step, error) {
	key, value := variable{name: e.NameBinding.Index}, variable{name: e.NameBinding.Value}
	switch t.Kind() {
	case reflect.Slice:
		key.typ, value.typ = reflect.TypeFor[int](), t.Elem()
		value.name += e.NameBinding.Default
	case reflect.Map:
		key.typ, value.typ = t.Key(), t.Elem()
		key.name += e.NameBinding.Default
	default:
		return nil, fmt.Errorf("%s needs a list or a map", strings.ToLower(string(e.Op)))
	}
	inner, err := p.bind(e.Inner, append(slices.Clip(scope), key, value))
	all := e.Op == grammar.CollectionOpAll
	return func(list reflect.Value, in env) bool {
		for k, v := range list.Seq2() {
			if inner(env{append(slices.Clip(in.values), k, v), in.spend}) != all {
				return !all
			}
		}
		return all
	}, err
}
