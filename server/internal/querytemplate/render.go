// Package querytemplate fills in the ${...} variables of a prepared query template.
package querytemplate

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"example.com/muster/internal/model"
)

const (
	maxRegexp = 1024
	// maxVariables bounds how much larger than its template a query can be.
	maxVariables = 256
)

// Render returns the query that template q gives for name. Whether it fails does not depend on name.
func Render(q *model.PreparedQuery, name string) (*model.PreparedQuery, error) {
	r, err := newRenderer(q, name)
	if err != nil {
		return nil, err
	}
	out := *q
	s := &out.Service
	s.Service, s.Near = r.text(s.Service), r.text(s.Near)
	s.Tags, s.IgnoreCheckIDs, s.Failover.Datacenters = r.list(s.Tags), r.list(s.IgnoreCheckIDs), r.list(s.Failover.Datacenters)
	s.NodeMeta, s.ServiceMeta = r.values(s.NodeMeta), r.values(s.ServiceMeta)
	if q.Template.RemoveEmptyTags {
		s.Tags = slices.DeleteFunc(s.Tags, func(tag string) bool { return tag == "" })
	}
	return &out, r.err
}

// renderer keeps its first error.
type renderer struct {
	full, prefix, suffix string
	matches              []string
	variables            int
	err                  error
}

//nolint:staticcheck // Consul's texts.
func newRenderer(q *model.PreparedQuery, name string) (*renderer, error) {
	switch {
	case q.Template.Type != model.QueryTemplatePrefix:
		return nil, fmt.Errorf("Bad Template.Type '%.40s': the only type is %s", q.Template.Type, model.QueryTemplatePrefix)
	case len(q.Template.Regexp) > maxRegexp:
		return nil, fmt.Errorf("Bad Regexp: it has %d bytes and the limit is %d", len(q.Template.Regexp), maxRegexp)
	}
	r := &renderer{full: name, prefix: q.Name, suffix: name}
	// The prefix matched in any letter case, and a letter's two cases may differ in length.
	if runes, n := []rune(name), len([]rune(q.Name)); n <= len(runes) {
		r.suffix = string(runes[n:])
	}
	if q.Template.Regexp != "" {
		re, err := regexp.Compile(q.Template.Regexp)
		if err != nil {
			return nil, fmt.Errorf("Bad Regexp: %w", err)
		}
		r.matches = re.FindStringSubmatch(name)
	}
	return r, nil
}

func (r *renderer) list(texts []string) []string {
	texts = slices.Clone(texts)
	for i, t := range texts {
		texts[i] = r.text(t)
	}
	return texts
}

func (r *renderer) values(meta map[string]string) map[string]string {
	meta = maps.Clone(meta)
	for key, t := range meta {
		meta[key] = r.text(t)
	}
	return meta
}

// text replaces each ${variable}. $${ stands for a literal ${.
func (r *renderer) text(template string) string {
	var out strings.Builder
	for rest := template; r.err == nil; {
		before, after, found := strings.Cut(rest, "${")
		if !found {
			out.WriteString(rest)
			break
		}
		if literal, escaped := strings.CutSuffix(before, "$"); escaped {
			out.WriteString(literal + "${")
			rest = after
			continue
		}
		variable, tail, closed := strings.Cut(after, "}")
		value, err := r.lookup(strings.TrimSpace(variable))
		if !closed {
			err = errors.New("a ${ is not closed")
		}
		if err != nil {
			r.err = fmt.Errorf("Bad evaluation for '%.100s': %w", template, err) //nolint:staticcheck // Consul's text.
		}
		out.WriteString(before + value)
		rest = tail
	}
	return out.String()
}

func (r *renderer) lookup(variable string) (string, error) {
	if r.variables++; r.variables > maxVariables {
		return "", fmt.Errorf("a template may use at most %d variables", maxVariables)
	}
	switch variable {
	case "name.full":
		return r.full, nil
	case "name.prefix":
		return r.prefix, nil
	case "name.suffix":
		return r.suffix, nil
	case "agent.segment":
		return "", nil
	}
	argument, isMatch := strings.CutPrefix(variable, "match(")
	argument, closed := strings.CutSuffix(argument, ")")
	n, err := strconv.Atoi(strings.TrimSpace(argument))
	switch {
	case !isMatch || !closed || err != nil:
		return "", errors.New("use name.full, name.prefix, name.suffix, match(N) or agent.segment")
	case n < 0 || n >= len(r.matches):
		return "", nil
	}
	return r.matches[n], nil
}
