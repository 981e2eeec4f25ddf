package httpguard

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

const exposedHeaders = "X-Consul-Index, X-Consul-Knownleader, X-Consul-Lastcontact, X-Consul-Results-Filtered-By-Acls"

// browserPolicy acts only on what browsers send, so other clients never meet it. Browsers put
// Origin on every write, and a page can neither remove it nor choose Host.
type browserPolicy struct {
	origins []string
	hosts   []string
	node    string
	// suffix is the cluster's DNS domain with a dot in front.
	suffix string
}

func newBrowserPolicy(o Options) browserPolicy {
	p := browserPolicy{
		origins: slices.Clone(o.AllowedOrigins), hosts: o.AllowedHosts, node: strings.ToLower(o.Node),
		suffix: "." + strings.ToLower(cmp.Or(strings.Trim(o.Domain, "."), "consul")),
	}
	// Naming one origin in response_headers is how Consul's operators allow it.
	if origin := o.ResponseHeaders.Get("Access-Control-Allow-Origin"); strings.Contains(origin, "://") {
		p.origins = append(p.origins, strings.ToLower(origin))
	}
	return p
}

// first is Header.Get for a name that is already canonical.
func first(h http.Header, name string) string {
	if values := h[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}

func (p *browserPolicy) admit(w http.ResponseWriter, r *http.Request, write bool) bool {
	origin := first(r.Header, "Origin")
	if origin != "" && (slices.Contains(p.origins, "*") || slices.Contains(p.origins, strings.ToLower(origin))) {
		return allowOrigin(w, r, origin)
	}
	if write && crossOrigin(r, origin) {
		return refuse(w, http.StatusForbidden, fmt.Sprintf(
			"a web page at %.200q may not write to this agent; if it should, add it to http_config.allowed_origins", origin))
	}
	agent := first(r.Header, "User-Agent")
	browser := origin != "" || (strings.HasPrefix(agent, "Mozilla/") && !strings.Contains(agent, "PowerShell"))
	if browser && p.rebound(r) {
		return refuse(w, http.StatusForbidden, fmt.Sprintf(
			"a browser reached this agent as %.200q, a name that it does not know; if the name is yours, add it to http_config.allowed_hosts", r.Host))
	}
	return true
}

// allowOrigin adds the CORS headers, and answers a preflight itself.
func allowOrigin(w http.ResponseWriter, r *http.Request, origin string) bool {
	h := w.Header()
	h.Set("Access-Control-Allow-Origin", origin)
	h.Add("Access-Control-Expose-Headers", exposedHeaders)
	h.Add("Vary", "Origin")
	if r.Method != http.MethodOptions || first(r.Header, "Access-Control-Request-Method") == "" {
		return true
	}
	h.Add("Access-Control-Allow-Methods", "GET, PUT, POST, DELETE")
	h.Add("Access-Control-Allow-Headers", "Authorization, Content-Type, X-Consul-Token")
	h.Set("Access-Control-Max-Age", "600")
	w.WriteHeader(http.StatusNoContent)
	return false
}

func crossOrigin(r *http.Request, origin string) bool {
	// Browsers send Sec-Fetch-Site only over HTTPS and to loopback. Unlike Host, proxies leave it alone.
	if site := first(r.Header, "Sec-Fetch-Site"); site != "" {
		return site != "same-origin" && site != "none"
	}
	if origin == "" {
		return false
	}
	_, host, ok := strings.Cut(origin, "://")
	if !ok {
		return true
	}
	// A page of another origin cannot add X-Forwarded-Host without a preflight, which fails.
	forwarded, _, _ := strings.Cut(first(r.Header, "X-Forwarded-Host"), ",")
	return !strings.EqualFold(host, r.Host) && (forwarded == "" || !strings.EqualFold(host, forwarded))
}

// rebound reports whether Host may be a stranger's name that was pointed at this agent.
func (p *browserPolicy) rebound(r *http.Request) bool {
	local, tcp := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	// Over TLS the browser has checked the name against the certificate.
	if r.TLS != nil || !tcp {
		return false
	}
	host, port, err := net.SplitHostPort(r.Host)
	if err != nil {
		host, port = strings.Trim(r.Host, "[]"), "80"
	}
	if p.known(strings.ToLower(strings.TrimSuffix(host, "."))) {
		return false
	}
	// Without a list, any name may be the operator's own, unless it leads straight to a loopback port.
	// A page must put that very port in Host, whereas a proxy's clients put the proxy's.
	return len(p.hosts) > 0 || (local.IP.IsLoopback() && port == strconv.Itoa(local.Port))
}

// known reports whether host is listed, or is one that no stranger can own.
func (p *browserPolicy) known(host string) bool {
	if _, err := netip.ParseAddr(host); err == nil {
		return true
	}
	return !strings.Contains(host, ".") || host == p.node ||
		strings.HasSuffix(host, ".localhost") || strings.HasSuffix(host, p.suffix) ||
		slices.Contains(p.hosts, host) || slices.Contains(p.hosts, "*")
}
