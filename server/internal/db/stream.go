package db

import (
	"context"
	"io"
)

// Stream passes the view's dump to use, with its size. It encodes the rows twice, in place of keeping a copy.
func (v *View) Stream(ctx context.Context, use func(size int64, dump io.Reader) error) error {
	count := &counter{ctx: ctx}
	if err := v.Dump(count); err != nil {
		return err
	}
	from, to := io.Pipe()
	defer from.Close()
	defer context.AfterFunc(ctx, func() { to.CloseWithError(context.Cause(ctx)) })()
	go func() { to.CloseWithError(v.Dump(to)) }()
	return use(count.size, from)
}

type counter struct {
	ctx  context.Context
	size int64
}

func (c *counter) Write(p []byte) (int, error) {
	c.size += int64(len(p))
	return len(p), context.Cause(c.ctx)
}
