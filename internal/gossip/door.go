package gossip

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"slices"

	"example.com/muster/internal/fault"
	"example.com/muster/internal/transport"
)

// Networks are those that may gossip. None means all.
type Networks []netip.Prefix

// Has reports whether an address may gossip.
func (n Networks) Has(addr netip.Addr) bool {
	addr = addr.Unmap().WithZone("")
	return len(n) == 0 || slices.ContainsFunc(n, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// Check says why an address may not.
func (n Networks) Check(addr netip.Addr, wan bool) *fault.Fault {
	if n.Has(addr) {
		return nil
	}
	key := "serf_lan_allowed_cidrs"
	if wan {
		key = "serf_wan_allowed_cidrs"
	}
	return fault.New(fault.AddressNotAllowed, "%s is outside %s", addr, key).Fix("if it belongs in the cluster, add its network to %s on every agent", key)
}

func remoteAddr(conn net.Conn) netip.Addr {
	addr, _ := netip.ParseAddrPort(conn.RemoteAddr().String()) // the zero address is in no network
	return addr.Addr().Unmap()
}

// Admit lets a pool that started Unadmitted meet others.
func (p *Pool) Admit() { p.admitted.Store(true) }

func (p *Pool) awaitingAdmission() *fault.Fault {
	if p.admitted.Load() {
		return nil
	}
	return fault.New(fault.AttestRefused, "this agent has not been admitted yet").Fix("'agent info' says why")
}

// turnAway answers a caller that gets no greeting whatever its key, and reports whether it was one. readErr is from reading its question.
func (p *Pool) turnAway(conn net.Conn, readErr error) bool {
	other, _ := errors.AsType[formError](readErr)
	from := remoteAddr(conn)
	switch f := p.opts.Allowed.Check(from, p.opts.WAN); {
	case f != nil:
		p.notices.Add("address "+from.String(), f)
		_ = writeFrame(conn, formNotAllowed, nil)
	case !p.admitted.Load():
		_ = writeFrame(conn, formNotAdmitted, nil)
	case other.form == formWhere:
		_ = writeFrame(conn, formWhere, append(binary.BigEndian.AppendUint16(nil, p.opts.Self.RPCPort), p.opts.Self.Datacenter...))
	default:
		return false
	}
	return true
}

func formFault(addr netip.AddrPort, form byte) *fault.Fault {
	if form == formNotAllowed {
		return fault.New(fault.AddressNotAllowed, "%s refuses gossip from this agent's address", addr).
			Fix("add this agent's network to serf_lan_allowed_cidrs (or serf_wan_allowed_cidrs) on every agent")
	}
	return fault.New(fault.Refused, "%s is a client that has not been admitted yet", addr).Fix("run 'agent info' there")
}

// Locate finds the RPC port of the server whose gossip or RPC port is at addr. It needs no key, and proves nothing.
func Locate(ctx context.Context, bind netip.Addr, addr netip.AddrPort) (transport.Target, *fault.Fault) {
	const maxDatacenter = 63
	g := greeter{bind: bind}
	var none transport.Target
	var form byte
	var payload []byte
	connected, err := g.connect(ctx, addr, func(conn net.Conn) (err error) {
		if writeFrame(conn, formWhere, nil) != nil {
			return strangerError{}
		}
		form, payload, err = readFrame(conn)
		return err
	})
	stranger, _ := errors.AsType[strangerError](err)
	switch {
	case transport.IsGreeting(stranger.said):
		return transport.Target{Addr: addr}, nil
	case err != nil:
		return none, g.explain(ctx, addr, connected, err)
	case form == formNotAdmitted || form == formNotAllowed:
		return none, formFault(addr, form)
	case form != formWhere || len(payload) < 2 || len(payload) > 2+maxDatacenter:
		return none, fault.New(fault.ReleaseTooOld, "%s runs a release that has no auto_config", addr).Fix("upgrade the servers before the clients")
	}
	port := binary.BigEndian.Uint16(payload)
	if port == 0 {
		return none, fault.New(fault.NoServers, "%s is a client, and only a server can admit this one", addr).Fix("make retry_join find the servers")
	}
	return transport.Target{Addr: netip.AddrPortFrom(addr.Addr(), port), Datacenter: string(payload[2:])}, nil
}
