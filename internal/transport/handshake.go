// Package transport is the server port: a handshake, optionally inside TLS, and then either raft's
// own stream or RPC frames, many calls at once on one connection.
package transport

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/codec"
	"example.com/muster/internal/rpc"
)

// A handshake message is the greeting, a 16-bit length and msgpack. The greeting ends like an
// HTTP request, so that a web server at the wrong address answers at once.
const greeting = "\xF8MUSTER RPC\r\n\r\n"

// Version is the newest protocol that this release speaks, and MinVersion the oldest. Two agents
// use the newest that both have, so servers can be upgraded one at a time.
const (
	Version    = 1
	MinVersion = 1
)

// IsGreeting reports whether these first bytes came from a server port.
func IsGreeting(b []byte) bool { return bytes.HasPrefix(b, []byte(greeting[:8])) }

type stream uint8

const (
	streamRPC stream = iota
	streamRaft
)

// Identity is who is at one end of a connection.
type Identity struct {
	Datacenter string
	// Cluster is empty until there is one.
	Cluster string
	// RaftID is empty for a client.
	RaftID string
}

type offer struct {
	Version, MinVersion uint16
	Stream              stream
	From                Identity
	// To is the raft ID that the caller means to reach. Empty accepts any server.
	To string
}

type verdict struct {
	Version    uint16
	Capability capability.Level `since:"2" codec:",omitempty"`
	// Refusal is empty if the connection is accepted.
	Refusal string
	// WrongServer marks a refusal because the server is not the one that was meant.
	WrongServer bool
}

var errNotRPC = errors.New("the port does not speak Muster's RPC")

// ErrWrongServer means that another server, or one of another cluster, is at the address.
var ErrWrongServer = errors.New("another server is at that address")

func writeHandshake[T any](w io.Writer, msg *T) error {
	frame, err := codec.Append(append([]byte(greeting), 0, 0), msg)
	if err != nil {
		return err
	}
	binary.BigEndian.PutUint16(frame[len(greeting):], uint16(len(frame)-len(greeting)-2))
	_, err = w.Write(frame)
	return err
}

func readHandshake[T any](r io.Reader, msg *T) error {
	head := make([]byte, len(greeting)+2)
	if _, err := io.ReadFull(r, head[:1]); err != nil {
		return err
	}
	if head[0] != greeting[0] {
		return errNotRPC
	}
	if _, err := io.ReadFull(r, head[1:]); err != nil {
		return err
	}
	if !bytes.HasPrefix(head, []byte(greeting)) {
		return errNotRPC
	}
	body := make([]byte, binary.BigEndian.Uint16(head[len(greeting):]))
	if _, err := io.ReadFull(r, body); err != nil {
		return err
	}
	return codec.Decode(body, msg)
}

// judge decides about an offer made to the server self.
func judge(o offer, self Identity, from rpc.Origin) verdict {
	local := o.From.Datacenter == self.Datacenter
	switch {
	case o.Version < MinVersion || o.MinVersion > Version:
		return verdict{Refusal: "the two releases have no protocol version in common; upgrade the older one"}
	case o.To != "" && o.To != self.RaftID:
		return verdict{Refusal: "its raft ID differs", WrongServer: true}
	case local && o.From.Cluster != "" && self.Cluster != "" && o.From.Cluster != self.Cluster:
		return verdict{Refusal: "it belongs to another cluster", WrongServer: true}
	case o.Stream == streamRaft && (!local || self.Cluster == "" || o.From.Cluster != self.Cluster):
		return verdict{Refusal: "it has not joined this cluster yet"}
	case o.Stream == streamRaft && !from.Server:
		return verdict{Refusal: "only servers may speak raft"}
	case o.Stream > streamRaft:
		return verdict{Refusal: "it does not know this kind of stream; upgrade it"}
	}
	return verdict{Version: min(o.Version, Version), Capability: capability.Current}
}
