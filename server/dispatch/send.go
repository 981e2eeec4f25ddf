package dispatch

import (
	"context"
	"io"
	"slices"
	"time"

	"example.com/muster/internal/model"
	"example.com/muster/internal/piece"
	"example.com/muster/internal/rpc"
)

// attach gives resp its body, in the best form that the caller accepts.
func (d *Dispatcher) attach(ctx context.Context, req *rpc.Request, resp *rpc.Response, c *content) error {
	switch {
	case c.pieces != nil && req.Accepts == rpc.Pieces:
		return d.attachList(req, resp, c, rpc.Pieces)
	case c.body != nil:
		resp.Body = c.body
		return d.inParts(req, resp, c)
	}
	if err := d.attachList(req, resp, c, rpc.Bytes); err != nil || req.Accepts != rpc.Whole {
		return err
	}
	return resp.Gather(ctx)
}

// inParts moves a large body into the outbox. same is its content, if it has one that replies share.
func (d *Dispatcher) inParts(req *rpc.Request, resp *rpc.Response, same *content) error {
	if len(resp.Body) <= rpc.PartSize || req.Accepts == rpc.Whole {
		return nil
	}
	release, err := d.outbox.hold(req, same, len(resp.Body))
	if err != nil {
		return err
	}
	resp.Parts, resp.Body = rpc.PartsOf(resp.Body, release), nil
	resp.Parts.Stream = billed{resp.Parts.Stream, d, req}
	return nil
}

func (d *Dispatcher) attachList(req *rpc.Request, resp *rpc.Response, c *content, form rpc.Form) (err error) {
	s := &listStream{d: d, req: req, form: form, head: piece.AppendListHead(nil, c.rows), release: func() {}}
	parts := &rpc.Parts{Stream: billed{s, d, req}, Form: form, Size: c.size, Total: c.size}
	same, base := c, slices.IndexFunc(c.earlier, func(v version) bool { return v.digest == req.Have })
	if parts.Patch = form == rpc.Pieces && base >= 0; parts.Patch {
		same, s.head, s.steps = nil, nil, patch(c, c.earlier[base].manifest)
		parts.Size = sizeOf(s.steps)
	} else if s.pieces = c.pieces; form == rpc.Pieces {
		s.head, parts.Size = nil, c.inPieces
	}
	if parts.Size > rpc.PartSize {
		if s.release, err = d.outbox.hold(req, same, parts.Size/rowShare); err != nil {
			return err
		}
	}
	resp.Parts = parts
	return nil
}

// step is a piece.Step whose data, if any, is yet to be encoded.
type step struct {
	piece.Step
	chunk chunk
}

func carrying(c chunk) step { return step{piece.Step{Rows: c.describe().rows}, c} }

// appendHead also returns the size of the data that must follow.
func (s step) appendHead(b []byte) (_ []byte, data int) {
	if s.chunk != nil {
		data = s.chunk.describe().size
	}
	return s.AppendHead(b, data), data
}

func sizeOf(steps []step) (size int) {
	var scratch [32]byte
	for _, s := range steps {
		head, data := s.appendHead(scratch[:0])
		size += len(head) + data
	}
	return size
}

// patch returns the steps that make c out of the version that has these pieces.
func patch(c *content, base []rpc.Digest) (steps []step) {
	reuse := func(from, count int) {
		if last := len(steps) - 1; last >= 0 && steps[last].chunk == nil && steps[last].From+steps[last].Count == from {
			steps[last].Count += count
		} else if count > 0 {
			steps = append(steps, step{Step: piece.Step{From: from, Count: count}})
		}
	}
	next, front, back := c.manifest, 0, 0
	most := min(len(base), len(next))
	for front < most && base[front] == next[front] {
		front++
	}
	for front+back < most && base[len(base)-1-back] == next[len(next)-1-back] {
		back++
	}
	places := make(map[rpc.Digest]int, len(base)-front-back)
	for i := front; i < len(base)-back; i++ {
		places[base[i]] = i
	}
	reuse(0, front)
	for i := front; i < len(next)-back; i++ {
		if from, ok := places[next[i]]; ok {
			reuse(from, 1)
		} else {
			steps = append(steps, carrying(c.pieces[i]))
		}
	}
	reuse(len(base)-back, back)
	return steps
}

// listStream encodes a long list as it is pulled.
type listStream struct {
	d    *Dispatcher
	req  *rpc.Request
	form rpc.Form
	// What is left to send is head, and then either steps or whole pieces.
	head    []byte
	steps   []step
	pieces  []chunk
	release func()
}

func (s *listStream) pop() (next step, ok bool) {
	switch {
	case len(s.steps) > 0:
		next, s.steps = s.steps[0], s.steps[1:]
	case len(s.pieces) > 0:
		next, s.pieces = carrying(s.pieces[0]), s.pieces[1:]
	default:
		return next, false
	}
	return next, true
}

func (s *listStream) Next(ctx context.Context) ([]byte, error) {
	if len(s.steps)+len(s.pieces) == 0 {
		return nil, io.EOF
	}
	if err := enter(ctx, s.d.lanes.encoding, s.req, 1, "large replies"); err != nil {
		return nil, err
	}
	defer s.d.leave(s.d.lanes.encoding, s.req, time.Now())
	part := s.head
	if s.head = nil; len(s.pieces) > rpc.PartSize/piece.Typical {
		part = slices.Grow(part, rpc.PartSize+4*piece.Typical)
	}
	for len(part) < rpc.PartSize {
		next, ok := s.pop()
		if !ok {
			break
		}
		if s.form == rpc.Pieces {
			part, _ = next.appendHead(part)
		}
		if next.chunk != nil {
			data, err := next.chunk.encoded()
			if err != nil {
				return nil, err
			}
			part = append(part, data...)
		}
	}
	return part, nil
}

func (s *listStream) Close() {
	s.release()
	s.steps, s.pieces, s.release = nil, nil, func() {}
}

// billed counts the parts that a caller takes.
type billed struct {
	rpc.Stream
	d   *Dispatcher
	req *rpc.Request
}

func (b billed) Next(ctx context.Context) ([]byte, error) {
	part, err := b.Stream.Next(ctx)
	b.d.usage.add(b.req, model.Cost{Bytes: int64(len(part))})
	return part, err
}
