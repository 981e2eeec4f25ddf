package calls

import (
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// Calls on health checks.
const (
	// HealthService gives a service's instances, each with its node and the checks of both.
	HealthService       rpc.Read[ServiceRequest, []model.CheckServiceNode] = "Health.Service"
	HealthServiceChecks rpc.Read[ServiceRequest, []*model.HealthCheck]     = "Health.ServiceChecks"
	HealthNodeChecks    rpc.Read[NodeRequest, []*model.HealthCheck]        = "Health.NodeChecks"
	HealthState         rpc.Read[StateRequest, []*model.HealthCheck]       = "Health.State"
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
