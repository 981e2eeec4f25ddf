package coordinates

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/serf/coordinate"

	"example.com/muster/internal/codec"
	"example.com/muster/internal/rpc"
)

func TestSenderPace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var members, stored atomic.Int64
		members.Store(1)
		s := Sender{
			Node: "a", Token: func() string { return "" }, Logger: hclog.NewNullLogger(),
			Members:    func() int { return int(members.Load()) },
			Coordinate: func() (*coordinate.Coordinate, error) { return &coordinate.Coordinate{}, nil },
			RPC: rpc.CallerFunc(func(context.Context, *rpc.Request) (*rpc.Response, error) {
				if members.Load() == 1 {
					return nil, rpc.ErrNoLeader
				}
				stored.Add(1)
				body, err := codec.Encode(new(true))
				return &rpc.Response{Body: body}, err
			}),
		}
		go func() { _ = s.Run(t.Context()) }()
		for _, c := range []struct {
			members     int64
			period      time.Duration
			least, most int64
		}{
			{1, 10 * time.Minute, 0, 0},
			{3, time.Second, 1, 1},
			{3, 1500 * time.Second, 80, 120},
			{6400, 10000 * time.Second, 80, 120},
		} {
			members.Store(c.members)
			time.Sleep(c.period)
			synctest.Wait()
			if n := stored.Swap(0); n < c.least || n > c.most {
				t.Errorf("%d updates in %v with %d members", n, c.period, c.members)
			}
		}
	})
}
