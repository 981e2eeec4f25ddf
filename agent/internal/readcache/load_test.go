package readcache

import (
	"context"
	"io"
	"testing"

	"example.com/muster/internal/rpc"
)

type noParts struct{}

func (noParts) Next(context.Context) ([]byte, error) { return nil, io.EOF }
func (noParts) Close()                               {}

// A 0.1.0 server sends a list whole, and a newer one then offers a patch of pieces that the agent never had.
func TestAPatchOfAResultThatCameWholeIsAskedForAgain(t *testing.T) {
	f := newFake(big("a"))
	c := NewCache(NewStore[string](rpc.CallerFunc(func(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
		resp, err := f.Call(ctx, req)
		if err == nil && req.Have != (rpc.Digest{}) && !resp.Unchanged {
			resp.Body, resp.Parts = nil, &rpc.Parts{Stream: noParts{}, Form: rpc.Pieces, Patch: true}
		}
		return resp, err
	}), roomy))
	expect(t, read(t.Context(), c, f, "", rpc.Options{}), outcome{"a", 1, nil})
	f.put(big("b"))
	expect(t, read(t.Context(), c, f, "", rpc.Options{}), outcome{"b", 2, nil})
}
