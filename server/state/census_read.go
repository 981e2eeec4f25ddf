package state

import (
	"example.com/muster/internal/model"
	"example.com/muster/server/internal/db"
)

// Census counts the catalog, the keys and the sessions. It watches nothing, and visits only the services' names and tags.
func Census(v *db.View) model.Census {
	v = v.Untracked()
	c := model.Census{Nodes: nodeTable.Len(v), ServiceInstances: instanceTable.Len(v), KVEntries: kvTable.Len(v), Sessions: sessionTable.Len(v)}
	c.BillableServiceInstances = c.ServiceInstances
	for row := range nameTable.All(v) {
		if row.Tag != nil {
			continue
		}
		if c.Services++; row.Service == model.ConsulServiceName {
			c.BillableServiceInstances -= row.Count
		}
	}
	return c
}
