package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"

	"example.com/muster/internal/suggest"
)

// schema reads a block. Its tables are keyed by dotted paths, such as "ports.http".
type schema struct {
	readers map[string]reader
	// aliases maps older names to current ones, which win within one block.
	aliases map[string]string
	absent  map[string]absence
	// camelCase also accepts the API's spellings, such as EnableTagOverride.
	camelCase bool
	// given, if not nil, records where each key was last set.
	given map[string]hcl.Range
}

// absence describes a Consul setting that Muster lacks.
type absence struct {
	why string
	// refuse makes any value but an empty or false one an error.
	refuse bool
}

func (s schema) read(v value) error { return s.readBlock(v, "") }

func (s schema) readBlock(v value, prefix string) error {
	members, err := v.blockMembers()
	within, parent := "", ""
	if v.name != "" {
		within, parent = " in "+v.name, v.name+"."
	}
	for _, older := range []bool{true, false} {
		for _, m := range members {
			if v.report.full() {
				return err
			}
			key := s.spelling(prefix + strings.ToLower(m.key))
			current, isAlias := s.aliases[key]
			if isAlias != older {
				continue
			}
			if isAlias {
				key = current
			}
			if !s.readKey(key, m.at, value{m.value, parent + m.key, v.report}) {
				v.report.errorf(m.at, "unknown key %.64q%s%s", m.key, within, advise(key, s.keys()))
			}
		}
	}
	return err
}

// readKey reports whether the key is known.
func (s schema) readKey(key string, at hcl.Range, v value) bool {
	if r, ok := s.readers[key]; ok {
		if s.given != nil && v.kind != kindNull {
			s.given[key] = at
		}
		v.read(r)
		return true
	}
	if a, ok := s.absent[key]; ok {
		a.apply(v, at)
		return true
	}
	prefix := key + "."
	if !slices.ContainsFunc(s.keys(), func(k string) bool { return strings.HasPrefix(k, prefix) }) {
		return false
	}
	v.read(func(v value) error { return s.readBlock(v, prefix) })
	return true
}

func (a absence) apply(v value, at hcl.Range) {
	switch {
	case a.why == "":
	case a.refuse && !v.isZero():
		v.report.errorf(at, "%s is not supported, and is not safe to ignore: %s", v.name, a.why)
	default:
		v.report.warnf(at, "%s is ignored: %s", v.name, a.why)
	}
}

// spelling returns the table's form of a lower-case key.
func (s schema) spelling(key string) string {
	if _, exact := s.readers[key]; exact || !s.camelCase {
		return key
	}
	squeezed := strings.ReplaceAll(key, "_", "")
	for _, k := range s.keys() {
		if strings.ReplaceAll(k, "_", "") == squeezed {
			return k
		}
	}
	return key
}

func (s schema) keys() []string {
	keys := slices.Collect(maps.Keys(s.readers))
	keys = slices.AppendSeq(keys, maps.Keys(s.aliases))
	return slices.AppendSeq(keys, maps.Keys(s.absent))
}

// advise names the key that was probably meant: one that is spelt alike in the
// same block, or the same one in another block.
func advise(key string, known []string) string {
	cut := strings.LastIndexByte(key, '.') + 1
	prefix, word := key[:cut], key[cut:]
	var siblings, elsewhere []string
	for _, k := range known {
		if rest, ok := strings.CutPrefix(k, prefix); ok {
			sibling, _, _ := strings.Cut(rest, ".")
			siblings = append(siblings, sibling)
		}
		if k == word || strings.HasSuffix(k, "."+word) || strings.ReplaceAll(k, ".", "_") == word {
			elsewhere = append(elsewhere, k)
		}
	}
	if len(elsewhere) > 0 {
		k := slices.Min(elsewhere)
		if i := strings.LastIndexByte(k, '.'); i >= 0 {
			return fmt.Sprintf("; did you mean %q in the %s block?", k[i+1:], k[:i])
		}
		return fmt.Sprintf("; did you mean %q, outside this block?", k)
	}
	if near, ok := suggest.Nearest(word, siblings); ok {
		return fmt.Sprintf("; did you mean %q?", near)
	}
	return ""
}
