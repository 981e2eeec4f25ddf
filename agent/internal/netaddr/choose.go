package netaddr

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
)

// Choice is the address picked to advertise.
type Choice struct {
	Addr netip.Addr
	// Why is empty when there was one obvious candidate.
	Why string
}

type candidate struct {
	addr  netip.Addr
	iface string
}

func (c candidate) String() string { return fmt.Sprintf("%s (%s)", c.addr, c.iface) }

// Choose picks the address to advertise for an agent that listens on all of them:
// a private IPv4 address or, if ipv6 is set, a routable IPv6 address. Of several it
// passes over those that only this machine can reach, then prefers the interface
// with the default route, then takes the first that the system lists.
func (m Machine) Choose(ipv6 bool) (Choice, error) {
	interfaces, err := m.Interfaces()
	if err != nil {
		return Choice{}, err
	}
	kind, eligible := "private IPv4", isPrivateIPv4
	if ipv6 {
		kind, eligible = "routable IPv6", func(a netip.Addr) bool { return a.Is6() && a.IsGlobalUnicast() }
	}
	var all []candidate
	for _, in := range interfaces {
		if in.Flags&net.FlagUp == 0 || in.Flags&net.FlagLoopback != 0 {
			continue
		}
		for _, p := range in.Addrs {
			if eligible(p.Addr()) {
				all = append(all, candidate{p.Addr(), in.Name})
			}
		}
	}
	if len(all) == 0 {
		return Choice{}, fmt.Errorf("found no %s address; %s", kind, m.Describe())
	}
	if len(all) == 1 && !hostOnly(all[0]) {
		return Choice{Addr: all[0].addr}, nil
	}

	best, reason := m.rank(all)
	why := fmt.Sprintf("chose %s because %s", best, reason)
	var others []string
	for _, c := range all {
		if c != best {
			others = append(others, c.String())
		}
	}
	if len(others) > 0 {
		why += "; passed over " + strings.Join(others, ", ")
	}
	return Choice{Addr: best.addr, Why: why}, nil
}

func (m Machine) rank(all []candidate) (best candidate, reason string) {
	shared := slices.DeleteFunc(slices.Clone(all), hostOnly)
	switch len(shared) {
	case 0:
		return all[0], "there is nothing better, though other machines probably cannot reach it"
	case 1:
		return shared[0], "the rest belong to container or virtual machine networks"
	}
	route := m.DefaultRoute()
	if i := slices.IndexFunc(shared, func(c candidate) bool { return c.iface == route }); i >= 0 {
		return shared[i], "its interface carries the default route"
	}
	return shared[0], "the system lists it first"
}

// isPrivateIPv4 covers RFC 1918 and the other reserved ranges that networks are really numbered from.
func isPrivateIPv4(a netip.Addr) bool {
	if !a.Is4() {
		return false
	}
	reserved := []string{
		"100.64.0.0/10", "192.0.0.0/24", "192.0.2.0/24", "198.18.0.0/15", "198.51.100.0/24", "203.0.113.0/24", "240.0.0.0/4",
	}
	return a.IsPrivate() || slices.ContainsFunc(reserved, func(p string) bool { return netip.MustParsePrefix(p).Contains(a) })
}

// hostOnly reports whether other machines are unlikely to reach c.
func hostOnly(c candidate) bool {
	// VirtualBox and QEMU give every guest this address, on the default route.
	if c.addr == netip.AddrFrom4([4]byte{10, 0, 2, 15}) {
		return true
	}
	bridges := []string{
		"docker", "br-", "podman", "nomad", "cni", "flannel", "cali", "cilium", "kube-", "virbr", "lxcbr", "lxdbr",
		"vboxnet", "vmnet", "vEthernet (nat", "vEthernet (WSL", "vEthernet (Default Switch",
	}
	return slices.ContainsFunc(bridges, func(prefix string) bool { return strings.HasPrefix(c.iface, prefix) })
}
