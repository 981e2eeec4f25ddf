// Package rpc declares typed calls between agents and the envelope that carries them.
// Bodies stay encoded from caller to handler, so a server forwards them without decoding.
package rpc

import (
	"context"
	"crypto/sha256"
	"net/netip"
	"time"

	"example.com/muster/internal/capability"
)

// Caller runs a request wherever it belongs. Servers and clients both implement it.
type Caller interface {
	Call(ctx context.Context, req *Request) (*Response, error)
}

// CallerFunc adapts a function to Caller.
type CallerFunc func(ctx context.Context, req *Request) (*Response, error)

// Call calls f.
func (f CallerFunc) Call(ctx context.Context, req *Request) (*Response, error) { return f(ctx, req) }

// Consistency says which server may answer a read.
type Consistency uint8

const (
	// Default reads come from the leader and see every write acknowledged before they began.
	Default Consistency = iota
	// Stale reads come from any server, leader or not.
	Stale
	// Consistent reads also confirm leadership with a majority, so they assume nothing about clocks.
	Consistent
)

// Options are the settings that every call shares.
type Options struct {
	// Datacenter is empty for the local one.
	Datacenter  string
	Token       string
	Consistency Consistency
	// MinIndex makes a read wait for a result with a higher index, for at most MaxWait.
	MinIndex uint64
	MaxWait  time.Duration
	// MaxStale sends a stale read to the leader when the server has been out of touch for longer.
	MaxStale time.Duration
}

// Request is one call. Callers must not change it while it is in flight.
type Request struct {
	Method string
	// Write forbids a retry unless the first attempt certainly had no effect, or the call has an ID.
	Write bool
	ID    WriteID
	// Resent is set on every copy of an identified write that follows one whose answer was lost.
	Resent bool
	// Needs is the lowest level of server that can read all of the call. It is sent to none below that.
	Needs capability.Level
	Options
	// Have is the digest of a result that the caller holds. An equal result comes back without its body.
	Have Digest
	// Forwarded is set by a follower that passes the call to its leader, so that it cannot loop.
	Forwarded bool
	// Accepts lets a large response come as Parts.
	Accepts Form
	// For is the agent whose call a server passes on. It is believed only from a server.
	For  netip.Addr
	Body []byte
	// From is filled in by the receiving side and never travels.
	From Origin
}

// Origin describes the connection that a request arrived on. It is zero for a call made in-process.
type Origin struct {
	Addr netip.Addr
	// Server says that the peer is a server, as far as the TLS settings can prove it.
	Server bool
	// RaftID is the calling server's.
	RaftID string
	// Unverified marks a peer with no certificate where one is required. It may only ask for one.
	Unverified bool
}

// Meta describes a result.
type Meta struct {
	Index       uint64
	LastContact time.Duration
	KnownLeader bool
	// Filtered says that ACLs removed part of the result.
	Filtered bool
	// Digest identifies the body of a read. It is zero for results that are not repeatable.
	Digest Digest
	// AsOf is a raft index at which the whole state gave this result. It is zero where Digest is, and from release 0.1.0.
	AsOf uint64
}

// Response is a successful call's result. Its Body may be shared and must not be changed.
type Response struct {
	Meta
	// Unchanged says that Body was left out because it matches Request.Have.
	Unchanged bool
	// Leader is the raft ID of the leader when another server had to forward the call to it.
	Leader string
	// Mark comes with a write or a ping, from a cluster that remembers writes. See WriteID.After.
	Mark uint64
	Body []byte
	// Parts replaces Body, and only if Request.Accepts allows it.
	Parts *Parts
}

// Digest identifies an encoded result by its content.
type Digest [16]byte

// DigestOf returns the digest of an encoded result.
func DigestOf(body []byte) Digest {
	sum := sha256.Sum256(body)
	return Digest(sum[:len(Digest{})])
}
