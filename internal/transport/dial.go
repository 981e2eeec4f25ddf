package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/rpc"
	"example.com/muster/internal/tlsconf"
)

const connectWait = 3 * time.Second

// Target is a server to connect to.
type Target struct {
	Addr netip.AddrPort
	// RaftID, if set, makes any other server at Addr refuse.
	RaftID     string
	Datacenter string
}

// Dialer opens connections to servers.
type Dialer struct {
	Bind netip.Addr
	TLS  *tlsconf.Configurator
	// Self is asked at each dial, since the cluster becomes known later.
	Self func() Identity
	// MaxResponse bounds one reply. Zero means 256 MiB.
	MaxResponse uint32
}

// DialError is a connection that was never made, so nothing sent on it had any effect.
type DialError struct {
	Addr netip.AddrPort
	Err  error
}

func (e *DialError) Error() string {
	return fmt.Sprintf("cannot connect to the server at %s: %s", e.Addr, fault.Brief(e.Err))
}

// Unwrap gives the code that allows a retry, and the cause.
func (e *DialError) Unwrap() []error {
	return []error{&rpc.Error{Code: rpc.Unreachable}, e.Err}
}

// Raft opens a stream for raft's own protocol.
func (d *Dialer) Raft(ctx context.Context, t Target) (net.Conn, error) {
	conn, _, err := d.dial(ctx, t, streamRaft)
	return conn, err
}

// dial also returns the level that the server announces.
func (d *Dialer) dial(ctx context.Context, t Target, kind stream) (net.Conn, capability.Level, error) {
	ctx, cancel := context.WithTimeout(ctx, connectWait)
	defer cancel()
	raw, err := fault.Dialer(d.Bind, t.Addr).DialContext(ctx, "tcp", t.Addr.String())
	if err != nil {
		return nil, 0, &DialError{t.Addr, err}
	}
	conn := raw
	if cfg := d.TLS.OutgoingRPC(t.Datacenter); cfg != nil {
		conn = tls.Client(raw, cfg)
	}
	release := context.AfterFunc(ctx, func() { _ = raw.SetDeadline(time.Now()) })
	var v verdict
	err = d.greet(conn, t, kind, &v)
	if !release() && err == nil {
		err = ctx.Err()
	}
	if err != nil {
		_ = raw.Close()
		return nil, 0, &DialError{t.Addr, err}
	}
	return conn, capability.Announced(v.Capability), nil
}

func (d *Dialer) greet(conn net.Conn, t Target, kind stream, v *verdict) error {
	sendErr := writeHandshake(conn, &offer{Version: Version, MinVersion: MinVersion, Stream: kind, From: d.Self(), To: t.RaftID})
	// Even after a failed write, the read may hold the TLS alert that says why.
	err := readHandshake(conn, v)
	if header, ok := errors.AsType[tls.RecordHeaderError](sendErr); ok {
		if header.RecordHeader[0] == greeting[0] {
			return tlsconf.ErrPlainText
		}
		return errNotRPC
	}
	switch {
	case err != nil:
		return err
	case v.WrongServer:
		return fmt.Errorf("%w: %s", ErrWrongServer, v.Refusal)
	case v.Refusal != "":
		return errors.New("refused: " + v.Refusal)
	}
	return sendErr
}

// Probe connects, shakes hands and hangs up.
func (d *Dialer) Probe(ctx context.Context, t Target) error {
	conn, _, err := d.dial(ctx, t, streamRPC)
	if err != nil {
		return err
	}
	_ = conn.Close()
	return nil
}
