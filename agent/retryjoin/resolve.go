package retryjoin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/sync/errgroup"
)

const (
	maxResultAddrs  = 10_000
	maxResultNames  = 1_000
	namesInParallel = 16
)

// nameAnswer is what DNS said about one host name.
type nameAnswer struct {
	hostPort
	ips []netip.Addr
	err error
}

// resolveAll turns a provider's result into addresses. A bad or unknown one is skipped; the error
// reports a limit, or DNS itself failing.
func (s *Source) resolveAll(ctx context.Context, result Result, port uint16) (Found, error) {
	found := Found{Skipped: slices.Clone(result.Skipped), Query: result.Query}
	if len(result.Addrs) > maxResultAddrs {
		return found, fmt.Errorf("the source gave more than %d addresses; narrow it to the servers", maxResultAddrs)
	}
	add := func(ip netip.Addr, ownPort uint16) {
		if !s.static && (ip.IsUnspecified() || ip.IsMulticast()) {
			found.Skipped = append(found.Skipped, Skip{ip.String(), "it is not the address of one host"})
			return
		}
		found.Addrs = append(found.Addrs, netip.AddrPortFrom(ip, cmp.Or(ownPort, port)))
	}

	var names []*nameAnswer
	seen := map[string]bool{}
	for _, text := range result.Addrs {
		if seen[text] {
			continue
		}
		seen[text] = true
		switch h, err := parseHostPort(text); {
		case err != nil:
			found.Skipped = append(found.Skipped, Skip{text, "not an address: " + err.Error()})
		case h.ip.IsValid():
			add(h.ip, h.port)
		case len(names) == maxResultNames:
			found.Skipped = append(found.Skipped, Skip{text, fmt.Sprintf("only %d names are resolved", maxResultNames)})
		default:
			names = append(names, &nameAnswer{hostPort: h})
		}
	}

	var group errgroup.Group
	group.SetLimit(namesInParallel)
	for _, name := range names {
		group.Go(func() error {
			name.ips, name.err = s.resolve(ctx, "ip", name.name)
			return nil
		})
	}
	_ = group.Wait() // each answer holds its own error

	var failure error
	for _, name := range names {
		for _, ip := range name.ips {
			add(ip.Unmap(), name.port)
		}
		if dnsErr := (*net.DNSError)(nil); errors.As(name.err, &dnsErr) && dnsErr.IsNotFound {
			found.Skipped = append(found.Skipped, Skip{name.name, "no such host"})
		} else if name.err != nil {
			found.Skipped = append(found.Skipped, Skip{name.name, name.err.Error()})
			failure = &Error{Hint: "check this host's DNS resolver", Err: name.err}
		}
	}
	slices.SortFunc(found.Addrs, netip.AddrPort.Compare)
	found.Addrs = slices.Compact(found.Addrs)
	if len(found.Addrs) > 0 {
		return found, nil
	}
	return found, failure
}
