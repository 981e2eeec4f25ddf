package dnsapi

import (
	"encoding/hex"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/miekg/dns"
)

// form is the kind of thing that a name asks about.
type form uint8

const (
	formUnknown form = iota
	formApex
	// formBranch is a name such as service.consul, which has no records but has names below it.
	formBranch
	// formDatacenter is a name such as dc2.consul, which is a branch if there is such a datacenter.
	formDatacenter
	formNode
	formService
	formQuery
	formAddr
	formReverse
)

func (f form) String() string {
	return [...]string{"unknown", "zone", "zone", "zone", "node", "service", "query", "addr", "ptr"}[f]
}

// subject is a parsed name. Its strings are lower-case and unescaped.
type subject struct {
	form form
	// datacenter is empty for the local one.
	datacenter string
	name       string
	tag        string
}

func keyword(label string) form {
	switch label {
	case "node":
		return formNode
	case "service":
		return formService
	case "query":
		return formQuery
	case "addr":
		return formAddr
	}
	return formUnknown
}

// within returns the part of a lower-case name that comes before the zone, without its last dot.
func within(name, zone string) (relative string, ok bool) {
	rest, ok := strings.CutSuffix(name, zone)
	switch {
	case !ok || zone == "":
		return "", false
	case rest == "" || zone == ".":
		return rest, true
	}
	return rest[:len(rest)-1], isSeparator(rest, len(rest)-1)
}

// isSeparator tells a dot between labels from an escaped one inside a label.
func isSeparator(name string, i int) bool {
	return name[i] == '.' && (i-len(strings.TrimRight(name[:i], `\`)))%2 == 0
}

func cutLastLabel(name string) (rest, label string) {
	for i := len(name) - 1; i >= 0; i-- {
		if isSeparator(name, i) {
			return name[:i], name[i+1:]
		}
	}
	return "", name
}

// parseName reads a lower-case name that has had its zone removed.
func parseName(relative, localDatacenter string) subject {
	rest, last := cutLastLabel(relative)
	rest2, second := cutLastLabel(rest)
	rest3, third := cutLastLabel(rest2)
	var s subject
	var front string
	switch {
	case relative == "":
		return subject{form: formApex}
	case relative == "ns":
		// The SOA record names it as the primary server.
		return subject{form: formService, name: "consul"}
	case keyword(last) != formUnknown:
		s.form, front = keyword(last), rest
	case keyword(second) != formUnknown:
		s.form, s.datacenter, front = keyword(second), last, rest2
	case last == "dc" && keyword(third) != formUnknown:
		s.form, s.datacenter, front = keyword(third), second, rest3
	case rest2 == "" && underscored(second, last):
		s.form, front = formService, relative
	case rest3 == "" && underscored(third, second):
		s.form, s.datacenter, front = formService, last, rest
	case strings.EqualFold(relative, localDatacenter), relative == "dc", rest == "" && isUnderscored(last):
		return subject{form: formBranch}
	case rest == "", rest2 == "" && isUnderscored(second):
		s.form, s.datacenter = formDatacenter, last
	case rest2 == "" && last == "dc":
		s.form, s.datacenter = formDatacenter, second
	default:
		return subject{}
	}
	if s.datacenter = unescape(s.datacenter); strings.EqualFold(s.datacenter, localDatacenter) {
		s.datacenter = ""
	}
	if s.form == formDatacenter && s.datacenter != "" {
		return s
	}
	if front == "" {
		return subject{form: formBranch}
	}
	s.name, s.tag = splitFront(s.form, front)
	s.name, s.tag = unescape(s.name), unescape(s.tag)
	return s
}

// splitFront reads the labels before the keyword. Tags and the names of nodes and queries may hold dots.
func splitFront(f form, front string) (name, tag string) {
	rest, last := cutLastLabel(front)
	if more, first := cutLastLabel(rest); more == "" && underscored(first, last) {
		// RFC 2782: the protocol stands for a tag, and _tcp for any.
		if f == formService && last != "_tcp" {
			return first[1:], last[1:]
		} else if f == formService || f == formQuery {
			return first[1:], ""
		}
	}
	if f == formService {
		return last, rest
	}
	return front, ""
}

func isUnderscored(label string) bool { return len(label) > 1 && label[0] == '_' }

func underscored(a, b string) bool { return isUnderscored(a) && isUnderscored(b) }

// unescape undoes the \X and \DDD of a name's text form.
func unescape(s string) string {
	if !strings.Contains(s, `\`) {
		return s
	}
	out := make([]byte, 0, len(s))
	for i := 0; i < len(s); i++ {
		c := s[i]
		if c == '\\' && i+1 < len(s) {
			i++
			c = s[i]
			if n, err := strconv.ParseUint(s[i:min(i+3, len(s))], 10, 8); err == nil && i+3 <= len(s) {
				c, i = byte(n), i+2
			}
		}
		out = append(out, c)
	}
	return string(out)
}

// usable reports whether a name from the catalog can stand in a record as it is.
func usable(name string, most int) bool {
	_, ok := dns.IsDomainName(name)
	return ok && len(name) <= most && name[0] != '.' && name[len(name)-1] != '.' && !strings.ContainsFunc(name, func(c rune) bool {
		return c != '-' && c != '_' && c != '.' && (c < '0' || c > '9') && (c < 'a' || c > 'z') && (c < 'A' || c > 'Z')
	})
}

// parseHexAddr reads the first label of an addr name.
func parseHexAddr(label string) (netip.Addr, bool) {
	raw, err := hex.DecodeString(label)
	addr, ok := netip.AddrFromSlice(raw)
	return addr, ok && err == nil
}

// parseReverse reads a whole address from a lower-case name under in-addr.arpa or ip6.arpa.
func parseReverse(name string) (netip.Addr, bool) {
	if front, ok := strings.CutSuffix(name, ".in-addr.arpa."); ok {
		labels := strings.Split(front, ".")
		slices.Reverse(labels)
		addr, err := netip.ParseAddr(strings.Join(labels, "."))
		return addr, err == nil && addr.Is4()
	}
	front, ok := strings.CutSuffix(name, ".ip6.arpa.")
	if !ok || len(front) != 63 {
		return netip.Addr{}, false
	}
	labels := strings.Split(front, ".")
	if len(labels) != 32 || slices.Contains(labels, "") {
		return netip.Addr{}, false
	}
	slices.Reverse(labels)
	return parseHexAddr(strings.Join(labels, ""))
}
