// Package coordinates sends this agent's network coordinate to the servers.
package coordinates

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/serf/coordinate"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/rpc"
)

const (
	// clusterRate is how many updates a second the whole cluster sends, at most.
	clusterRate = 64
	minInterval = 15 * time.Second
	// firstInterval applies until the servers have taken an update, and doubles while they turn it down.
	firstInterval = 500 * time.Millisecond
)

// Sender keeps the servers' copy of one node's coordinate fresh.
type Sender struct {
	RPC  rpc.Caller
	Node string
	// Token returns the agent's ACL token.
	Token func() string
	// Coordinate returns the node's place in the LAN pool, and Members the size of that pool.
	Coordinate func() (*coordinate.Coordinate, error)
	Members    func() int
	Logger     hclog.Logger
}

// Run sends updates until ctx ends.
func (s *Sender) Run(ctx context.Context) error {
	interval, warned := firstInterval, false
	for {
		pause := max(interval, time.Duration(s.Members())*time.Second/clusterRate)
		if !notify.Sleep(ctx, pause/2+rand.N(pause), nil) {
			return nil
		}
		stored, err := s.send(ctx)
		switch denied := rpc.Is(err, rpc.Denied); {
		case stored:
			interval, warned = minInterval, false
		case denied && !warned:
			warned = true
			s.Logger.Warn("network coordinates are not being stored; give the agent token node:write on this node", "error", err)
		case rpc.Is(err, rpc.NoLeader) || rpc.Is(err, rpc.Unreachable):
			// The first report should come soon after the cluster forms, however long that takes.
		default:
			interval = min(2*interval, minInterval)
		}
	}
}

func (s *Sender) send(ctx context.Context) (stored bool, err error) {
	coord, err := s.Coordinate()
	if err == nil {
		stored, err = calls.CoordinateUpdate.Call(ctx, s.RPC, rpc.Options{Token: s.Token()}, model.NodeCoordinate{Node: s.Node, Coord: coord})
	}
	if err != nil {
		s.Logger.Trace("could not send the network coordinate", "error", err)
	}
	return stored, err
}
