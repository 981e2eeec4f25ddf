package config

import (
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

func responseHeaders(to *http.Header) reader {
	return func(v value) error {
		var headers map[string]string
		if err := mapping(&headers, asText)(v); err != nil {
			return err
		}
		for _, name := range slices.Sorted(maps.Keys(headers)) {
			if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(headers[name]) {
				return fmt.Errorf("has a character that HTTP forbids in the name or value of %.64q", name)
			}
			if *to == nil {
				*to = http.Header{}
			}
			to.Set(name, headers[name])
		}
		return nil
	}
}

// parseEndpoint insists on the slash, without which nothing would be blocked.
func parseEndpoint(s string) (string, bool) { return s, strings.HasPrefix(s, "/") }

func parseNetwork(s string) (netip.Prefix, bool) {
	if ip, ok := parseIP(s); ok {
		return netip.PrefixFrom(ip, ip.BitLen()), true
	}
	prefix, err := netip.ParsePrefix(s)
	return prefix.Masked(), err == nil
}

// parseOrigin returns an origin as browsers send it.
func parseOrigin(s string) (string, bool) {
	if s == "*" {
		return s, true
	}
	s = strings.ToLower(strings.TrimSuffix(s, "/"))
	u, err := url.Parse(s)
	if err != nil || u.Host == "" || s != u.Scheme+"://"+u.Host || strings.Contains(s, "*") {
		return "", false
	}
	switch u.Scheme {
	case "http":
		s = strings.TrimSuffix(s, ":80")
	case "https":
		s = strings.TrimSuffix(s, ":443")
	}
	return s, true
}

func parseHost(s string) (string, bool) {
	if ip, ok := parseIP(s); ok {
		return ip.String(), true
	}
	s = strings.ToLower(strings.TrimSuffix(s, "."))
	return s, s == "*" || isDomain(s)
}
