package telemetry

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// PrometheusType is the content type of what Prometheus returns.
const PrometheusType = "text/plain; version=0.0.4; charset=utf-8"

var (
	helpEscaper  = strings.NewReplacer(`\`, `\\`, "\n", `\n`)
	valueEscaper = strings.NewReplacer(`\`, `\\`, "\n", `\n`, `"`, `\"`)
)

// exposition gives each kind's type and the suffix of its name.
var exposition = [...]struct{ typ, suffix string }{
	kindGauge:          {"gauge", ""},
	kindCounter:        {"counter", "_total"},
	kindHistogram:      {"histogram", "_seconds"},
	kindLibraryCounter: {"counter", ""},
	kindLibrarySample:  {"summary", ""},
}

// Prometheus reads every metric and returns it in the text exposition format.
func (r *Registry) Prometheus() []byte {
	all := r.gather(r.now())
	process := standardProcess(all)
	all = append(r.published(slices.DeleteFunc(all, ofProcess)), process...)
	for i := range all {
		all[i].name = identifier(all[i].name) + exposition[all[i].kind].suffix
	}
	slices.SortStableFunc(all, func(a, b reading) int {
		return cmp.Or(strings.Compare(a.name, b.name), cmp.Compare(a.kind, b.kind), compareLabels(a.labels, b.labels))
	})
	var b bytes.Buffer
	var last identity
	for _, s := range all {
		if s.name != last.name {
			fmt.Fprintf(&b, "# HELP %s %s\n# TYPE %s %s\n", s.name, helpEscaper.Replace(s.help), s.name, exposition[s.kind].typ)
		} else if s.kind != last.kind || compareLabels(s.labels, last.labels) == 0 {
			// One clash of names would make Prometheus refuse the whole scrape.
			continue
		}
		last = s.identity
		s.expose(&b)
	}
	return b.Bytes()
}

func (s *reading) expose(b *bytes.Buffer) {
	switch s.kind {
	case kindHistogram:
		var below uint64
		for i, bound := range bounds {
			below += s.buckets[i]
			s.line(b, "_bucket", float64(below), label{"le", number(bound / 1000)})
		}
		s.line(b, "_bucket", float64(s.count), label{"le", "+Inf"})
		s.line(b, "_sum", s.total/1000)
		s.line(b, "_count", float64(s.count))
	case kindLibrarySample:
		for i, q := range quantiles {
			s.line(b, "", s.quantiles[i], label{"quantile", number(q)})
		}
		s.line(b, "_sum", s.total)
		s.line(b, "_count", float64(s.count))
	default:
		s.line(b, "", s.total)
	}
}

func (s *reading) line(b *bytes.Buffer, suffix string, value float64, extra ...label) {
	b.WriteString(s.name + suffix)
	separator := '{'
	for _, l := range slices.Concat(s.labels, extra) {
		fmt.Fprintf(b, `%c%s="%s"`, separator, identifier(l.name), valueEscaper.Replace(strings.ToValidUTF8(l.value, "\uFFFD")))
		separator = ','
	}
	if separator == ',' {
		b.WriteByte('}')
	}
	b.WriteString(" " + number(value) + "\n")
}

func number(v float64) string { return strconv.FormatFloat(v, 'g', -1, 64) }

// identifier replaces what Prometheus does not allow in a name.
func identifier(name string) string {
	if name == "" || (name[0] >= '0' && name[0] <= '9') {
		name = "_" + name
	}
	return strings.Map(func(c rune) rune {
		if (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') {
			return c
		}
		return '_'
	}, name)
}
