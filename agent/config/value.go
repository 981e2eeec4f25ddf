package config

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// value is a node on its way into a setting.
type value struct {
	*node
	// name is what errors call it, such as "ports.http" or "retry_join item 2".
	name   string
	report *report
}

// reader stores a value in a setting. A scalar replaces what earlier sources
// gave, a list is appended to it, and a map is merged into it. A reader's error
// completes a sentence that begins with the value's name, and does not quote the value.
type reader func(value) error

// read runs r, unless the value is null, and reports its error.
func (v value) read(r reader) {
	if v.kind == kindNull || v.report.full() {
		return
	}
	if err := r(v); err != nil {
		v.errorf("%v", err)
	}
}

func (v value) errorf(format string, args ...any) {
	v.report.errorf(v.at, "%s %s", v.name, fmt.Sprintf(format, args...))
}

// each reads the items of a list. A lone value counts as a list of one.
func each(r reader) reader {
	return func(v value) error {
		if v.kind != kindList {
			return r(v)
		}
		for i, item := range v.items {
			value{item, itemName(v.name, i+1), v.report}.read(r)
		}
		return nil
	}
}

// blockMembers also takes a list of blocks, which is how tools write HCL's blocks as JSON.
func (v value) blockMembers() ([]member, error) {
	if v.kind == kindBlock {
		return v.members, nil
	}
	notBlock := func(n *node) bool { return n.kind != kindBlock }
	if v.kind != kindList || slices.ContainsFunc(v.items, notBlock) {
		return nil, fmt.Errorf("must be a block in braces, not %s", v.kind)
	}
	var members []member
	for _, item := range v.items {
		members = append(members, item.members...)
	}
	return members, nil
}

// converter turns a value into a setting's type. Its errors are worded as a reader's.
type converter[T any] func(value) (T, error)

func set[T any](to *T, convert converter[T]) reader {
	return func(v value) error {
		t, err := convert(v)
		if err == nil {
			*to = t
		}
		return err
	}
}

func list[T any](to *[]T, convert converter[T]) reader {
	return each(func(v value) error {
		t, err := convert(v)
		if err == nil {
			*to = append(*to, t)
		}
		return err
	})
}

func mapping[T any](to *map[string]T, convert converter[T]) reader {
	return func(v value) error {
		members, err := v.blockMembers()
		for _, m := range members {
			value{m.value, fmt.Sprintf("%s[%.64q]", v.name, m.key), v.report}.read(func(v value) error {
				t, err := convert(v)
				if *to == nil {
					*to = map[string]T{}
				}
				(*to)[m.key] = t
				return err
			})
		}
		return err
	}
}

// parsed converts text with parse; want says what parse accepts.
func parsed[T any](want string, parse func(string) (T, bool)) converter[T] {
	return func(v value) (T, error) {
		s, err := asText(v)
		t, ok := parse(strings.TrimSpace(s))
		if err != nil || !ok {
			return t, errors.New("must be " + want)
		}
		return t, nil
	}
}

func text(to *string) reader    { return set(to, asText) }
func path(to *string) reader    { return set(to, asPath) }
func texts(to *[]string) reader { return list(to, asText) }
func boolean(to *bool) reader   { return set(to, asBool) }

func asText(v value) (string, error) {
	if v.kind == kindList || v.kind == kindBlock {
		return "", fmt.Errorf("must be a string, not %s", v.kind)
	}
	return v.text, nil
}

func asTexts(v value) (out []string, err error) {
	err = texts(&out)(v)
	return out, err
}

// asPath catches "C:\temp", whose \t is a valid escape.
func asPath(v value) (string, error) {
	if strings.ContainsFunc(v.text, unicode.IsControl) {
		return "", errors.New("holds a control character: " + backslashAdvice)
	}
	return asText(v)
}

var escapedDrive = regexp.MustCompile(`(^|[="' ])[A-Za-z]:[\a\x08\f\n\r\t\v]\w`)

// asCommand is for text that may hold a path among other things.
func asCommand(v value) (string, error) {
	if escapedDrive.MatchString(v.text) {
		return asPath(v)
	}
	return asText(v)
}

func asBool(v value) (bool, error) {
	return parsed("true or false", func(s string) (bool, bool) {
		b, err := strconv.ParseBool(s)
		return b, err == nil
	})(v)
}

func asWhole(v value, lowest, highest int64) (int64, error) {
	base := 10
	if v.kind == kindNumber {
		base = 0 // HCL 1 has octal and hexadecimal numbers.
	}
	n, err := strconv.ParseInt(strings.TrimSpace(v.text), base, 64)
	if err != nil && v.kind == kindNumber {
		if f, ferr := strconv.ParseFloat(v.text, 64); ferr == nil && f == math.Trunc(f) && math.Abs(f) < 1<<53 {
			n, err = int64(f), nil
		}
	}
	if err != nil || n < lowest || n > highest {
		return 0, fmt.Errorf("must be a whole number from %d to %d", lowest, highest)
	}
	return n, nil
}

func between[T int | int64 | uint32](to *T, lowest, highest int64) reader {
	return set(to, func(v value) (T, error) {
		n, err := asWhole(v, lowest, highest)
		return T(n), err
	})
}

func atLeast[T int | int64 | uint32](to *T, lowest int64) reader {
	return between(to, lowest, math.MaxInt32)
}

// port reads Consul's -1, for disabled, as zero.
func port(to *uint16) reader {
	return set(to, func(v value) (uint16, error) {
		n, err := asWhole(v, -1, math.MaxUint16)
		return uint16(max(n, 0)), err
	})
}

// connections reads Consul's -1, for no limit, as zero.
func connections(to *int) reader {
	return set(to, func(v value) (int, error) {
		n, err := asWhole(v, -1, math.MaxInt32)
		return int(max(n, 0)), err
	})
}

// rate reads Consul's -1, for no limit, as zero.
func rate(to *float64) reader {
	return set(to, parsed("a number of requests per second, or -1 for no limit", func(s string) (float64, bool) {
		f, err := strconv.ParseFloat(s, 64)
		return max(f, 0), err == nil && !math.IsNaN(f) && !math.IsInf(f, 0)
	}))
}

func asDuration(v value) (time.Duration, error) {
	return parsed(`a duration with a unit, such as "500ms", "30s" or "72h", and not negative`, func(s string) (time.Duration, bool) {
		d, err := time.ParseDuration(s)
		return d, err == nil && d >= 0
	})(v)
}

func duration[T ~int64](to *T) reader {
	return set(to, func(v value) (T, error) {
		d, err := asDuration(v)
		return T(d), err
	})
}

// zeroIsDefault wraps the reader of a setting that cannot be zero, for Consul's
// files write zero there to ask for the default. That is what *to holds now.
func zeroIsDefault[T int | time.Duration](to *T, r reader) reader {
	fallback := *to
	return func(v value) error {
		err := r(v)
		if err == nil && *to == 0 {
			*to = fallback
			v.report.warnf(v.at, "%s cannot be zero, so the default of %v applies", v.name, fallback)
		}
		return err
	}
}

// interval is a duration that drives a timer.
func interval(to *time.Duration) reader { return zeroIsDefault(to, duration(to)) }

// count is a number above zero.
func count(to *int) reader { return zeroIsDefault(to, atLeast(to, 0)) }

func oneOf(to *string, allowed ...string) reader {
	return set(to, parsed(fmt.Sprintf("one of %q", allowed), func(s string) (string, bool) {
		s = strings.ToLower(s)
		return s, slices.Contains(allowed, s)
	}))
}

func itemName(list string, position int) string { return fmt.Sprintf("%s item %d", list, position) }
