package filter

import (
	"cmp"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/go-bexpr/grammar"
)

// step tests v, which a selector has reached.
type step func(v reflect.Value, in env) bool

// selectFrom binds a selector, and leaf to the type at its end. absent is the answer when a map lacks the key.
func selectFrom(scope []variable, s grammar.Selector, absent bool, leaf func(reflect.Type) (step, error)) (test, error) {
	root, path := 0, s.Path
	for i, v := range scope {
		if v.name != "" && len(s.Path) > 0 && v.name == s.Path[0] {
			root, path = i, s.Path[1:]
		}
	}
	first, err := follow(scope[root].typ, path, absent, leaf)
	if err != nil {
		return nil, fmt.Errorf("selector %.100q is not valid: %w", s.String(), err)
	}
	return func(in env) bool {
		in.spend(termSteps)
		return first(in.values[root], in)
	}, nil
}

func follow(t reflect.Type, path []string, absent bool, leaf func(reflect.Type) (step, error)) (step, error) {
	switch {
	case t.Kind() == reflect.Pointer:
		next, err := follow(t.Elem(), path, absent, leaf)
		return descend(reflect.Value.Elem, next, absent), err
	case len(path) == 0:
		return leaf(t)
	case t.Kind() == reflect.Struct:
		fields := selectable(t)
		i := slices.IndexFunc(fields, func(f reflect.StructField) bool { return nameOf(f) == path[0] })
		if i < 0 {
			var names []string
			for _, f := range fields {
				names = append(names, nameOf(f))
			}
			return nil, fmt.Errorf("there is no field %.40q; choose from %s", path[0], strings.Join(names, ", "))
		}
		next, err := follow(fields[i].Type, path[1:], absent, leaf)
		return descend(func(v reflect.Value) reflect.Value {
			field, _ := v.FieldByIndexErr(fields[i].Index)
			return field
		}, next, absent), err
	case t.Kind() == reflect.Map && t.Key().Kind() == reflect.String:
		key := reflect.ValueOf(path[0]).Convert(t.Key())
		next, err := follow(t.Elem(), path[1:], absent, leaf)
		return descend(func(v reflect.Value) reflect.Value { return v.MapIndex(key) }, next, absent), err
	case t.Kind() == reflect.Slice:
		if i, err := strconv.Atoi(path[0]); err == nil && i >= 0 {
			next, err := follow(t.Elem(), path[1:], absent, leaf)
			return descend(func(v reflect.Value) (item reflect.Value) {
				if i < v.Len() {
					item = v.Index(i)
				}
				return item
			}, next, absent), err
		}
		next, err := follow(t.Elem(), path, absent, leaf)
		return anyItem(next), err
	}
	return nil, fmt.Errorf("a %s has no part %.40q", t.Kind(), path[0])
}

func descend(into func(reflect.Value) reflect.Value, next step, absent bool) step {
	return func(v reflect.Value, in env) bool {
		if v = into(v); !v.IsValid() {
			return absent
		}
		return next(v, in)
	}
}

func anyItem(next step) step {
	return func(list reflect.Value, in env) bool {
		in.spend(list.Len() * termSteps / 2)
		for i := range list.Len() {
			if next(list.Index(i), in) {
				return true
			}
		}
		return false
	}
}

func nameOf(f reflect.StructField) string { return cmp.Or(f.Tag.Get("bexpr"), f.Name) }

func selectable(t reflect.Type) []reflect.StructField {
	return slices.DeleteFunc(reflect.VisibleFields(t), func(f reflect.StructField) bool {
		return f.Anonymous || !f.IsExported() || f.Tag.Get("bexpr") == "-" || t.Field(f.Index[0]).Tag.Get("bexpr") == "-"
	})
}

// comparison binds m's operator and value to a field of type t.
func (p *parsed) comparison(m *grammar.MatchExpression, t reflect.Type) (step, error) {
	var positive step
	var err error
	switch kind := t.Kind(); m.Operator {
	case grammar.MatchEqual, grammar.MatchNotEqual:
		positive, err = equals(t, m.Value.Raw)
	case grammar.MatchIn, grammar.MatchNotIn, grammar.MatchContains, grammar.MatchNotContains:
		positive, err = contains(t, m.Value.Raw)
	case grammar.MatchIsEmpty, grammar.MatchIsNotEmpty:
		if kind == reflect.String || kind == reflect.Slice || kind == reflect.Map {
			positive = func(v reflect.Value, _ env) bool { return v.Len() == 0 }
		}
	case grammar.MatchIsNil, grammar.MatchIsNotNil:
		if kind == reflect.Struct || kind == reflect.Slice || kind == reflect.Map {
			positive = func(v reflect.Value, _ env) bool { return kind != reflect.Struct && v.IsNil() }
		}
	case grammar.MatchMatches, grammar.MatchNotMatches:
		if kind == reflect.String {
			var re *regexp.Regexp
			var size int
			re, size, err = p.pattern(m.Value.Raw)
			positive = func(v reflect.Value, in env) bool {
				in.spend(termSteps + size*(v.Len()+1))
				return re.MatchString(v.String())
			}
		}
	}
	if err == nil && positive == nil {
		err = fmt.Errorf("%q does not apply to a %s", strings.ToLower(m.Operator.String()), t.Kind())
	}
	switch m.Operator {
	case grammar.MatchNotEqual, grammar.MatchNotIn, grammar.MatchNotContains, grammar.MatchIsNotEmpty, grammar.MatchIsNotNil, grammar.MatchNotMatches:
		return func(v reflect.Value, in env) bool { return !positive(v, in) }, err
	}
	return positive, err
}

// equals returns nil for a type that has no equality.
func equals(t reflect.Type, text string) (step, error) {
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.String:
		return func(v reflect.Value, _ env) bool { return v.String() == text }, nil
	case t.Kind() == reflect.Bool:
		want, err := strconv.ParseBool(text)
		return func(v reflect.Value, _ env) bool { return v.Bool() == want }, wanted("true or false", text, err)
	case zero.CanInt():
		want, err := strconv.ParseInt(text, 0, 64)
		return func(v reflect.Value, _ env) bool { return v.Int() == want }, wanted("a whole number", text, err)
	case zero.CanUint():
		want, err := strconv.ParseUint(text, 0, 64)
		return func(v reflect.Value, _ env) bool { return v.Uint() == want }, wanted("a whole number", text, err)
	}
	return nil, nil
}

func wanted(what, text string, err error) error {
	if err != nil {
		return fmt.Errorf("it holds %s, which %.40q is not", what, text)
	}
	return nil
}

// contains returns nil for a type that holds nothing comparable.
func contains(t reflect.Type, text string) (step, error) {
	switch {
	case t.Kind() == reflect.String:
		return func(v reflect.Value, in env) bool {
			in.spend(v.Len() / bytesPerStep)
			return strings.Contains(v.String(), text)
		}, nil
	case t.Kind() == reflect.Map && t.Key().Kind() == reflect.String:
		key := reflect.ValueOf(text).Convert(t.Key())
		return func(v reflect.Value, _ env) bool { return v.MapIndex(key).IsValid() }, nil
	case t.Kind() == reflect.Slice:
		item, err := equals(t.Elem(), text)
		if item != nil {
			return anyItem(item), err
		}
	}
	return nil, nil
}
