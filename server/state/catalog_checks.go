package state

import (
	"cmp"
	"reflect"
	"slices"

	"example.com/muster/internal/model"
	"example.com/muster/server/internal/db"
)

var (
	checkTable = db.NewTable("checks", func(c *model.HealthCheck) string { return db.Key(foldName(c.Node), c.CheckID) }, checksByOwner, checksByStatus)

	// checksByOwner files a node's own checks under the empty service ID.
	checksByOwner = db.NewIndex("checks by owner", func(c *model.HealthCheck) []string {
		return []string{db.Key(foldName(c.Node), c.ServiceID)}
	})
	checksByStatus = db.NewIndex("checks by status", func(c *model.HealthCheck) []string { return []string{db.Key(c.Status)} })
)

// CheckByID returns one check on a node, or nil.
func CheckByID(r db.Reader, node, checkID string) *model.HealthCheck {
	return checkTable.Get(r, db.Key(foldName(node), checkID))
}

func sameCheck(a, b *model.HealthCheck) bool {
	return a.Status == b.Status && a.Output == b.Output && a.Node == b.Node && a.Name == b.Name && a.Notes == b.Notes &&
		a.ServiceID == b.ServiceID && a.ServiceName == b.ServiceName && slices.Equal(a.ServiceTags, b.ServiceTags) &&
		a.Type == b.Type && reflect.DeepEqual(&a.Definition, &b.Definition)
}

// setCheck creates or updates a check of an existing node or instance, and returns it as stored.
func setCheck(tx *db.Tx, c model.HealthCheck) (*model.HealthCheck, error) {
	n := NodeByName(tx, c.Node)
	if n == nil {
		return nil, errMissingNode
	}
	c.Node, c.Status = n.Node, cmp.Or(c.Status, model.HealthCritical)
	c.ServiceName, c.ServiceTags = "", []string{}
	if c.ServiceID != "" {
		s := ServiceByID(tx, c.Node, c.ServiceID)
		if s == nil {
			return nil, errMissingService
		}
		c.ServiceName, c.ServiceTags = s.Service, s.Tags
	}
	old := CheckByID(tx, c.Node, c.CheckID)
	switch {
	case old == nil:
		c.RaftIndex = stamp(tx, 0)
	case sameCheck(old, &c):
		return old, nil
	default:
		c.RaftIndex = stamp(tx, old.CreateIndex)
		checkChanged(tx, old)
	}
	checkTable.Put(tx, &c)
	checkChanged(tx, &c)
	if old != nil && old.Status != model.HealthCritical && c.Status == model.HealthCritical {
		endSessionsOfCheck(tx, c.Node, c.CheckID)
	}
	return &c, nil
}

// deleteCheck removes a check and ends the sessions that depend on it.
func deleteCheck(tx *db.Tx, node, checkID string) {
	if old := checkTable.Delete(tx, db.Key(foldName(node), checkID)); old != nil {
		checkChanged(tx, old)
		endSessionsOfCheck(tx, old.Node, checkID)
	}
}

func checkChanged(tx *db.Tx, c *model.HealthCheck) {
	node := foldName(c.Node)
	allChecks.touch(tx)
	touchName(tx, c.Status, checksInState)
	touchName(tx, node, nodeChecks)
	if c.ServiceID != "" {
		touchName(tx, foldName(c.ServiceName), serviceChecks, serviceHealth)
	} else if markIndex(tx, string(nodeOwnChecks)+node) != tx.Index() {
		touchName(tx, node, nodeOwnChecks)
		touchServicesOfNode(tx, node, serviceHealth)
	}
}
