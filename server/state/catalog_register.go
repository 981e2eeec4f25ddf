package state

import (
	"fmt"

	"example.com/muster/internal/capability"
	"example.com/muster/internal/model"
	"example.com/muster/server/internal/db"
)

// The commands behind /v1/catalog. The caller has validated the request and filled in its defaults.
var (
	CatalogRegister   = newCommand(20, capability.V1, applyRegister)
	CatalogDeregister = newCommand(21, capability.V1, applyDeregister)
)

func applyRegister(tx *db.Tx, q model.RegisterRequest) (done struct{}, err error) {
	if !q.SkipNodeUpdate || NodeByName(tx, q.Node) == nil {
		if _, err := setNode(tx, *q.AsNode()); err != nil {
			return done, fmt.Errorf("failed inserting node: %w", err)
		}
	}
	if q.Service != nil {
		if _, err := setService(tx, q.Node, *q.Service); err != nil {
			return done, fmt.Errorf("failed inserting service: %w", err)
		}
	}
	for _, c := range q.AllChecks() {
		c.Node = q.Node
		if _, err := setCheck(tx, *c); err != nil {
			return done, fmt.Errorf("failed inserting check: %w on node %q", err, q.Node)
		}
	}
	return done, nil
}

func applyDeregister(tx *db.Tx, q model.DeregisterRequest) (struct{}, error) {
	switch {
	case q.ServiceID != "":
		deleteService(tx, q.Node, q.ServiceID)
	case q.CheckID != "":
		deleteCheck(tx, q.Node, q.CheckID)
	default:
		deleteNode(tx, q.Node)
	}
	return struct{}{}, nil
}
