package endpoint

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/serf/coordinate"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/state"
)

// CoordinateOptions connect the coordinate calls to the rest of a server.
type CoordinateOptions struct {
	// Queue takes a valid coordinate for the leader's next batch.
	Queue func(*model.NodeCoordinate)
	// WAN gives the coordinates of the servers in the WAN pool. It may be nil.
	WAN func() []model.DatacenterCoordinates
}

// RegisterCoordinates registers the calls on network coordinates.
func RegisterCoordinates(d *dispatch.Dispatcher, o CoordinateOptions) {
	mayUpdate := func(c *dispatch.Context, q model.NodeCoordinate) error {
		return acl.Require(c.Authz, nodeOwnerNeed(c.View, q.Node))
	}
	dispatch.Write(d, calls.CoordinateUpdate, dispatch.Check(mayUpdate), o.update)
	dispatch.Live(d, calls.CoordinateDatacenters, dispatch.Filtered[rpc.None](), o.datacenters)
	dispatch.Read(d, calls.CoordinateNodes, dispatch.Filtered[rpc.None](),
		func(c *dispatch.Context, _ rpc.None) ([]*model.NodeCoordinate, uint64, error) {
			all, index := state.Coordinates(c.View)
			return visibleCoordinates(c, all), index, nil
		})
	mayRead := func(c *dispatch.Context, node string) error {
		return acl.Require(c.Authz, acl.Read(acl.Node, nodeOwnerNeed(c.View, node).Name))
	}
	dispatch.Read(d, calls.CoordinateNode, dispatch.Check(mayRead),
		func(c *dispatch.Context, node string) (*model.NodeCoordinate, uint64, error) {
			return state.CoordinateOf(c.View, node), state.CoordinatesIndex(c.View), nil
		})
}

func (o CoordinateOptions) update(_ context.Context, c *dispatch.Context, q model.NodeCoordinate) (bool, error) {
	switch {
	case q.Coord == nil || !q.Coord.IsValid():
		return false, errors.New("invalid coordinate: Coord must be given, and hold only finite numbers")
	case len(q.Coord.Vec) != int(coordinate.DefaultConfig().Dimensionality):
		return false, errors.New("incompatible coordinate")
	case q.Segment != "":
		return false, rpc.Errorf(rpc.Invalid, "Muster has no network segments; leave Segment empty")
	case state.NodeByName(c.View, q.Node) == nil:
		return false, nil
	}
	o.Queue(&q)
	return true, nil
}

func (o CoordinateOptions) datacenters(_ context.Context, c *dispatch.Context, _ rpc.None) ([]model.DatacenterCoordinates, error) {
	out := []model.DatacenterCoordinates{}
	if o.WAN == nil {
		return out, nil
	}
	for _, dc := range o.WAN() {
		if dc.Coordinates = visibleCoordinates(c, withNodeNames(dc)); len(dc.Coordinates) > 0 {
			out = append(out, dc)
		}
	}
	return out, nil
}

// withNodeNames drops the datacenter that the WAN pool adds to each name. Clients and ACL rules know the bare one.
func withNodeNames(dc model.DatacenterCoordinates) []*model.NodeCoordinate {
	out := make([]*model.NodeCoordinate, len(dc.Coordinates))
	for i, n := range dc.Coordinates {
		bare := *n
		bare.Node = strings.TrimSuffix(n.Node, "."+dc.Datacenter)
		out[i] = &bare
	}
	return out
}

func visibleCoordinates(c *dispatch.Context, all []*model.NodeCoordinate) []*model.NodeCoordinate {
	return slices.DeleteFunc(all, func(n *model.NodeCoordinate) bool { return !seesNode(c, n.Node) })
}

// sortNear puts the items on near's own node first, then the others by distance, and last,
// in their present order, those whose distance is unknown.
func sortNear[T any](c *dispatch.Context, near calls.Near, items []T, nodeOf func(T) string) {
	if near == (calls.Near{}) || len(items) < 2 {
		return
	}
	if near.Node == "" {
		n := state.NodeAt(c.View, near.IP)
		if n == nil {
			return
		}
		near.Node = n.Node
	}
	type ranked struct {
		item T
		rtt  time.Duration
	}
	origin, order := state.CoordinateOf(c.View, near.Node), make([]ranked, len(items))
	for i, item := range items {
		node := nodeOf(item)
		order[i] = ranked{item, math.MaxInt64}
		if strings.EqualFold(node, near.Node) {
			order[i].rtt = math.MinInt64
		} else if origin != nil {
			if other := state.CoordinateOf(c.View, node); other != nil {
				order[i].rtt = origin.Coord.DistanceTo(other.Coord)
			}
		}
	}
	slices.SortStableFunc(order, func(a, b ranked) int { return cmp.Compare(a.rtt, b.rtt) })
	for i, r := range order {
		items[i] = r.item
	}
}
