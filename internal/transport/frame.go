package transport

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/rpc"
)

// A frame is a 32-bit payload length, a kind, a 32-bit call ID and the payload.
const headerSize = 9

type kind uint8

const (
	kindRequest kind = iota
	kindResponse
	kindError
	// kindCancel frees a blocked read whose caller has gone.
	kindCancel
	kindPing
	kindPong
	// kindGoAway asks the caller to send no new calls, so that a stopping server cuts none off.
	kindGoAway
)

type frame struct {
	kind    kind
	id      uint32
	payload []byte
}

// oversize is a frame past the limit. Its payload has not been read.
type oversize struct{ size, limit uint32 }

func (e oversize) Error() string {
	return fmt.Sprintf("an RPC message of %d bytes is over the limit of %d", e.size, e.limit)
}

// trustedSize is how much is allocated on the strength of a length alone.
const trustedSize = 1 << 20

func readFrame(r *bufio.Reader, limit uint32) (frame, error) {
	head, err := r.Peek(headerSize)
	if err != nil {
		return frame{}, err
	}
	size, f := binary.BigEndian.Uint32(head), frame{kind: kind(head[4]), id: binary.BigEndian.Uint32(head[5:])}
	_, _ = r.Discard(headerSize)
	switch {
	case size > limit:
		err = oversize{size, limit}
	case size <= trustedSize:
		f.payload = make([]byte, size)
		_, err = io.ReadFull(r, f.payload)
	default:
		var buf bytes.Buffer
		_, err = io.CopyN(&buf, r, int64(size))
		f.payload = buf.Bytes()
	}
	return f, err
}

// The envelopes are a length-prefixed run of fields and then the body. A later release may add
// fields at the end of the run: an older reader skips them, and a newer one reads zeros for absent ones.

const (
	flagWrite = 1 << iota
	flagForwarded
)

const (
	flagKnownLeader = 1 << iota
	flagFiltered
	flagUnchanged
)

func flag(bit uint64, on bool) uint64 {
	if on {
		return bit
	}
	return 0
}

func appendText[T string | []byte](b []byte, s T) []byte {
	return append(binary.AppendUvarint(b, uint64(len(s))), s...)
}

func appendDigest(b []byte, d *rpc.Digest) []byte {
	if *d == (rpc.Digest{}) {
		return append(b, 0)
	}
	return appendText(b, d[:])
}

func appendRequest(b []byte, r *rpc.Request) []byte {
	start := len(b)
	b = append(b, 0, 0, 0, 0)
	b = binary.AppendUvarint(b, flag(flagWrite, r.Write)|flag(flagForwarded, r.Forwarded))
	b = appendText(appendText(appendText(b, r.Method), r.Datacenter), r.Token)
	for _, n := range [...]uint64{uint64(r.Consistency), r.MinIndex, uint64(r.MaxWait), uint64(r.MaxStale)} {
		b = binary.AppendUvarint(b, n)
	}
	return closeFields(binary.AppendUvarint(appendDigest(b, &r.Have), uint64(r.Needs)), start, r.Body)
}

func appendResponse(b []byte, r *rpc.Response) []byte {
	start := len(b)
	b = append(b, 0, 0, 0, 0)
	b = binary.AppendUvarint(b, flag(flagKnownLeader, r.KnownLeader)|flag(flagFiltered, r.Filtered)|flag(flagUnchanged, r.Unchanged))
	b = binary.AppendUvarint(binary.AppendUvarint(b, r.Index), uint64(r.LastContact))
	return closeFields(appendText(appendDigest(b, &r.Digest), r.Leader), start, r.Body)
}

func closeFields(b []byte, start int, body []byte) []byte {
	binary.BigEndian.PutUint32(b[start:], uint32(len(b)-start-4))
	return append(b, body...)
}

func appendError(b []byte, err error) []byte {
	return append(append(b, byte(rpc.CodeOf(err))), err.Error()...)
}

var errMalformed = errors.New("malformed RPC frame")

type fields struct {
	rest []byte
	err  error
}

func openFields(payload []byte) (f fields, body []byte) {
	if len(payload) < 4 || uint64(binary.BigEndian.Uint32(payload)) > uint64(len(payload)-4) {
		return fields{err: errMalformed}, nil
	}
	end := 4 + int(binary.BigEndian.Uint32(payload))
	return fields{rest: payload[4:end]}, payload[end:]
}

func (f *fields) number() uint64 {
	if len(f.rest) == 0 {
		return 0
	}
	n, size := binary.Uvarint(f.rest)
	if size <= 0 {
		f.rest, f.err = nil, errMalformed
		return 0
	}
	f.rest = f.rest[size:]
	return n
}

func (f *fields) bytes() []byte {
	n := f.number()
	if n > uint64(len(f.rest)) {
		f.rest, f.err = nil, errMalformed
		return nil
	}
	b := f.rest[:n]
	f.rest = f.rest[n:]
	return b
}

func parseRequest(payload []byte) (*rpc.Request, error) {
	f, body := openFields(payload)
	flags := f.number()
	r := &rpc.Request{Write: flags&flagWrite != 0, Forwarded: flags&flagForwarded != 0, Body: body}
	r.Method, r.Datacenter, r.Token = string(f.bytes()), string(f.bytes()), string(f.bytes())
	consistency := f.number()
	r.Consistency, r.MinIndex = rpc.Consistency(consistency), f.number()
	r.MaxWait, r.MaxStale = time.Duration(f.number()), time.Duration(f.number())
	copy(r.Have[:], f.bytes())
	r.Needs = capability.Level(f.number())
	if consistency > uint64(rpc.Consistent) {
		return nil, errMalformed
	}
	return r, f.err
}

func parseResponse(f frame) (*rpc.Response, error) {
	if f.kind == kindError && len(f.payload) > 0 {
		return nil, &rpc.Error{Code: rpc.Code(f.payload[0]), Message: string(f.payload[1:])}
	}
	in, body := openFields(f.payload)
	flags := in.number()
	r := &rpc.Response{Unchanged: flags&flagUnchanged != 0, Body: body}
	r.KnownLeader, r.Filtered = flags&flagKnownLeader != 0, flags&flagFiltered != 0
	r.Index, r.LastContact = in.number(), time.Duration(in.number())
	copy(r.Digest[:], in.bytes())
	r.Leader = string(in.bytes())
	return r, in.err
}
