package readcache

import (
	"context"
	"errors"
	"time"

	"example.com/muster/internal/fair"
	"example.com/muster/internal/piece"
	"example.com/muster/internal/rpc"
)

const (
	// runOverhead stands for the bookkeeping of one piece in one version.
	runOverhead = 32
	// maxAttempts bounds how often a read starts again because its server was lost part of the way through the reply.
	maxAttempts = 3
)

// ErrNoRoom says that a list cannot be kept. Relay can still pass it on.
var ErrNoRoom = rpc.Errorf(rpc.RateLimited, "this agent has no room for the result; try again later, or ask for less")

// errNoBase is a patch for a result that has been dropped since it was asked for, or that a 0.1.0 server sent whole.
var errNoBase = errors.New("the pieces that a patch is for are not kept")

// load is one response on its way to becoming a Result. result and err are set before done is closed.
type load[V any] struct {
	done    chan struct{}
	result  *Result[V]
	err     error
	cancel  context.CancelFunc
	waiters int
}

func (k Key) flow() fair.Flow { return fair.Flow{k.method, k.token} }

// expected is the likely size of the rendering of so many bytes.
func expected(size int) int { return size + size/8*5 }

func small(resp *rpc.Response) bool { return resp.Parts == nil && len(resp.Body) < smallBody }

// ask makes a call, and returns its result unless that is repeatable and has an index no higher than unwanted.
// have, if not nil, is a result that the server need not send again.
func (s *Store[V]) ask(ctx context.Context, key Key, req rpc.Request, have *Result[V], f Format[V], unwanted uint64) (*Result[V], rpc.Meta, error) {
	if req.Accepts = rpc.Pieces; have != nil {
		req.Have = have.key.digest
	}
	for attempt := 1; ; attempt++ {
		resp, err := s.rpc.Call(ctx, &req)
		switch {
		case err != nil:
			return nil, rpc.Meta{}, err
		case resp.Unchanged && have != nil:
			return have, resp.Meta, nil
		case repeatable(resp.Meta) && resp.Index <= unwanted && unwanted > 0:
			resp.Discard()
			return nil, resp.Meta, nil
		}
		r, err := s.take(ctx, key, resp, have, f)
		if errors.Is(err, errNoBase) && have != nil {
			have, req.Have, attempt = nil, rpc.Digest{}, 0
			if req.MinIndex > 0 {
				req = floored(req)
			}
		} else if !rpc.Retryable(&req, err) || attempt == maxAttempts {
			return r, resp.Meta, err
		}
	}
}

// Take renders a response that the caller got by itself, within the Store's bounds.
func (s *Store[V]) Take(ctx context.Context, key Key, resp *rpc.Response, f Format[V]) (*Result[V], error) {
	return s.take(ctx, key, resp, nil, f)
}

// take turns resp, which it closes, into a result. Of equal responses only one is pulled and rendered.
func (s *Store[V]) take(ctx context.Context, key Key, resp *rpc.Response, base *Result[V], f Format[V]) (*Result[V], error) {
	r, err := s.tryTake(ctx, key, resp, base, f)
	if errors.Is(err, ErrNoRoom) {
		resp.Discard()
	}
	return r, err
}

// tryTake is take, but leaves resp open if it fails with ErrNoRoom.
func (s *Store[V]) tryTake(ctx context.Context, key Key, resp *rpc.Response, base *Result[V], f Format[V]) (*Result[V], error) {
	if small(resp) {
		return s.build(ctx, key, resp, nil, f)
	}
	r, l, err := s.join(key, resp, base, f)
	if l == nil {
		return r, err
	}
	select {
	case <-l.done:
		return l.result, l.err
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if l.waiters--; l.waiters == 0 {
		s.retire(key.at(resp.Digest), l)
	}
	return nil, context.Cause(ctx)
}

// join returns the held result for resp, or else the load that will give it.
func (s *Store[V]) join(key Key, resp *rpc.Response, base *Result[V], f Format[V]) (*Result[V], *load[V], error) {
	at, parts, unused := key.at(resp.Digest), resp.Parts, resp
	defer func() { unused.Discard() }()
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.held[at]; r != nil {
		return r, nil, nil
	}
	if l := s.loads[at]; l != nil {
		l.waiters++
		return nil, l, nil
	}
	reserved, fits := 0, true
	if parts != nil {
		if parts.Patch && (base == nil || base.pieces == nil) {
			return nil, nil, errNoBase
		}
		// What is small is not held up by what is large.
		if parts.Size > rpc.PartSize {
			reserved = expected(parts.Size)
			fits = expected(parts.Total) <= s.limits.Bytes && s.makeRoom(reserved)
		}
		if !fits && parts.Form == rpc.Pieces && f.Piece != nil {
			unused = nil
			return nil, nil, ErrNoRoom
		}
	}
	if !fits {
		reserved = 0
	}
	ctx, cancel := context.WithCancel(context.Background())
	l := &load[V]{done: make(chan struct{}), cancel: cancel, waiters: 1}
	if s.used += reserved; repeatable(resp.Meta) {
		s.loads[at] = l
	}
	unused = nil
	go func() {
		defer close(l.done)
		defer resp.Discard()
		if !fits {
			if l.err = enter(ctx, s.oversize, key); l.err == nil {
				defer s.oversize.Leave(1)
			}
		}
		if l.err == nil {
			l.result, l.err = s.build(ctx, key, resp, base, f)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.used -= reserved
		if s.retire(at, l); l.err == nil && repeatable(resp.Meta) {
			s.keep(l.result)
		}
	}()
	return nil, l, nil
}

func (s *Store[V]) retire(key resultKey, l *load[V]) {
	l.cancel()
	if s.loads[key] == l {
		delete(s.loads, key)
	}
}

func enter(ctx context.Context, g *fair.Gate, key Key) error {
	err := g.Enter(ctx, key.flow(), 1)
	if errors.Is(err, fair.ErrBusy) {
		return ErrBusy
	}
	return err
}

// onCore runs work on so many bytes, which waits for its turn if they are many.
func (s *Store[V]) onCore(ctx context.Context, key Key, bytes int, work func() error) error {
	if bytes > rpc.PartSize {
		if err := enter(ctx, s.rendering, key); err != nil {
			return err
		}
		defer s.rendering.Leave(1)
	}
	return contained(work)
}

func (s *Store[V]) build(ctx context.Context, key Key, resp *rpc.Response, base *Result[V], f Format[V]) (r *Result[V], err error) {
	r = &Result[V]{key: key.at(resp.Digest), small: small(resp)}
	size, body := 0, func() []byte { return resp.Body }
	if p := resp.Parts; p != nil && p.Form == rpc.Pieces {
		if p.Patch {
			r.base = base.key.digest
		}
		if r.pieces, err = s.pull(ctx, key, p, base, f); err != nil {
			return nil, err
		}
		size, body = p.Total, func() []byte { return joinRaw(r.pieces, p.Total) }
	} else if err := resp.Gather(ctx); err != nil {
		return nil, err
	}
	if r.pieces != nil && f.Piece != nil {
		rendered := make([][]byte, len(r.pieces))
		for i, p := range r.pieces {
			rendered[i] = p.data
		}
		r.Value = f.Join(rendered)
	} else {
		err = s.onCore(ctx, key, size+len(resp.Body), func() (err error) {
			began := time.Now()
			r.Value, r.own, err = f.Whole(body())
			r.took = time.Since(began)
			return err
		})
	}
	r.own += entryOverhead + key.Size() + runOverhead*len(r.pieces)
	r.size = r.own
	for _, p := range r.pieces {
		r.size += len(p.data)
	}
	return r, err
}

func joinRaw(pieces []*run, size int) []byte {
	rows := 0
	for _, p := range pieces {
		rows += p.rows
	}
	body := piece.AppendListHead(make([]byte, 0, size), rows)
	for _, p := range pieces {
		body = append(body, p.data...)
	}
	return body
}

func (s *Store[V]) pull(ctx context.Context, key Key, parts *rpc.Parts, base *Result[V], f Format[V]) (pieces []*run, err error) {
	err = parts.Each(ctx, func(part []byte) error {
		return s.onCore(ctx, key, parts.Size, func() (err error) {
			pieces, err = appendRuns(pieces, part, base, f)
			return err
		})
	})
	return pieces, err
}

// appendRuns follows the steps of one part.
func appendRuns[V any](pieces []*run, part []byte, base *Result[V], f Format[V]) ([]*run, error) {
	for step, err := range piece.Steps(part) {
		switch {
		case err != nil:
			return nil, err
		case step.Rows > 0:
			data, err := f.piece(step)
			if err != nil {
				return nil, err
			}
			pieces = append(pieces, &run{data: data, rows: step.Rows})
		case base == nil || step.From+step.Count > len(base.pieces):
			return nil, piece.ErrMalformed
		default:
			pieces = append(pieces, base.pieces[step.From:step.From+step.Count]...)
		}
	}
	return pieces, nil
}
