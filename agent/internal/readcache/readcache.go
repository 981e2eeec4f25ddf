// Package readcache saves an agent from fetching and rendering the same result again and again.
//
// A Cache changes nothing that a caller can observe: every read still asks a server. Views trade
// that for speed: they answer from memory, which a background read keeps fresh. Both get their
// results from a Store, which holds each once, however many tokens it was given to.
package readcache

import (
	"bytes"
	"fmt"

	"example.com/muster/internal/piece"
	"example.com/muster/internal/rpc"
)

// entryOverhead stands for the bookkeeping of one kept result.
const entryOverhead = 512

// Limits bound what is kept for nobody in particular.
type Limits struct {
	Entries int
	Bytes   int
}

// Format turns responses into the values to keep. Its functions may run on another goroutine, after the call that
// supplied them has returned.
type Format[V any] struct {
	// Whole renders a body, and estimates the value's size in bytes.
	Whole func(body []byte) (value V, size int, err error)
	// Piece, if set, renders some rows of a long list, given as a list of their own. Join makes the value of those
	// renderings, without copying them. A change then costs only the pieces that it touches.
	Piece func(body []byte) ([]byte, error)
	Join  func(pieces [][]byte) V
}

// piece is what is kept of a step: its rendering, or else its rows.
func (f Format[V]) piece(s piece.Step) ([]byte, error) {
	if f.Piece == nil {
		// The part that holds them must not stay alive for one piece.
		return bytes.Clone(s.Data), nil
	}
	return f.Piece(s.List())
}

// contained confines a panic in rendering to the reads that need the value, as the HTTP server would.
func contained(render func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("rendering a result panicked: %v", p)
		}
	}()
	return render()
}

// Key tells apart reads whose values may differ.
type Key struct {
	method, datacenter, token, body, shape string
}

// KeyOf returns the key of req. Shape names everything else that its rendering depends on.
func KeyOf(req *rpc.Request, shape string) Key {
	return Key{req.Method, req.Datacenter, req.Token, string(req.Body), shape}
}

// Size is the memory that the key holds on to.
func (k Key) Size() int {
	return len(k.method) + len(k.datacenter) + len(k.token) + len(k.body) + len(k.shape)
}

// repeatable reports whether the result follows from the state alone. Only those can be waited on.
func repeatable(m rpc.Meta) bool { return m.Digest != rpc.Digest{} }
