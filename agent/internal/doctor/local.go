package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"slices"
	"time"

	"example.com/muster/internal/checklist"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/tlsconf"
)

// Port is one that the agent listens on.
type Port struct {
	// Use names it for people, and Setting for the config: "HTTP" and "ports.http".
	Use, Setting string
	Addr         netip.AddrPort
	UDP          bool
	// Guard says what authenticates callers. If it is empty, Risk says what anyone can do and Fix how to stop that.
	Guard, Risk, Fix string
}

// checkPorts finds out whether a stopped agent could open its ports, holding each for an instant.
func (a Agent) checkPorts(ctx context.Context) []checklist.Check {
	var checks []checklist.Check
	errs := make([]error, len(a.Ports))
	if a.Running == nil {
		for i, p := range a.Ports {
			errs[i] = tryPort(p)
		}
	}
	if errors.Join(errs...) != nil && a.runsAlready(ctx) {
		return []checklist.Check{skipped("port", "this agent is running and holds its ports; 'agent doctor' with no config options asks it, and checks more")}
	}
	for i, p := range a.Ports {
		if errs[i] == nil {
			checks = append(checks, ok("port", "%s on %s", p.Use, p.Addr))
			continue
		}
		fix := fmt.Sprintf("stop what holds it, or change %s", p.Setting)
		if errors.Is(errs[i], fs.ErrPermission) {
			fix = fmt.Sprintf("run the agent with the right to open low ports (CAP_NET_BIND_SERVICE), or raise %s", p.Setting)
		} else if tryPort(Port{Addr: netip.AddrPortFrom(p.Addr.Addr(), 0)}) != nil {
			fix = "set bind_addr and client_addr to addresses of this host; an address behind NAT belongs in advertise_addr"
		}
		checks = append(checks, failed("port", fault.New("", "%s cannot listen on %s (%s)", p.Use, p.Addr, fault.Brief(errs[i])).Fix("%s", fix)))
	}
	return checks
}

func (a Agent) runsAlready(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, peerWait)
	defer cancel()
	return a.LAN.Survey != nil && a.LAN.Survey(ctx, a.LAN.Self.Addr).Self
}

func tryPort(p Port) error {
	tcp, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(p.Addr))
	if err != nil {
		return err
	}
	if _ = tcp.Close(); !p.UDP {
		return nil
	}
	udp, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(p.Addr))
	if err != nil {
		return err
	}
	return udp.Close()
}

func advertised(self gossip.Member, peers []peer) checklist.Check {
	if !self.Addr.IsValid() {
		return skipped("address", "the address to advertise is not known")
	}
	remote := slices.IndexFunc(peers, func(p peer) bool { return !p.Self && !p.addr.Addr().IsLoopback() })
	if self.Addr.Addr().IsLoopback() && remote >= 0 {
		return failed("address", fault.New(fault.AdvertiseUnreachable, "this agent advertises the loopback address %s, which %s cannot call", self.Addr, peers[remote].addr).
			Fix("set bind_addr, or advertise_addr, to an address that the other hosts can reach"))
	}
	return ok("address", "advertises %s", self.Addr)
}

// expiryWarning leaves time to roll new certificates out.
const expiryWarning = 30 * 24 * time.Hour

func certificates(certs []tlsconf.Certificate, now time.Time) []checklist.Check {
	var checks []checklist.Check
	for i, c := range certs {
		// One file often serves both RPC and HTTPS.
		if slices.ContainsFunc(certs[:i], func(o tlsconf.Certificate) bool {
			return o.File == c.File && o.Subject == c.Subject && o.NotAfter.Equal(c.NotAfter)
		}) {
			continue
		}
		name, fix := fmt.Sprintf("%q in %s", c.Subject, c.File), "renew it ('agent tls cert create'), and run 'agent reload'"
		if c.CA {
			fix = "roll out a new CA ('agent tls ca create') as docs/security.md describes"
		} else if c.File == "" {
			name, fix = "the auto_encrypt certificate", "it renews by itself once a server with auto_encrypt.allow_tls is in reach"
		}
		// An old CA may linger in a bundle after a rotation.
		replaced := c.CA && slices.ContainsFunc(certs, func(o tlsconf.Certificate) bool {
			return o.CA && o.Use == c.Use && now.After(o.NotBefore) && now.Before(o.NotAfter)
		})
		until := c.NotAfter.UTC().Format(time.RFC3339)
		check := ok("certificate", "%s is valid until %s", name, until)
		switch {
		case now.After(c.NotAfter):
			check = failed("certificate", fault.New(fault.TLSFailed, "%s expired at %s", name, until).Fix("%s", fix))
		case now.Before(c.NotBefore):
			check = failed("certificate", fault.New(fault.TLSFailed, "%s is not valid before %s", name, c.NotBefore.UTC().Format(time.RFC3339)).
				Fix("correct this host's clock, or that of the host that made the certificate"))
		case c.File != "" && c.NotAfter.Sub(now) < expiryWarning:
			check = warning("certificate", fmt.Sprintf("%s expires soon, at %s", name, until), fix)
		}
		if replaced && check.Status == checklist.Failed {
			check = warning("certificate", check.Detail, "take it out of the file once no certificate depends on it")
		}
		checks = append(checks, check)
	}
	return checks
}

// exposure goes by the address that a port is bound to. A firewall may well narrow it further.
func exposure(ports []Port) []checklist.Check {
	var checks []checklist.Check
	for _, p := range ports {
		switch {
		case p.Addr.Addr().IsLoopback():
		case p.Guard != "":
			checks = append(checks, ok("open_port", "%s on %s is guarded by %s", p.Use, p.Addr, p.Guard))
		default:
			checks = append(checks, warning("open_port", fmt.Sprintf("%s on %s is open to the network, unauthenticated: %s", p.Use, p.Addr, p.Risk), p.Fix))
		}
	}
	if len(checks) == 0 {
		checks = append(checks, ok("open_port", "every port listens on loopback only"))
	}
	return checks
}
