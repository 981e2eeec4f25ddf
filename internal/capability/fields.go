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

// Gauge tells which level a message needs, from the fields that are set in it. It is not generic, since a copy
// for each message would take a tenth of a megabyte.
type Gauge struct {
	since Level
	// tagged holds the types within the message that lead to a since tag. For most messages it is empty.
	tagged map[reflect.Type]bool
}

// NewGauge returns the gauge for a message that has existed since the given level.
func NewGauge[T any](since Level) Gauge { return newGauge(reflect.TypeFor[T](), since) }

func newGauge(t reflect.Type, since Level) Gauge {
	if since < V1 || since > Current {
		panic("capability: " + t.String() + " is declared with no valid level")
	}
	g := Gauge{since: since, tagged: map[reflect.Type]bool{}}
	g.survey(t, map[reflect.Type]bool{})
	return g
}

func (g Gauge) survey(t reflect.Type, entered map[reflect.Type]bool) bool {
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
func (g Gauge) Since() Level { return g.since }

// Needs returns the lowest level that reads all of the message that v points to.
func (g Gauge) Needs(v any) Level {
	if len(g.tagged) == 0 {
		return g.since
	}
	return max(g.since, g.needs(reflect.ValueOf(v).Elem()))
}

func (g Gauge) needs(v reflect.Value) (level Level) {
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
