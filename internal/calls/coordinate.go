package calls

import (
	"example.com/muster/internal/capability"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// Calls on network coordinates.
var (
	// CoordinateUpdate queues a coordinate for the next batch. It returns false if the node is not in the catalog.
	CoordinateUpdate = rpc.NewWrite[model.NodeCoordinate, bool]("Coordinate.Update", capability.V1)
	CoordinateNodes  = rpc.NewRead[rpc.None, []*model.NodeCoordinate]("Coordinate.Nodes", capability.V1)
	// CoordinateNode takes a node's name, and gives nil if it has no coordinate.
	CoordinateNode = rpc.NewRead[string, *model.NodeCoordinate]("Coordinate.Node", capability.V1)

	// CatalogDatacenters lists the known datacenters, nearest first.
	CatalogDatacenters = rpc.NewDirect[rpc.None, []string]("Catalog.Datacenters", capability.V1)
	// CoordinateDatacenters gives the WAN coordinates of the servers in each datacenter.
	CoordinateDatacenters = rpc.NewRead[rpc.None, []model.DatacenterCoordinates]("Coordinate.Datacenters", capability.V1)
)
