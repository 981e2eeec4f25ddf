package capability

import (
	"reflect"
	"strconv"
)

// OfField returns the level in a struct field's since tag, or V1 if it has none.
func OfField(f reflect.StructField) Level {
	n, _ := strconv.ParseUint(f.Tag.Get("since"), 10, 16)
	return Announced(Level(n))
}

// Gauge tells which level a message needs, from the fields that are set in it.
type Gauge[T any] struct {
	since Level
	// tagged holds the types within T that lead to a since tag. For most messages it is empty.
	tagged map[reflect.Type]bool
}

// NewGauge returns the gauge for a message that has existed since the given level.
func NewGauge[T any](since Level) Gauge[T] {
	if since < V1 || since > Current {
		panic("capability: " + reflect.TypeFor[T]().String() + " is declared with no valid level")
	}
	g := Gauge[T]{since: since, tagged: map[reflect.Type]bool{}}
	g.survey(reflect.TypeFor[T](), map[reflect.Type]bool{})
	return g
}

func (g Gauge[T]) survey(t reflect.Type, entered map[reflect.Type]bool) bool {
	if entered[t] {
		// A type that holds itself is walked whether or not it turns out to have a tag.
		return true
	}
	entered[t] = true
	defer delete(entered, t)
	found := false
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		found = g.survey(t.Elem(), entered)
	case reflect.Struct:
		for f := range t.Fields() {
			if f.IsExported() || f.Anonymous {
				found = g.survey(f.Type, entered) || OfField(f) > V1 || found
			}
		}
	}
	if found {
		g.tagged[t] = true
	}
	return found
}

// Since is the level that brought the message.
func (g Gauge[T]) Since() Level { return g.since }

// Needs returns the lowest level that reads all of v.
func (g Gauge[T]) Needs(v *T) Level {
	if len(g.tagged) == 0 {
		return g.since
	}
	return max(g.since, g.needs(reflect.ValueOf(v).Elem()))
}

func (g Gauge[T]) needs(v reflect.Value) (level Level) {
	if !v.IsValid() || !g.tagged[v.Type()] {
		return 0
	}
	switch v.Kind() {
	case reflect.Pointer:
		return g.needs(v.Elem())
	case reflect.Struct:
		for f, value := range v.Fields() {
			if !value.IsZero() {
				level = max(level, OfField(f), g.needs(value))
			}
		}
	default:
		for _, element := range v.Seq2() {
			level = max(level, g.needs(element))
		}
	}
	return level
}
