package fault

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"
)

// wsaConnRefused is Winsock's ECONNREFUSED, which package syscall does not map.
const wsaConnRefused = syscall.Errno(10061)

// IsRefused reports whether a dial failed because nothing listens at the address.
func IsRefused(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, wsaConnRefused)
}

// IsTimeout reports whether err is a deadline that passed.
func IsTimeout(err error) bool {
	return errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.DeadlineExceeded)
}

// Brief words a network error without the addresses that package net repeats in it.
func Brief(err error) string {
	if IsRefused(err) {
		return "connection refused"
	}
	if IsTimeout(err) {
		return "timed out"
	}
	if call, ok := errors.AsType[*os.SyscallError](err); ok {
		return call.Err.Error()
	}
	return err.Error()
}

// Dialer returns a dialer whose connections to target come from bind where they can, so that
// firewalls see the address that this agent is known by.
func Dialer(bind netip.Addr, target netip.AddrPort) *net.Dialer {
	d, to := &net.Dialer{}, target.Addr()
	if bind.IsValid() && !bind.IsUnspecified() && bind.Is4() == to.Is4() && bind.IsLoopback() == to.IsLoopback() {
		d.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(bind, 0))
	}
	return d
}
