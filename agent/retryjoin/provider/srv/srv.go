// Package srv finds addresses in DNS SRV records: provider=srv.
//
// It is meant for outside programs that choose which providers to link.
package srv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"example.com/muster/agent/retryjoin"
)

// Spec declares the provider.
func Spec() retryjoin.Spec {
	return retryjoin.Spec{
		Name: "srv",
		Keys: []retryjoin.Key{
			{Name: "service", Required: true},
			{Name: "domain", Required: true},
			{Name: "proto", Mistakes: []string{"protocol"}},
			{Name: "nameserver", Local: true},
		},
		New: newProvider,
	}
}

type provider struct {
	name       string
	nameserver string
	resolver   *net.Resolver
}

func newProvider(args retryjoin.Args) (retryjoin.Provider, error) {
	p := &provider{
		name: fmt.Sprintf("_%s._%s.%s", strings.TrimPrefix(args.Get("service"), "_"),
			strings.TrimPrefix(cmp.Or(args.Get("proto"), "tcp"), "_"), args.Get("domain")),
		resolver: net.DefaultResolver,
	}
	if !args.Has("nameserver") {
		return p, nil
	}
	server, err := netip.ParseAddrPort(args.Get("nameserver"))
	if ip, ipErr := netip.ParseAddr(strings.Trim(args.Get("nameserver"), "[]")); ipErr == nil {
		server, err = netip.AddrPortFrom(ip, 53), nil
	}
	if err != nil {
		return nil, errors.New("nameserver must be an IP address, with an optional port")
	}
	// The host's search domains belong to its own name servers.
	p.name = strings.TrimSuffix(p.name, ".") + "."
	p.nameserver = server.String()
	p.resolver = &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, p.nameserver)
	}}
	return p, nil
}

func (p *provider) Lookup(ctx context.Context) (retryjoin.Result, error) {
	result := retryjoin.Result{Query: "SRV records of " + p.name}
	_, records, err := p.resolver.LookupSRV(ctx, "", "", p.name)
	for _, record := range records {
		p.add(ctx, &result, record)
	}
	if dnsErr := (*net.DNSError)(nil); errors.As(err, &dnsErr) {
		if dnsErr.IsNotFound {
			return result, nil
		}
		err = fmt.Errorf("look up %s at %s: %s", p.name, cmp.Or(p.nameserver, dnsErr.Server, "the system's resolver"), dnsErr.Err)
	}
	if err != nil {
		return result, &retryjoin.Error{Hint: "check the name server", Err: err}
	}
	return result, nil
}

func (p *provider) add(ctx context.Context, result *retryjoin.Result, record *net.SRV) {
	if record.Target == "." {
		result.Skipped = append(result.Skipped, retryjoin.Skip{Name: p.name, Why: "the record says that the service is not offered"})
		return
	}
	hosts := []string{record.Target}
	if p.nameserver != "" {
		// The system's resolver may not know the targets either.
		var err error
		if hosts, err = p.resolver.LookupHost(ctx, record.Target); err != nil {
			result.Skipped = append(result.Skipped, retryjoin.Skip{Name: record.Target, Why: p.nameserver + " gave no address for it"})
		}
	}
	for _, host := range hosts {
		if record.Port != 0 {
			host = net.JoinHostPort(host, strconv.Itoa(int(record.Port)))
		}
		result.Addrs = append(result.Addrs, host)
	}
}
