package state

import (
	"example.com/muster/internal/capability"
	"example.com/muster/internal/model"
	"example.com/muster/server/internal/db"
)

var coordinateTable = db.NewTable("coordinates", func(c *model.NodeCoordinate) string { return foldName(c.Node) }).Marking(allCoordinates.touch)

// CoordinatesSet stores a batch of valid coordinates. It skips those of nodes that are not in the catalog.
var CoordinatesSet = newCommand(24, capability.V1, func(tx *db.Tx, batch []*model.NodeCoordinate) (struct{}, error) {
	for _, c := range batch {
		if n := NodeByName(tx, c.Node); n != nil {
			coordinateTable.Put(tx, &model.NodeCoordinate{Node: n.Node, Coord: c.Coord})
		}
	}
	return struct{}{}, nil
})

// Coordinates lists all coordinates by node.
func Coordinates(v *db.View) ([]*model.NodeCoordinate, uint64) {
	return rowsOf(coordinateTable.All(v.Untracked())), allCoordinates.index(v)
}

// CoordinateOf returns a node's coordinate, or nil.
func CoordinateOf(r db.Reader, node string) *model.NodeCoordinate {
	return coordinateTable.Get(r, foldName(node))
}

// CoordinatesIndex is the index of the last change to any coordinate.
func CoordinatesIndex(r db.Reader) uint64 { return allCoordinates.index(r) }
