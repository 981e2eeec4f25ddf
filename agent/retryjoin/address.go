package retryjoin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// hostPort is an IP address or else a host name, with a port that is zero when none was given.
type hostPort struct {
	ip   netip.Addr
	name string
	port uint16
}

// parseHostPort reads an address. Its errors do not repeat the text.
func parseHostPort(text string) (hostPort, error) {
	if strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`,;"'`, r) }) {
		return hostPort{}, errors.New("it holds a space, separator, quote or non-ASCII character; give one address per item")
	}
	if strings.ContainsAny(text, "/@") {
		return hostPort{}, errors.New("it looks like a URL or a network; write only host or host:port")
	}
	if ip, err := netip.ParseAddr(text); err == nil {
		return hostPort{ip: ip.Unmap()}, nil
	}
	var h hostPort
	host, bracketed := text, strings.HasPrefix(text, "[")
	if bracketed && strings.HasSuffix(text, "]") {
		host = text[1 : len(text)-1]
	} else if strings.Contains(text, ":") {
		var port string
		var err error
		if host, port, err = net.SplitHostPort(text); err != nil {
			return h, errors.New("write host, host:port or [IPv6]:port")
		}
		if h.port, err = parsePortNumber(port); err != nil {
			return h, err
		}
	}
	if ip, err := netip.ParseAddr(host); err == nil {
		h.ip = ip.Unmap()
		return h, nil
	}
	if bracketed || !isHostName(host) {
		return h, errors.New("it is neither an IP address nor a host name")
	}
	h.name = host
	return h, nil
}

func parsePortNumber(text string) (uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, errors.New("port must be a number from 1 to 65535")
	}
	return uint16(port), nil
}

func isHostName(name string) bool {
	const labelChars = "abcdefghijklmnopqrstuvwxyz0123456789-_"
	labels := strings.Split(strings.ToLower(strings.TrimSuffix(name, ".")), ".")
	for _, label := range labels {
		if label == "" || len(label) > 63 || label[0] == '-' || strings.Trim(label, labelChars) != "" {
			return false
		}
	}
	// A numeric last label is a mistyped IP address, such as 10.0.0.256.
	return len(name) <= 254 && strings.Trim(labels[len(labels)-1], "0123456789") != ""
}

func (s *Source) initAddress(entry string) error {
	if entry == "" {
		return errors.New("the entry is empty; give an address, a host name, provider=… or exec=…")
	}
	h, err := parseHostPort(entry)
	if err != nil {
		// Anything but digits and punctuation could be a secret that strayed into the list.
		if len(entry) <= 64 && strings.Trim(entry, "0123456789.:[], /") == "" {
			return fmt.Errorf("%q is not an address: %w", entry, err)
		}
		return fmt.Errorf("not an address: %w", err)
	}
	s.shown, s.identity, s.static = entry, entry, h.ip.IsValid()
	s.provider = literalAddress(entry)
	return nil
}

// literalAddress is the provider of an entry that is itself an address or a host name.
type literalAddress string

func (a literalAddress) Lookup(context.Context) (Result, error) {
	return Result{Addrs: []string{string(a)}, Query: string(a)}, nil
}
