package consuldata

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
)

// The bounds of a record that is decoded. One byte of input can become a whole struct, so values count too.
const (
	maxRecordBytes  = 64 << 20
	maxRecordValues = 1 << 18
)

// framer finds where each msgpack value ends. A snapshot's records have no lengths, and the decoder would
// take memory on the word of those inside them.
type framer struct {
	in  *bufio.Reader
	buf bytes.Buffer
}

// next returns the next value, which is good until the next call. Unless keep is set it only passes over it.
func (f *framer) next(keep bool) ([]byte, error) {
	f.buf.Reset()
	for pending, seen := uint64(1), uint64(0); pending > 0; pending, seen = pending-1, seen+1 {
		// No header is longer, and the input may end with a shorter one.
		head, err := f.in.Peek(5)
		size, children, ok := extent(head)
		if !ok {
			return nil, cutOff(err)
		}
		pending += children
		switch {
		case head[0] == 0xc1 || pending > 1<<40:
			return nil, errors.New("it is not msgpack")
		case !keep:
			_, err = io.CopyN(io.Discard, f.in, size)
		case int64(f.buf.Len())+size > maxRecordBytes || seen+pending > maxRecordValues:
			return nil, fmt.Errorf("it has more than %d bytes or %d values", maxRecordBytes, maxRecordValues)
		default:
			_, err = io.CopyN(&f.buf, f.in, size)
		}
		if err != nil {
			return nil, cutOff(err)
		}
	}
	return f.buf.Bytes(), nil
}

func cutOff(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// extent returns the size of the value that head begins, without the values inside it, and how many those are.
// It reports false if head is too short to tell.
func extent(head []byte) (size int64, children uint64, ok bool) {
	if len(head) == 0 {
		return 0, 0, false
	}
	// The type byte is followed by a length of so many bytes, and then by so many fixed ones.
	var lengthBytes, fixed int
	var perItem uint64
	switch b := head[0]; {
	case b >= 0x80 && b <= 0x8f: // short map
		return 1, 2 * uint64(b&0x0f), true
	case b >= 0x90 && b <= 0x9f: // short array
		return 1, uint64(b & 0x0f), true
	case b >= 0xa0 && b <= 0xbf: // short string
		fixed = int(b & 0x1f)
	case b >= 0xc4 && b <= 0xc6: // binary
		lengthBytes = 1 << (b - 0xc4)
	case b >= 0xc7 && b <= 0xc9: // extension
		lengthBytes, fixed = 1<<(b-0xc7), 1
	case b >= 0xca && b <= 0xd3: // numbers
		fixed = 1 << (b & 3)
	case b >= 0xd4 && b <= 0xd8: // short extension
		fixed = 1 + 1<<(b-0xd4)
	case b >= 0xd9 && b <= 0xdb: // string
		lengthBytes = 1 << (b - 0xd9)
	case b >= 0xdc && b <= 0xdf: // array, map
		lengthBytes, perItem = 2<<(b&1), 1+uint64(b>>1&1)
	}
	if len(head) <= lengthBytes {
		return 0, 0, false
	}
	var length uint64
	for _, b := range head[1 : 1+lengthBytes] {
		length = length<<8 | uint64(b)
	}
	if size = int64(1 + lengthBytes + fixed); perItem > 0 {
		return size, length * perItem, true
	}
	return size + int64(length), 0, true
}
