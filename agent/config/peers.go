package config

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"example.com/muster/agent/retryjoin"
)

// sources reads a list of join strings.
func (l *loader) sources(to *[]*retryjoin.Source) reader {
	return each(func(v value) error {
		text, err := asCommand(v)
		if err != nil {
			return err
		}
		entries := []string{text}
		switch trimmed := strings.TrimSpace(text); {
		case trimmed == "":
			// Scripts pass -retry-join="$PEER" with nothing in it for the first server.
			v.report.warnf(v.at, "%s is empty, and is ignored", v.name)
			return nil
		case strings.HasPrefix(trimmed, "{{"):
			// Braces further on are not ours: they may be in the arguments of exec=.
			if entries, err = l.expand(text); err != nil {
				return err
			}
		}
		for _, entry := range entries {
			source, err := l.options.Registry.Parse(entry)
			if err != nil {
				return fmt.Errorf("is invalid: %w", err)
			}
			for _, warning := range source.Warnings() {
				v.report.warnf(v.at, "%s: %s", v.name, warning)
			}
			*to = append(*to, source)
		}
		return nil
	})
}

// networks reads a list of them. An item may hold several, parted by commas, as Consul's flags do.
func networks(to *[]netip.Prefix) reader {
	return each(func(v value) error {
		text, err := asText(v)
		for word := range strings.FieldsSeq(strings.ReplaceAll(text, ",", " ")) {
			network, ok := parseNetwork(word)
			if !ok {
				return errors.New(`must be a network such as "10.0.0.0/8"`)
			}
			*to = append(*to, network)
		}
		return err
	})
}

func (l *loader) resolveAllowedNetworks() {
	c := l.config
	check := func(key string, allowed []netip.Prefix, own netip.Addr) {
		if len(allowed) > 0 && own.IsValid() && !slices.ContainsFunc(allowed, func(p netip.Prefix) bool { return p.Contains(own.WithZone("")) }) {
			l.caution(key, "leaves out this agent's own address, %s, so agents with the same list will refuse it", own)
		}
	}
	check("serf_lan_allowed_cidrs", c.Gossip.AllowedLAN, c.Network.SerfLAN.Advertise.Addr())
	check("serf_wan_allowed_cidrs", c.Gossip.AllowedWAN, c.Network.SerfWAN.Advertise.Addr())
}

// recursors reads a list of DNS servers, as host:port.
func (l *loader) recursors(to *[]string) reader {
	return each(func(v value) error {
		text, err := asText(v)
		if err != nil {
			return err
		}
		words, err := l.expand(text)
		for _, word := range words {
			recursor, ok := parseRecursor(word)
			if !ok {
				return errors.New("must be the address or name of a DNS server, with an optional port")
			}
			if len(*to) == maxAddresses {
				return fmt.Errorf("is over the limit of %d recursors", maxAddresses)
			}
			if !slices.Contains(*to, recursor) {
				*to = append(*to, recursor)
			}
		}
		return err
	})
}

func parseRecursor(s string) (string, bool) {
	host, port, err := net.SplitHostPort(s)
	if err != nil {
		host, port = s, "53"
	}
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return "", false
	}
	if ip, ok := parseIP(host); ok {
		return net.JoinHostPort(ip.String(), port), !ip.IsUnspecified()
	}
	return net.JoinHostPort(host, port), isDomain(strings.TrimSuffix(host, "."))
}
