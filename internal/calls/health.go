package calls

import (
	"example.com/muster/internal/capability"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// Calls on health checks.
var (
	// HealthService gives a service's instances, each with its node and the checks of both.
	HealthService       = rpc.NewRead[ServiceRequest, []model.CheckServiceNode]("Health.Service", capability.V1)
	HealthServiceChecks = rpc.NewRead[ServiceRequest, []*model.HealthCheck]("Health.ServiceChecks", capability.V1)
	HealthNodeChecks    = rpc.NewRead[NodeRequest, []*model.HealthCheck]("Health.NodeChecks", capability.V1)
	HealthState         = rpc.NewRead[StateRequest, []*model.HealthCheck]("Health.State", capability.V1)
)

// HealthFloor is the worst state that an instance's checks may be in.
type HealthFloor uint8

// The floors. The numbers travel on the wire: only append.
const (
	AnyHealth HealthFloor = iota
	NotCritical
	OnlyPassing
)

// StateRequest asks for the checks in one state, or in model.HealthAny.
type StateRequest struct {
	State string
	Selection
}
