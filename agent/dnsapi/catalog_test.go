package dnsapi

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"example.com/muster/internal/rpc"
)

func TestColdQuestionsForOneNameShareOneCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls, answered atomic.Int64
		o := &Options{AllowStale: true, Token: func() string { return "" }, RPC: rpc.CallerFunc(func(context.Context, *rpc.Request) (*rpc.Response, error) {
			calls.Add(1)
			time.Sleep(time.Second)
			return &rpc.Response{Body: []byte("\xc0")}, nil
		})}
		c := newCatalog(o)
		defer c.views.Close()
		var wg sync.WaitGroup
		for range 2 * maxPending {
			wg.Go(func() {
				if r, err := c.lookUp(t.Context(), o, subject{form: formNode, name: "n"}, nil); err == nil && r != nil {
					answered.Add(1)
				}
			})
		}
		if wg.Wait(); calls.Load() != 1 || answered.Load() != 2*maxPending || len(c.asking) > 0 {
			t.Errorf("%d calls answered %d questions", calls.Load(), answered.Load())
		}
	})
}
