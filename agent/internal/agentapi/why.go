package agentapi

import (
	"net"
	"net/http"
	"net/netip"
	"strings"

	"example.com/muster/agent/httpapi"
)

// why gives the join sections of `agent info` with no token: an agent that cannot join cannot check one.
func (o Options) why(c *httpapi.Call) error {
	if !fromThisMachine(c.Request) {
		return httpapi.Errorf(http.StatusForbidden, "Permission denied: this route answers only programs on the agent's own machine, and not through a proxy")
	}
	sections := map[string]map[string]string{"retry_join_lan": o.LAN.Loop.Status().Stats()}
	if o.WAN != nil {
		sections["retry_join_wan"] = o.WAN.Loop.Status().Stats()
	}
	return httpapi.SendJSON(c, sections)
}

// fromThisMachine is false for what a proxy or a browser has marked as sent for someone else.
func fromThisMachine(r *http.Request) bool {
	for name := range r.Header {
		if name == "Forwarded" || name == "Via" || name == "X-Real-Ip" || name == "Origin" || strings.HasPrefix(name, "X-Forwarded-") || strings.HasPrefix(name, "Sec-Fetch-") {
			return false
		}
	}
	switch local := r.Context().Value(http.LocalAddrContextKey).(type) {
	case *net.UnixAddr:
		return true
	case *net.TCPAddr:
		remote, err := netip.ParseAddrPort(r.RemoteAddr)
		return err == nil && (remote.Addr().IsLoopback() || remote.Addr().Unmap() == local.AddrPort().Addr().Unmap())
	}
	return false
}
