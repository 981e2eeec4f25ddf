package readcache

import (
	"context"
	"errors"
	"iter"
	"sync"

	"example.com/muster/internal/rpc"
)

// Relay is for a read that has failed with ErrNoRoom. It reads again without blocking, and hands send the rendered
// pieces of the list as they arrive, keeping none. If by then the result can be kept after all, send gets that instead.
func (s *Store[V]) Relay(ctx context.Context, key Key, req rpc.Request, f Format[V], send func(rpc.Meta, *Result[V], iter.Seq2[[]byte, error]) error) error {
	if err := enter(ctx, s.relays, key); err != nil {
		return err
	}
	leave := sync.OnceFunc(func() { s.relays.Leave(1) })
	defer leave()
	req = floored(req)
	req.Accepts = rpc.Pieces
	resp, err := s.rpc.Call(ctx, &req)
	if err != nil {
		return err
	}
	meta := resp.Meta
	switch r, err := s.tryTake(ctx, key, resp, nil, f); {
	case err == nil:
		leave()
		s.remember(key, r, meta.Index)
		return send(meta, r, nil)
	case !errors.Is(err, ErrNoRoom):
		return err
	}
	defer resp.Discard()
	return send(meta, nil, s.rendered(ctx, key, resp.Parts, f))
}

func (s *Store[V]) rendered(ctx context.Context, key Key, parts *rpc.Parts, f Format[V]) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		var pieces []*run
		more := true
		err := parts.Each(ctx, func(part []byte) error {
			pieces = pieces[:0]
			err := s.onCore(ctx, key, parts.Size, func() (err error) {
				pieces, err = appendRuns(pieces, part, nil, f)
				return err
			})
			for _, p := range pieces {
				if more = yield(p.data, nil); !more {
					return context.Canceled
				}
			}
			return err
		})
		if err != nil && more {
			yield(nil, err)
		}
	}
}
