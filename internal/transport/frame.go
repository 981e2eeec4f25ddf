package transport

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net/netip"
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
	// kindCancel ends a read, or the parts of a response, whose caller has gone.
	kindCancel
	kindPing
	kindPong
	// kindGoAway asks the caller to send no new calls, so that a stopping server cuts none off.
	kindGoAway
	// kindPull lets the server send one more kindPart of a response. Release 0.1.0 is sent neither.
	kindPull
	kindPart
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

func (e oversize) refusal() error {
	return rpc.Errorf(rpc.TooLarge, "%v; ask for less, or raise limits.rpc_max_frame_size", e)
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
	// flagPulls marks a caller that knows kindPull.
	flagPulls
	flagResent
)

const (
	flagKnownLeader = 1 << iota
	flagFiltered
	flagUnchanged
	flagPatch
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

// appendRequest, like appendResponse, leaves the body to its caller.
func appendRequest(b []byte, r *rpc.Request) []byte {
	start := len(b)
	b = append(b, 0, 0, 0, 0)
	b = binary.AppendUvarint(b, flag(flagWrite, r.Write)|flag(flagForwarded, r.Forwarded)|flag(flagResent, r.Resent)|flagPulls)
	b = appendText(appendText(appendText(b, r.Method), r.Datacenter), r.Token)
	for _, n := range [...]uint64{uint64(r.Consistency), r.MinIndex, uint64(r.MaxWait), uint64(r.MaxStale)} {
		b = binary.AppendUvarint(b, n)
	}
	b = binary.AppendUvarint(appendDigest(b, &r.Have), uint64(r.Needs))
	b = appendText(binary.AppendUvarint(b, uint64(r.Accepts)), r.For.AsSlice())
	if r.Identified() {
		b = appendText(binary.AppendUvarint(b, r.ID.After), r.ID.Nonce[:])
	}
	return closeFields(b, start)
}

func appendResponse(b []byte, r *rpc.Response) []byte {
	start := len(b)
	b = append(b, 0, 0, 0, 0)
	b = binary.AppendUvarint(b, flag(flagKnownLeader, r.KnownLeader)|flag(flagFiltered, r.Filtered)|flag(flagUnchanged, r.Unchanged)|
		flag(flagPatch, r.Parts != nil && r.Parts.Patch))
	b = binary.AppendUvarint(binary.AppendUvarint(b, r.Index), uint64(r.LastContact))
	b = binary.AppendUvarint(appendText(appendDigest(b, &r.Digest), r.Leader), r.AsOf)
	var parts [3]int
	if p := r.Parts; p != nil {
		parts = [...]int{int(p.Form), p.Size, p.Total}
	}
	for _, n := range parts {
		b = binary.AppendUvarint(b, uint64(n))
	}
	return closeFields(binary.AppendUvarint(b, r.Mark), start)
}

func closeFields(b []byte, start int) []byte {
	binary.BigEndian.PutUint32(b[start:], uint32(len(b)-start-4))
	return b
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

// parseRequest also reports whether the caller knows kindPull.
func parseRequest(payload []byte) (_ *rpc.Request, pulls bool, _ error) {
	f, body := openFields(payload)
	flags := f.number()
	r := &rpc.Request{Write: flags&flagWrite != 0, Forwarded: flags&flagForwarded != 0, Resent: flags&flagResent != 0, Body: body}
	r.Method, r.Datacenter, r.Token = string(f.bytes()), string(f.bytes()), string(f.bytes())
	consistency := f.number()
	r.Consistency, r.MinIndex = rpc.Consistency(consistency), f.number()
	r.MaxWait, r.MaxStale = time.Duration(f.number()), time.Duration(f.number())
	copy(r.Have[:], f.bytes())
	r.Needs = capability.Level(f.number())
	r.Accepts = rpc.Form(min(f.number(), uint64(rpc.Pieces)))
	r.For, _ = netip.AddrFromSlice(f.bytes())
	if r.ID.After = f.number(); r.Identified() && copy(r.ID.Nonce[:], f.bytes()) < len(r.ID.Nonce) {
		return nil, false, errMalformed
	}
	if consistency > uint64(rpc.Consistent) {
		return nil, false, errMalformed
	}
	return r, flags&flagPulls != 0, f.err
}

// parseResponse leaves the Stream of any Parts to its caller.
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
	r.Leader, r.AsOf = string(in.bytes()), in.number()
	if form, size, total := in.number(), in.number(), in.number(); form != 0 {
		if form > uint64(rpc.Pieces) || size == 0 || max(size, total) > math.MaxInt32 {
			return nil, errMalformed
		}
		r.Parts = &rpc.Parts{Form: rpc.Form(form), Size: int(size), Total: int(total), Patch: flags&flagPatch != 0}
	}
	r.Mark = in.number()
	return r, in.err
}
