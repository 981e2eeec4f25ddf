// Package readcache saves an agent from fetching and rendering the same result again and again.
//
// A Cache changes nothing that a caller can observe: every read still asks a server. Views trade
// that for speed: they answer from memory, which a background read keeps fresh.
package readcache

import (
	"fmt"

	"example.com/muster/internal/rpc"
)

// entryOverhead stands for the bookkeeping of one kept result.
const entryOverhead = 512

// Limits bound what is kept for nobody in particular. Results that a blocked caller waits on are extra.
type Limits struct {
	Entries int
	Bytes   int
}

// Render turns the body of a response into the value to keep, and estimates its size in bytes.
// It may run on another goroutine, after the call that supplied it has returned.
type Render[V any] func(body []byte) (value V, size int, err error)

// run confines a panic to the reads that need this value, as the HTTP server would.
func (r Render[V]) run(body []byte) (value V, size int, err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("rendering a result panicked: %v", p)
		}
	}()
	return r(body)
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
