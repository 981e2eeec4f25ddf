package httpapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"iter"
	"math"
	"net/http"
	"strconv"
	"time"

	"example.com/muster/agent/internal/readcache"
	"example.com/muster/internal/capability"
	"example.com/muster/internal/rpc"
)

// ReadList is Read for a list that can be long. Given any rows, render must make a JSON array with an element for
// each, since a long list is rendered in pieces: only those that change, and only as fast as they are sent.
func ReadList[Q, T any](c *Call, m rpc.Read[Q, []T], q Q, render func([]T) (Reply, error)) error {
	req, err := request(c, m, q)
	if err != nil {
		return err
	}
	return c.read(req, listFormat(m, render))
}

// maxChangesWait gives a waiting reader a newer index before the servers, after five minutes, forget what followed its last.
const maxChangesWait = 4 * time.Minute

// ReadChanges is ReadList for a list whose reader will next ask what has changed since. Its index is one that the
// whole state had, which only the leader can vouch for.
func ReadChanges[Q, T any](c *Call, m rpc.Read[Q, []T], q Q) error {
	req, err := request(c, m, q)
	if err != nil {
		return err
	}
	if req.Consistency == rpc.Stale || c.Flag("cached") {
		return BadRequest("?changes is answered by the leader; leave out ?stale, ?max_stale and ?cached")
	}
	req.MaxWait = min(c.BoundWait(req.MaxWait), maxChangesWait)
	req.Needs, c.cursor = max(req.Needs, capability.V2), true
	return c.read(req, listFormat(m, func(rows []T) (Reply, error) { return JSON(append([]T{}, rows...)) }))
}

func listFormat[Q, T any](m rpc.Read[Q, []T], render func([]T) (Reply, error)) format {
	f := wholeFormat(m, render)
	whole := f.Whole
	f.Join = func(pieces [][]byte) rendered { return rendered{list: pieces} }
	f.Piece = func(body []byte) ([]byte, error) {
		out, _, err := whole(body)
		if err = errors.Join(err, out.err); err != nil {
			return nil, err
		}
		array := out.reply.Body
		if len(array) < 3 || array[0] != '[' {
			return nil, errors.New("a piece of a list did not render as an array; please report this")
		}
		return array[1 : len(array)-1], nil
	}
	return f
}

func (c *Call) sendKeptList(pieces [][]byte) error {
	size := len(pieces) + 1
	for _, p := range pieces {
		size += len(p)
	}
	return c.sendList(size, func(yield func([]byte, error) bool) {
		for _, p := range pieces {
			if !yield(p, nil) {
				return
			}
		}
	})
}

// unknownSize is that of a list that is sent as it arrives.
const unknownSize = math.MaxInt

// relay answers with a list that there is no room to keep.
func (c *Call) relay(key readcache.Key, req *rpc.Request, f format) error {
	return c.handler.reads.store.Relay(c.Context(), key, *req, f, func(meta rpc.Meta, whole *result, pieces iter.Seq2[[]byte, error]) error {
		if whole != nil {
			return c.sendResult(req.Options, meta, whole)
		}
		c.SetMeta(req.Options, meta)
		return c.sendList(unknownSize, pieces)
	})
}

// sendList writes the same bytes as Send would for the whole array.
func (c *Call) sendList(size int, pieces iter.Seq2[[]byte, error]) error {
	out, err := c.beginReply(size)
	if err != nil {
		return err
	}
	defer out.end()
	pretty, separator, end := c.Query.Has("pretty"), byte('['), "]"
	if pretty {
		size, end = unknownSize, "\n]\n"
	}
	for p, err := range pieces {
		if err == nil && pretty {
			p, err = indented(p)
		}
		switch h := c.Writer.Header(); {
		case err != nil && separator == '[':
			return err
		case err != nil:
			// The status has been sent. Only a broken connection tells the client that the list is not whole.
			panic(http.ErrAbortHandler)
		case separator == '[':
			if h["Content-Type"] = []string{jsonType}; size != unknownSize {
				h["Content-Length"] = []string{strconv.Itoa(size)}
			}
			c.Writer.WriteHeader(http.StatusOK)
		}
		if out.add([]byte{separator}); !out.add(p) {
			break
		}
		separator = ','
	}
	if out.add([]byte(end)); !out.flush() && size == unknownSize {
		panic(http.ErrAbortHandler)
	}
	return nil
}

// indented lays out a run of elements as it would be within its array.
func indented(elements []byte) ([]byte, error) {
	var b bytes.Buffer
	if err := json.Indent(&b, bytes.Join([][]byte{{'['}, elements, {']'}}, nil), "", indent); err != nil {
		return nil, err
	}
	return bytes.TrimSuffix(b.Bytes()[1:], []byte("\n]")), nil
}
