package config

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"example.com/muster/agent/internal/netaddr"
)

const (
	unixScheme = "unix://"
	// maxAddresses bounds the listeners of one key, and the recursors.
	maxAddresses = 256
)

func (l *loader) resolveNetwork() {
	c, n := l.config, &l.config.Network
	problems := len(l.errors)
	loopback := netip.AddrFrom4([4]byte{127, 0, 0, 1})

	bind := netip.IPv4Unspecified()
	if c.Dev {
		bind = loopback
	}
	bind = l.oneAddress("bind_addr", bind)
	lanBind := l.oneAddress("serf_lan", bind)
	n.SerfLAN.Bind = netip.AddrPortFrom(lanBind, c.Ports.SerfLAN)
	n.RPC.Bind = netip.AddrPortFrom(bind, c.Ports.Server)
	if wanBind := l.oneAddress("serf_wan", bind); c.Ports.SerfWAN != 0 {
		n.SerfWAN.Bind = netip.AddrPortFrom(wanBind, c.Ports.SerfWAN)
	}
	if c.Ports.SerfLAN == 0 {
		l.reject("ports.serf_lan", "cannot be disabled")
	}
	if c.Ports.Server == 0 && c.Server {
		l.reject("ports.server", "cannot be disabled on a server")
	}

	client := l.listeners("client_addr", []Listener{{Addr: netip.AddrPortFrom(loopback, 0)}})
	n.HTTP = onPort(l.listeners("addresses.http", client), c.Ports.HTTP)
	n.HTTPS = onPort(l.listeners("addresses.https", client), c.Ports.HTTPS)
	for _, listener := range onPort(l.listeners("addresses.dns", client), c.Ports.DNS) {
		n.DNS = append(n.DNS, listener.Addr)
	}

	n.AdvertiseAddr = l.advertised("advertise_addr")
	n.AdvertiseAddrWAN = l.advertised("advertise_addr_wan")
	if n.AdvertiseFrom != "" && l.addresses["advertise_addr"] != "" {
		l.reject("advertise_from", "cannot be combined with advertise_addr, which is set at %s", where(l.given["advertise_addr"]))
	}
	if len(l.errors) > problems {
		return
	}
	if !n.AdvertiseAddr.IsValid() && n.AdvertiseFrom == "" && !l.offline {
		n.AdvertiseAddr = l.chooseAddress(bind, lanBind)
	}
	*n = n.WithMetadata(n.AdvertiseAddr, nil)
	l.checkPortClashes()
}

func (l *loader) chooseAddress(bind, lanBind netip.Addr) netip.Addr {
	for _, addr := range []netip.Addr{bind, lanBind} {
		if !addr.IsUnspecified() {
			return addr
		}
	}
	choice, err := l.options.Machine.Choose(bind.Is6())
	if err != nil {
		l.errorf(l.given["bind_addr"], "cannot choose an address to advertise: %v. Name the one that other agents can reach, "+
			`with -advertise=ADDRESS or advertise_addr = "{{ GetInterfaceIP \"NAME\" }}"; for this machine alone, use -bind=127.0.0.1`, err)
	}
	if choice.Why != "" {
		l.config.Network.Choice = choice.Why + "; set advertise_addr to use another"
	}
	return choice.Addr
}

// expand evaluates a template and splits the result into words. Offline it
// only checks the template, and gives no words.
func (l *loader) expand(text string) ([]string, error) {
	if !netaddr.IsTemplate(text) {
		return strings.Fields(text), nil
	}
	if err := netaddr.CheckTemplate(text); err != nil {
		return nil, fmt.Errorf("has a bad template: %w", err)
	}
	if l.offline {
		return nil, nil
	}
	result, err := l.options.Machine.Expand(text)
	if err != nil {
		return nil, fmt.Errorf("has a template that fails here: %w; %s", err, l.options.Machine.Describe())
	}
	if strings.TrimSpace(result) == "" {
		return nil, fmt.Errorf("has a template that matches no address; %s", l.options.Machine.Describe())
	}
	return strings.Fields(result), nil
}

// listeners reads a key that holds addresses, without ports. It returns fallback
// if the key is unset, and nothing if it is bad or cannot be known offline.
func (l *loader) listeners(key string, fallback []Listener) []Listener {
	if strings.TrimSpace(l.addresses[key]) == "" {
		return fallback
	}
	words, err := l.expand(l.addresses[key])
	if err != nil {
		l.reject(key, "%v", err)
	}
	if len(words) > maxAddresses {
		l.reject(key, "is over the limit of %d addresses", maxAddresses)
		return nil
	}
	var all []Listener
	for _, word := range words {
		ip, isIP := parseIP(word)
		listener := Listener{Addr: netip.AddrPortFrom(ip, 0)}
		path, isSocket := strings.CutPrefix(word, unixScheme)
		switch {
		case isSocket && path != "" && (key == "addresses.http" || key == "addresses.https"):
			listener = Listener{Path: path}
		case !isIP:
			l.reject(key, "must be an IP address, not %.64q; %s", word, addressAdvice(word))
			return nil
		}
		if !slices.Contains(all, listener) {
			all = append(all, listener)
		}
	}
	return all
}

func addressAdvice(word string) string {
	if _, err := netip.ParseAddrPort(word); err == nil {
		return "ports are set in the ports and advertise_ports blocks"
	}
	if _, err := netip.ParsePrefix(word); err == nil {
		return fmt.Sprintf(`to select by network, write {{ GetAllInterfaces | include "network" %q | attr "address" }}`, word)
	}
	switch {
	case strings.HasPrefix(word, unixScheme):
		return "a socket needs a path, and belongs in addresses.http or addresses.https"
	case strings.Contains(word, ","):
		return "separate addresses with spaces"
	case word == "localhost":
		return "write 127.0.0.1"
	}
	return `to select by interface, write {{ GetInterfaceIP "eth0" }}`
}

// oneAddress is listeners for a key that holds a single address.
func (l *loader) oneAddress(key string, fallback netip.Addr) netip.Addr {
	all := l.listeners(key, []Listener{{Addr: netip.AddrPortFrom(fallback, 0)}})
	if len(all) > 1 {
		l.reject(key, `must be one address, but gives %d, starting with %s and %s; a template can end in | attr "address"`,
			len(all), all[0].Addr.Addr(), all[1].Addr.Addr())
	}
	if len(all) != 1 {
		return netip.Addr{}
	}
	return all[0].Addr.Addr()
}

func (l *loader) advertised(key string) netip.Addr {
	addr := l.oneAddress(key, netip.Addr{})
	if addr.IsUnspecified() {
		l.reject(key, "cannot be %s, which no peer can call; name an address of this machine, or leave it out", addr)
	}
	return addr
}

// onPort gives the listeners a port. As in Consul, a disabled port disables sockets too.
func onPort(listeners []Listener, port uint16) []Listener {
	if port == 0 {
		return nil
	}
	listeners = slices.Clone(listeners)
	for i, listener := range listeners {
		if listener.Path == "" {
			listeners[i].Addr = netip.AddrPortFrom(listener.Addr.Addr(), port)
		}
	}
	return listeners
}

func (l *loader) checkPortClashes() {
	n := &l.config.Network
	type use struct {
		key string
		Listener
	}
	uses := []use{{"ports.serf_lan", Listener{Addr: n.SerfLAN.Bind}}, {"ports.serf_wan", Listener{Addr: n.SerfWAN.Bind}}}
	if l.config.Server {
		uses = append(uses, use{"ports.server", Listener{Addr: n.RPC.Bind}})
	}
	for _, listener := range n.HTTP {
		uses = append(uses, use{"ports.http", listener})
	}
	for _, listener := range n.HTTPS {
		uses = append(uses, use{"ports.https", listener})
	}
	for _, addr := range n.DNS {
		uses = append(uses, use{"ports.dns", Listener{Addr: addr}})
	}
	for i, a := range uses {
		for _, b := range uses[:i] {
			if a.key == b.key || !a.overlaps(b.Listener) {
				continue
			}
			if !l.isGiven(a.key) {
				a, b = b, a
			}
			l.reject(a.key, "clashes with %s: both would listen on %s", b.key, a.Listener)
			return
		}
	}
}

func (l Listener) overlaps(other Listener) bool {
	if l.Path != "" || other.Path != "" {
		return l.Path == other.Path
	}
	a, b := l.Addr.Addr(), other.Addr.Addr()
	return a.IsValid() && b.IsValid() && l.Addr.Port() == other.Addr.Port() && (a == b || a.IsUnspecified() || b.IsUnspecified())
}

func parseIP(s string) (netip.Addr, bool) {
	if len(s) > 2 && s[0] == '[' && s[len(s)-1] == ']' {
		s = s[1 : len(s)-1]
	}
	addr, err := netip.ParseAddr(s)
	return addr.Unmap(), err == nil
}
