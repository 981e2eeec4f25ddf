package model

import "github.com/hashicorp/serf/coordinate"

// The values of "near" that stand for the agent that was asked and for its caller.
const (
	NearAgent = "_agent"
	NearIP    = "_ip"
)

// NodeCoordinate is a node's place in the space where distance estimates round-trip time.
type NodeCoordinate struct {
	Node string
	// Segment is always empty: Muster has no network segments.
	Segment string
	Coord   *coordinate.Coordinate
}

// DatacenterCoordinates holds the WAN coordinates of one datacenter's servers.
type DatacenterCoordinates struct {
	Datacenter  string
	AreaID      string
	Coordinates []*NodeCoordinate
}
