package calls

import (
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// Calls on network coordinates.
const (
	// CoordinateUpdate queues a coordinate for the next batch. It returns false if the node is not in the catalog.
	CoordinateUpdate rpc.Write[model.NodeCoordinate, bool]       = "Coordinate.Update"
	CoordinateNodes  rpc.Read[rpc.None, []*model.NodeCoordinate] = "Coordinate.Nodes"
	// CoordinateNode takes a node's name, and gives nil if it has no coordinate.
	CoordinateNode rpc.Read[string, *model.NodeCoordinate] = "Coordinate.Node"

	// CatalogDatacenters lists the known datacenters, nearest first.
	CatalogDatacenters rpc.Direct[rpc.None, []string] = "Catalog.Datacenters"
	// CoordinateDatacenters gives the WAN coordinates of the servers in each datacenter.
	CoordinateDatacenters rpc.Read[rpc.None, []model.DatacenterCoordinates] = "Coordinate.Datacenters"
)
