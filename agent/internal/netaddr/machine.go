// Package netaddr finds this machine's addresses: by template, or by a fixed rule.
package netaddr

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"

	"github.com/hashicorp/go-sockaddr"
)

// Interface is a network interface and its addresses.
type Interface struct {
	Name  string
	Flags net.Flags
	Addrs []netip.Prefix
}

// Machine is the source of facts about the network. Neither function is called unless its answer is needed.
type Machine struct {
	Interfaces func() ([]Interface, error)
	// DefaultRoute names the interface that carries the default route, or returns "".
	DefaultRoute func() string
}

// System returns a Machine that asks the operating system, once.
func System() Machine {
	return Machine{Interfaces: sync.OnceValues(systemInterfaces), DefaultRoute: sync.OnceValue(systemDefaultRoute)}
}

// Static returns a Machine with fixed answers.
func Static(defaultRoute string, interfaces ...Interface) Machine {
	return Machine{
		Interfaces:   func() ([]Interface, error) { return interfaces, nil },
		DefaultRoute: func() string { return defaultRoute },
	}
}

func systemInterfaces() ([]Interface, error) {
	all, err := net.Interfaces()
	if err != nil {
		return nil, fmt.Errorf("listing network interfaces: %w", err)
	}
	var out []Interface
	for _, in := range all {
		addrs, err := in.Addrs()
		if err != nil {
			continue // Container hosts remove interfaces at any moment.
		}
		found := Interface{Name: in.Name, Flags: in.Flags}
		for _, a := range addrs {
			if p, err := netip.ParsePrefix(a.String()); err == nil {
				found.Addrs = append(found.Addrs, p)
			}
		}
		out = append(out, found)
	}
	return out, nil
}

func systemDefaultRoute() string {
	if runtime.GOOS == "linux" {
		// go-sockaddr would run ip(8), which small container images lack.
		table, err := os.ReadFile("/proc/net/route")
		if err != nil {
			return ""
		}
		return defaultRouteIn(string(table))
	}
	routes, err := sockaddr.NewRouteInfo()
	if err != nil {
		return ""
	}
	name, err := routes.GetDefaultInterfaceName()
	if err != nil {
		return ""
	}
	return name
}

// defaultRouteIn finds the default route with the lowest metric in the text of /proc/net/route.
func defaultRouteIn(table string) string {
	const (
		colName, colDestination, colMetric, colMask = 0, 1, 6, 7
		anywhere                                    = "00000000"
	)
	best, bestMetric := "", 0
	for line := range strings.Lines(table) {
		f := strings.Fields(line)
		if len(f) <= colMask || f[colDestination] != anywhere || f[colMask] != anywhere {
			continue
		}
		if metric, err := strconv.Atoi(f[colMetric]); err == nil && (best == "" || metric < bestMetric) {
			best, bestMetric = f[colName], metric
		}
	}
	return best
}

// Describe lists the machine's addresses, for an error that asks the operator to pick one.
func (m Machine) Describe() string {
	interfaces, err := m.Interfaces()
	if err != nil {
		return err.Error()
	}
	var parts []string
	for _, in := range interfaces {
		for _, p := range in.Addrs {
			switch {
			case p.Addr().Is6() && p.Addr().IsLinkLocalUnicast():
			case in.Flags&net.FlagUp == 0:
				parts = append(parts, fmt.Sprintf("%s (%s, down)", p.Addr(), in.Name))
			default:
				parts = append(parts, fmt.Sprintf("%s (%s)", p.Addr(), in.Name))
			}
		}
	}
	if len(parts) == 0 {
		return "this machine has no addresses"
	}
	return "this machine has " + strings.Join(parts, ", ")
}
