package model

import "bytes"

// Bytes is a byte slice that may be large. Its JSON and its msgpack are those of []byte.
//
// The msgpack decoder grows a plain []byte by a fixed step, which takes time quadratic in its
// length. It hands a BinaryUnmarshaler the input itself.
type Bytes []byte

// MarshalBinary returns b.
func (b Bytes) MarshalBinary() ([]byte, error) { return b, nil }

// UnmarshalBinary copies data.
func (b *Bytes) UnmarshalBinary(data []byte) error {
	*b = bytes.Clone(data)
	return nil
}
