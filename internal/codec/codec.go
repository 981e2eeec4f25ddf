// Package codec is the one msgpack encoding used for RPC bodies, raft entries and snapshots.
// Structs are written as maps keyed by field name, so fields can be added without breaking older readers.
package codec

import (
	"fmt"
	"io"
	"slices"
	"sync"

	msgpack "github.com/hashicorp/go-msgpack/v2/codec"
)

const (
	maxDepth       = 64
	maxPooledBytes = 64 << 10
)

var handle = newHandle()

func newHandle() *msgpack.MsgpackHandle {
	h := &msgpack.MsgpackHandle{WriteExt: true}
	// Sorted map keys make equal values encode to equal bytes, which result digests rely on.
	h.Canonical = true
	h.MaxDepth = maxDepth
	// JSON tags describe the HTTP API; a field hidden there must still be stored.
	h.TypeInfos = msgpack.NewTypeInfos([]string{"codec"})
	return h
}

type encoder struct {
	enc *msgpack.Encoder
	buf []byte
}

var (
	encoders = sync.Pool{New: func() any { return &encoder{enc: msgpack.NewEncoderBytes(new([]byte), handle)} }}
	decoders = sync.Pool{New: func() any { return msgpack.NewDecoderBytes([]byte{}, handle) }}
)

// Append encodes v after prefix, into a new slice.
func Append[T any](prefix []byte, v *T) ([]byte, error) { return Extend(slices.Clip(prefix), v) }

// Extend is Append that, like the built-in append, uses any room in dst.
func Extend[T any](dst []byte, v *T) ([]byte, error) { return extend(dst, v) }

// extend and decode are not generic, so that the program has one copy of each and not one for every type.
func extend(dst []byte, v any) ([]byte, error) {
	e := encoders.Get().(*encoder)
	e.buf = e.buf[:0]
	e.enc.ResetBytes(&e.buf)
	if err := e.enc.Encode(v); err != nil {
		return nil, fmt.Errorf("encoding %T: %w", v, err)
	}
	out := append(dst, e.buf...)
	if cap(e.buf) <= maxPooledBytes {
		encoders.Put(e)
	}
	return out, nil
}

// Encode returns the encoding of v.
func Encode[T any](v *T) ([]byte, error) { return Append(nil, v) }

// Decode reads data into v. The result shares no memory with data.
func Decode[T any](data []byte, v *T) error { return decode(data, v) }

func decode(data []byte, v any) error {
	if len(data) == 0 {
		return fmt.Errorf("decoding %T: %w", v, io.ErrUnexpectedEOF)
	}
	d := decoders.Get().(*msgpack.Decoder)
	d.ResetBytes(data)
	if err := d.Decode(v); err != nil {
		return fmt.Errorf("decoding %T: %w", v, err)
	}
	d.ResetBytes([]byte{})
	decoders.Put(d)
	return nil
}
