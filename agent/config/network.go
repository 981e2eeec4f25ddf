package config

import (
	"cmp"
	"net/netip"
)

// Network holds the addresses that the agent listens on and announces.
type Network struct {
	// SerfWAN is the zero Endpoint on clients and where the WAN pool is disabled.
	SerfLAN Endpoint `key:"serf_lan"`
	SerfWAN Endpoint `key:"serf_wan"`
	// RPC is the server port. Only servers listen on it.
	RPC Endpoint `key:"bind_addr"`

	// HTTP, HTTPS and DNS are empty when disabled.
	HTTP        []Listener       `key:"addresses.http"`
	HTTPS       []Listener       `key:"addresses.https"`
	DNS         []netip.AddrPort `key:"addresses.dns"`
	UnixSockets UnixSockets      `key:"unix_sockets."`

	// AdvertiseAddr and AdvertiseAddrWAN are the node's addresses in the catalog.
	AdvertiseAddr    netip.Addr `key:"advertise_addr"`
	AdvertiseAddrWAN netip.Addr `key:"advertise_addr_wan"`
	// AdvertiseFrom is "", "ec2" or "ecs". When it is set, the advertised
	// addresses are invalid until WithMetadata supplies them.
	AdvertiseFrom string `key:"advertise_from"`
	// AdvertisePorts holds the configured overrides, already applied to the endpoints.
	AdvertisePorts    AdvertisePorts `key:"advertise_ports."`
	TranslateWANAddrs bool           `key:"translate_wan_addrs"`

	// Choice explains, for the log, how the advertised address was picked from several. It is otherwise empty.
	Choice string `key:"-"`
}

// Endpoint is a port that peers call: where it listens, and where they are told to find it.
type Endpoint struct {
	Bind      netip.AddrPort
	Advertise netip.AddrPort
}

// AdvertisePorts holds the ports announced to peers. Zero means the port listened on.
type AdvertisePorts struct {
	SerfLAN uint16 `key:"serf_lan"`
	SerfWAN uint16 `key:"serf_wan"`
	Server  uint16 `key:"server"`
}

// Listener is a TCP address or, if Path is set, a Unix socket.
type Listener struct {
	Addr netip.AddrPort
	Path string
}

// Network returns the first argument for net.Listen.
func (l Listener) Network() string {
	if l.Path != "" {
		return "unix"
	}
	return "tcp"
}

// String returns the second argument for net.Listen.
func (l Listener) String() string {
	if l.Path != "" {
		return l.Path
	}
	return l.Addr.String()
}

// WithMetadata returns n advertising addr, and the host's port for each listening
// port found in mapped. advertise_addr_wan and advertise_ports outrank the metadata.
func (n Network) WithMetadata(addr netip.Addr, mapped map[uint16]uint16) Network {
	n.AdvertiseAddr = addr
	if !n.AdvertiseAddrWAN.IsValid() {
		n.AdvertiseAddrWAN = addr
	}
	n.advertise(mapped)
	return n
}

// advertise derives each endpoint's announced address from the node's.
func (n *Network) advertise(mapped map[uint16]uint16) {
	set := func(e *Endpoint, addr netip.Addr, port uint16) {
		if !e.Bind.IsValid() {
			return
		}
		e.Advertise = netip.AddrPortFrom(addr, cmp.Or(port, mapped[e.Bind.Port()], e.Bind.Port()))
	}
	set(&n.SerfLAN, n.AdvertiseAddr, n.AdvertisePorts.SerfLAN)
	set(&n.SerfWAN, n.AdvertiseAddrWAN, n.AdvertisePorts.SerfWAN)
	set(&n.RPC, n.AdvertiseAddr, n.AdvertisePorts.Server)
}
