package rpc

import (
	"context"
	"errors"
	"io"
)

// PartSize is how much of a large body travels at once, and so the most that a small call waits behind.
const PartSize = 64 << 10

// Form is how a body is delivered. A caller that accepts one accepts those before it too. The numbers travel.
type Form uint8

const (
	// Whole is Response.Body.
	Whole Form = iota
	// Bytes is the same body, cut anywhere.
	Bytes
	// Pieces is a list as the steps of package piece. Each part holds whole steps.
	Pieces
)

// Stream yields a body that is made, and sent, only as it is asked for. It serves one goroutine.
type Stream interface {
	// Next returns a part, which must not be changed, or io.EOF after the last.
	Next(ctx context.Context) ([]byte, error)
	// Close frees what is left. It may be repeated.
	Close()
}

// Parts stands in for the Body of a large response. Whoever receives it must Close it.
type Parts struct {
	Stream
	Form Form
	// Size is what the parts add up to, and Total the size of the body that they describe.
	Size, Total int
	// Patch says that the steps may refer to the pieces of the result in Request.Have.
	Patch bool
}

// PartsOf cuts body into parts. It calls done, if that is not nil, when they are first closed.
func PartsOf(body []byte, done func()) *Parts {
	return &Parts{Stream: &sliced{body, done}, Form: Bytes, Size: len(body), Total: len(body)}
}

type sliced struct {
	rest []byte
	done func()
}

func (s *sliced) Next(context.Context) ([]byte, error) {
	if len(s.rest) == 0 {
		return nil, io.EOF
	}
	part := s.rest[:min(len(s.rest), PartSize)]
	s.rest = s.rest[len(part):]
	return part, nil
}

func (s *sliced) Close() {
	if s.done != nil {
		s.done()
	}
	*s = sliced{}
}

// Each hands every part to use, and stops at the first error.
func (p *Parts) Each(ctx context.Context, use func(part []byte) error) error {
	for {
		part, err := p.Next(ctx)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = use(part)
		}
		if err != nil {
			return err
		}
	}
}

// Gather turns Parts of the form Bytes, if there are any, into Body.
func (r *Response) Gather(ctx context.Context) error {
	p := r.Parts
	if p == nil {
		return nil
	}
	defer p.Close()
	r.Parts, r.Body = nil, make([]byte, 0, p.Size)
	return p.Each(ctx, func(part []byte) error {
		r.Body = append(r.Body, part...)
		return nil
	})
}

// Discard frees the Parts, if there are any.
func (r *Response) Discard() {
	if r != nil && r.Parts != nil {
		r.Parts.Close()
	}
}
