package dispatch

import (
	"crypto/sha256"
	"slices"
	"sort"
	"sync/atomic"
	"weak"

	"example.com/muster/internal/codec"
	"example.com/muster/internal/piece"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/state"
)

const (
	// longList is the size from which a list is held in pieces, and not encoded.
	longList = 2 * piece.Typical
	// rowShare is how much smaller than its encoding a list is taken to be, since its rows are the state's own.
	rowShare = 4
	// keptVersions is how far behind a caller can be, and still be sent only what changed.
	keptVersions = 8
)

// content is the body of a result. It is immutable.
type content struct {
	// version has no pieces for what is not a long list.
	version
	size int
	body []byte

	rows   int
	pieces []chunk
	// inPieces is the size of all of it in the form rpc.Pieces. The callers that waited for a result all wake at once,
	// and outside any lane, so none may go through its pieces.
	inPieces int
	// earlier lists what the same read gave before, oldest first.
	earlier []version
}

// version identifies a result, and each of its pieces.
type version struct {
	digest   rpc.Digest
	manifest []rpc.Digest
}

func wholeContent(body []byte) *content {
	return &content{version: version{digest: rpc.DigestOf(body)}, size: len(body), body: body}
}

// weight estimates the memory that c holds on to.
func (c *content) weight() int {
	weight := len(c.body)
	if c.pieces != nil {
		weight += c.size / rowShare
	}
	for _, v := range c.earlier {
		weight += len(v.manifest) * len(rpc.Digest{})
	}
	return weight
}

// succeed makes c, which nobody shares yet, remember the versions before it.
func (c *content) succeed(last *content) {
	switch {
	case c.pieces == nil || last.pieces == nil:
	case c.digest == last.digest:
		c.earlier = last.earlier
	default:
		c.earlier = append(slices.Clone(last.earlier[max(len(last.earlier)+1-keptVersions, 0):]), last.version)
	}
}

// chunk is a piece of some row type.
type chunk interface {
	describe() *chunkInfo
	encoded() ([]byte, error)
}

type chunkInfo struct {
	rows, size int
	digest     rpc.Digest
	// recent lets callers that fetch a piece at about the same time share its encoding, and keeps it no longer.
	recent atomic.Pointer[weak.Pointer[[]byte]]
}

func (c *chunkInfo) describe() *chunkInfo { return c }

func (c *chunkInfo) share(data *[]byte) { c.recent.Store(new(weak.Make(data))) }

type rowChunk[T any] struct {
	chunkInfo
	items []T
}

func (c *rowChunk[T]) encoded() (data []byte, err error) {
	if recent := c.recent.Load(); recent != nil {
		if kept := recent.Value(); kept != nil {
			return *kept, nil
		}
	}
	data = make([]byte, 0, c.size)
	for i := range c.items {
		if data, err = codec.Extend(data, &c.items[i]); err != nil {
			return nil, err
		}
	}
	c.share(new(data))
	return data, nil
}

// cutter makes the content of a list. Equal lists get equal pieces and digests, however each came about.
type cutter[T any] struct {
	meter  *meter
	pieces []chunk
	// open holds the rows of the next piece, and data their encoding.
	open []T
	data []byte
	// shared counts the bytes that were left with their pieces.
	shared int
	err    error
}

func (c *cutter[T]) add(row T) {
	if c.err != nil {
		return
	}
	start := len(c.data)
	c.open = append(c.open, row)
	if c.data, c.err = codec.Extend(c.data, &c.open[len(c.open)-1]); c.err != nil {
		return
	}
	if c.meter.spend((len(c.data) - start) / bytesPerStep); piece.Ends(c.data[start:], len(c.data)) {
		c.cut()
	}
}

func (c *cutter[T]) cut() {
	if len(c.open) > 0 {
		p := &rowChunk[T]{items: slices.Clone(c.open)}
		p.rows, p.size, p.digest = len(c.open), len(c.data), rpc.DigestOf(c.data)
		// A modest list, or a change to a long one, is about to be sent.
		if c.shared += p.size; c.shared <= rpc.PartSize {
			p.share(new(slices.Clone(c.data)))
		}
		c.pieces, c.open, c.data = append(c.pieces, p), c.open[:0], c.data[:0]
	}
}

func (c *cutter[T]) finish() (*content, error) {
	if c.cut(); c.err != nil {
		return nil, c.err
	}
	out := &content{pieces: c.pieces, version: version{manifest: make([]rpc.Digest, len(c.pieces))}}
	digests := make([]byte, 0, len(c.pieces)*len(rpc.Digest{}))
	var scratch [32]byte
	for i, p := range c.pieces {
		info := p.describe()
		head, _ := carrying(p).appendHead(scratch[:0])
		out.inPieces += len(head) + info.size
		out.rows, out.size, out.manifest[i] = out.rows+info.rows, out.size+info.size, info.digest
		digests = append(digests, info.digest[:]...)
	}
	head := piece.AppendListHead(nil, out.rows)
	if out.size += len(head); out.size > rpc.PartSize {
		// The second half of the sum keeps this apart from the digest of any body.
		sum := sha256.Sum256(digests)
		out.digest = rpc.Digest(sum[len(rpc.Digest{}):])
		return out, nil
	}
	// Up to this size the digest is the body's, as in release 0.1.0.
	body := slices.Grow(head, out.size-len(head))
	for _, p := range c.pieces {
		data, err := p.encoded()
		if err != nil {
			return nil, err
		}
		body = append(body, data...)
	}
	if out.digest = rpc.DigestOf(body); out.size < longList {
		out.body, out.pieces, out.manifest = body, nil, nil
	}
	return out, nil
}

// listContent is the content of rows.
func listContent[T any](m *meter, rows []T) (*content, error) {
	// No rows may be nil or empty, which encode differently.
	if len(rows) == 0 {
		body, err := codec.Encode(&rows)
		return wholeContent(body), err
	}
	c := cutter[T]{meter: m}
	for _, row := range rows {
		c.add(row)
	}
	return c.finish()
}

// amend is the content of a long list after changes. It encodes only the pieces around them.
func amend[T any](m *meter, old *content, key func(T) string, changes []state.Change[T]) (*content, error) {
	c := cutter[T]{meter: m, pieces: make([]chunk, 0, len(old.pieces)+1)}
	apply := func() {
		if !changes[0].Gone {
			c.add(changes[0].Row)
		}
		changes = changes[1:]
	}
	for rest := old.pieces; len(rest) > 0; rest = rest[1:] {
		if len(c.open) == 0 {
			// The last piece ended only because the list did, so a row after it belongs in it.
			untouched := len(rest)
			if len(changes) > 0 {
				untouched = sort.Search(len(rest)-1, func(i int) bool {
					items := rest[i].(*rowChunk[T]).items
					return key(items[len(items)-1]) >= changes[0].Key
				})
			}
			if c.pieces, rest = append(c.pieces, rest[:untouched]...), rest[untouched:]; len(rest) == 0 {
				break
			}
		}
		for _, row := range rest[0].(*rowChunk[T]).items {
			k, replaced := key(row), false
			for ; len(changes) > 0 && changes[0].Key <= k; apply() {
				replaced = changes[0].Key == k
			}
			if !replaced {
				c.add(row)
			}
		}
	}
	for len(changes) > 0 {
		apply()
	}
	return c.finish()
}
