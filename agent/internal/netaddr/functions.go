package netaddr

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/hashicorp/go-sockaddr"

	"example.com/muster/internal/suggest"
)

// errTooFew marks a failure that depends on the machine, not on the template.
var errTooFew = errors.New("too few addresses")

// privateRFC lists the special-purpose ranges, which go-sockaddr calls private.
const privateRFC = 6890

type function struct {
	params []kind
	run    func(args []value) (value, error)
}

func (e *evaluator) call(name string, args []value) (value, error) {
	f, ok := e.functions[name]
	if !ok {
		if near, ok := suggest.Nearest(name, slices.Collect(maps.Keys(e.functions))); ok {
			return value{}, fmt.Errorf("unknown template function %q; did you mean %q?", name, near)
		}
		return value{}, fmt.Errorf("unknown template function %q", name)
	}
	if len(args) != len(f.params) {
		return value{}, fmt.Errorf("%s takes %d arguments, counting a piped one, but got %d", name, len(f.params), len(args))
	}
	for i, want := range f.params {
		if args[i].kind != want {
			return value{}, fmt.Errorf("argument %d of %s must be %s, not %s", i+1, name, want, args[i].kind)
		}
	}
	e.steps++
	v, err := f.run(args)
	if err != nil {
		return value{}, fmt.Errorf("%s: %w", name, err)
	}
	if len(v.text) > maxOutputLen || len(v.addrs) > maxOutputLen {
		return value{}, fmt.Errorf("%s: the result is too long", name)
	}
	return v, nil
}

// addrs returns the machine's addresses in go-sockaddr's form.
func (m Machine) addrs() (sockaddr.IfAddrs, error) {
	interfaces, err := m.Interfaces()
	if err != nil {
		return nil, err
	}
	var all sockaddr.IfAddrs
	for _, in := range interfaces {
		for _, p := range in.Addrs {
			ip, err := sockaddr.NewIPAddr(p.String())
			if err != nil {
				return nil, err
			}
			all = append(all, sockaddr.IfAddr{SockAddr: ip, Interface: net.Interface{Name: in.Name, Flags: in.Flags}})
		}
	}
	return all, nil
}

// functions returns go-sockaddr's template functions. Its own sources are not
// used because they ask the system afresh, even in every comparison of a sort.
func (m Machine) functions(all sockaddr.IfAddrs) map[string]function {
	source := func(get func() (sockaddr.IfAddrs, error)) function {
		return function{run: func([]value) (value, error) { return asAddrs(get()) }}
	}
	addresses := func(limit int, get func() (sockaddr.IfAddrs, error)) function {
		return function{run: func([]value) (value, error) {
			addrs, err := get()
			if err != nil {
				return value{}, err
			}
			return joinAddresses(addrs, limit)
		}}
	}
	named := func(limit int, keep func(sockaddr.IfAddr) bool) function {
		return function{[]kind{kindText}, func(a []value) (value, error) {
			addrs, _, err := sockaddr.IfByName(a[0].text, filter(all, keep))
			if err != nil {
				return value{}, err
			}
			if addrs, err = m.sort("type,size", addrs); err != nil {
				return value{}, err
			}
			return joinAddresses(addrs, limit)
		}}
	}
	selector := func(f selectFunc) function {
		return function{[]kind{kindText, kindText, kindAddrs}, func(a []value) (value, error) {
			return asAddrs(f(a[0].text, a[1].text, a[2].addrs))
		}}
	}
	ordering := func(f func(string, sockaddr.IfAddrs) (sockaddr.IfAddrs, error)) function {
		return function{[]kind{kindText, kindAddrs}, func(a []value) (value, error) { return asAddrs(f(a[0].text, a[1].addrs)) }}
	}
	reachable := func(private bool, order string) func() (sockaddr.IfAddrs, error) {
		return func() (sockaddr.IfAddrs, error) {
			return m.sort(order, filter(all, func(a sockaddr.IfAddr) bool {
				return a.Flags&net.FlagUp != 0 && forwardable(a) && sockaddr.IsRFC(privateRFC, a.SockAddr) == private
			}))
		}
	}

	return map[string]function{
		"GetAllInterfaces": source(func() (sockaddr.IfAddrs, error) { return all, nil }),
		"GetDefaultInterfaces": source(func() (sockaddr.IfAddrs, error) {
			return filter(all, func(a sockaddr.IfAddr) bool { return a.Name == m.DefaultRoute() }), nil
		}),
		"GetPrivateInterfaces": source(reachable(true, "default,type,size")),
		"GetPublicInterfaces":  source(reachable(false, "default,type,size")),
		"GetPrivateIP":         addresses(1, reachable(true, "default,type,size")),
		"GetPublicIP":          addresses(1, reachable(false, "default,type,size")),
		"GetPrivateIPs":        addresses(len(all), reachable(true, "type,size")),
		"GetPublicIPs":         addresses(len(all), reachable(false, "type,size")),
		"GetInterfaceIP":       named(1, forwardable),
		"GetInterfaceIPs":      named(len(all), func(sockaddr.IfAddr) bool { return true }),

		"include": selector(literalNetworks(sockaddr.IncludeIfs)),
		"exclude": selector(literalNetworks(sockaddr.ExcludeIfs)),
		"math":    selector(sockaddr.IfAddrsMath),
		"sort":    ordering(m.sort),
		"unique":  ordering(sockaddr.UniqueIfAddrsBy),
		"attr": {[]kind{kindText, kindAddrs}, func(a []value) (value, error) {
			return asText(sockaddr.IfAttrs(a[0].text, a[1].addrs))
		}},
		"join": {[]kind{kindText, kindText, kindAddrs}, func(a []value) (value, error) {
			return asText(sockaddr.JoinIfAddrs(a[0].text, a[1].text, a[2].addrs))
		}},
		"limit": {[]kind{kindNumber, kindAddrs}, func(a []value) (value, error) {
			if a[0].number < 0 {
				return value{}, errors.New("the count must not be negative")
			}
			return asAddrs(sockaddr.LimitIfAddrs(uint(a[0].number), a[1].addrs))
		}},
		"offset": {[]kind{kindNumber, kindAddrs}, func(a []value) (value, error) {
			if n := len(a[1].addrs); a[0].number > n || a[0].number < -n {
				return value{}, fmt.Errorf("%w to skip %d", errTooFew, a[0].number)
			}
			return asAddrs(sockaddr.OffsetIfAddrs(a[0].number, a[1].addrs))
		}},
	}
}

type selectFunc func(selector, param string, addrs sockaddr.IfAddrs) (sockaddr.IfAddrs, error)

// literalNetworks keeps go-sockaddr from looking up a malformed network in DNS.
func literalNetworks(f selectFunc) selectFunc {
	return func(selector, param string, addrs sockaddr.IfAddrs) (sockaddr.IfAddrs, error) {
		if strings.ToLower(selector) != "network" {
			return f(selector, param, addrs)
		}
		for network := range strings.SplitSeq(param, "|") {
			_, notPrefix := netip.ParsePrefix(network)
			if _, notAddr := netip.ParseAddr(network); notPrefix != nil && notAddr != nil {
				return nil, fmt.Errorf("%q is not a network such as 10.0.0.0/8", network)
			}
		}
		return f(selector, param, addrs)
	}
}

// sort orders addresses by comma-separated clauses such as "default,-size".
func (m Machine) sort(clauses string, addrs sockaddr.IfAddrs) (sockaddr.IfAddrs, error) {
	offRoute := func(a *sockaddr.IfAddr) int {
		if a.Name == m.DefaultRoute() {
			return 0
		}
		return 1
	}
	known := map[string]sockaddr.CmpIfAddrFunc{
		"address": sockaddr.AscIfAddress,
		"default": func(a, b *sockaddr.IfAddr) int { return cmp.Compare(offRoute(a), offRoute(b)) },
		"name":    sockaddr.AscIfName,
		"port":    sockaddr.AscIfPort,
		"private": sockaddr.AscIfPrivate,
		"size":    sockaddr.AscIfNetworkSize,
		"type":    sockaddr.AscIfType,
	}
	var order []sockaddr.CmpIfAddrFunc
	for clause := range strings.SplitSeq(strings.ToLower(clauses), ",") {
		name, descending := strings.CutPrefix(strings.TrimSpace(clause), "-")
		compare, ok := known[strings.TrimPrefix(name, "+")]
		switch {
		case !ok:
			return nil, fmt.Errorf("cannot sort by %q; use %s", clause, strings.Join(slices.Sorted(maps.Keys(known)), ", "))
		case descending:
			order = append(order, func(a, b *sockaddr.IfAddr) int { return compare(b, a) })
		default:
			order = append(order, compare)
		}
	}
	sorted := slices.Clone(addrs)
	slices.SortStableFunc(sorted, func(a, b sockaddr.IfAddr) int {
		for _, compare := range order {
			if c := compare(&a, &b); c != 0 {
				return c
			}
		}
		return 0
	})
	return sorted, nil
}

func forwardable(a sockaddr.IfAddr) bool {
	return !sockaddr.IsRFC(sockaddr.ForwardingBlacklist, a.SockAddr)
}

func filter(addrs sockaddr.IfAddrs, keep func(sockaddr.IfAddr) bool) sockaddr.IfAddrs {
	return slices.DeleteFunc(slices.Clone(addrs), func(a sockaddr.IfAddr) bool { return !keep(a) })
}

func joinAddresses(addrs sockaddr.IfAddrs, limit int) (value, error) {
	return asText(sockaddr.JoinIfAddrs("address", " ", addrs[:min(limit, len(addrs))]))
}

func asText(s string, err error) (value, error)            { return textValue(s), err }
func asAddrs(a sockaddr.IfAddrs, err error) (value, error) { return addrsValue(a), err }
