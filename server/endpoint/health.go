package endpoint

import (
	"slices"

	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/state"
)

func registerHealth(d *dispatch.Dispatcher) {
	dispatch.List(d, calls.HealthService, dispatch.Filtered[calls.ServiceRequest](), healthSharing(), healthService)
	dispatch.List(d, calls.HealthServiceChecks, dispatch.Filtered[calls.ServiceRequest](),
		dispatch.Sharing[calls.ServiceRequest, *model.HealthCheck]{Covers: coversService},
		func(c *dispatch.Context, q calls.ServiceRequest) ([]*model.HealthCheck, uint64, error) {
			return selectChecks(c, q.Selection, func() ([]*model.HealthCheck, uint64) {
				c.Visit(instanceRows * state.CountInstances(c.View, q.Service))
				return state.ServiceChecks(c.View, q.Service, q.NodeMeta)
			})
		})
	dispatch.List(d, calls.HealthNodeChecks, dispatch.Filtered[calls.NodeRequest](), dispatch.Sharing[calls.NodeRequest, *model.HealthCheck]{},
		func(c *dispatch.Context, q calls.NodeRequest) ([]*model.HealthCheck, uint64, error) {
			return selectChecks(c, calls.Selection{Filter: q.Filter}, func() ([]*model.HealthCheck, uint64) {
				return state.NodeChecks(c.View, q.Node)
			})
		})
	dispatch.List(d, calls.HealthState, dispatch.Filtered[calls.StateRequest](),
		dispatch.Sharing[calls.StateRequest, *model.HealthCheck]{Covers: coversChecks},
		func(c *dispatch.Context, q calls.StateRequest) ([]*model.HealthCheck, uint64, error) {
			return selectChecks(c, q.Selection, func() ([]*model.HealthCheck, uint64) {
				c.Visit(state.CountChecks(c.View, q.State, q.NodeMeta))
				return state.ChecksInState(c.View, q.State, q.NodeMeta)
			})
		})
}

// selectChecks applies ACLs and q's filter and order to what read gives.
func selectChecks(c *dispatch.Context, q calls.Selection, read func() ([]*model.HealthCheck, uint64)) ([]*model.HealthCheck, uint64, error) {
	f, err := dispatch.Filter[*model.HealthCheck](c, q.Filter)
	if err != nil {
		return nil, 0, err
	}
	checks, index := read()
	checks = slices.DeleteFunc(checks, func(check *model.HealthCheck) bool { return !seesCheck(c, check) || !f.Match(check) })
	sortNear(c, q.Near, checks, func(check *model.HealthCheck) string { return check.Node })
	return checks, index, nil
}

func healthService(c *dispatch.Context, q calls.ServiceRequest) ([]model.CheckServiceNode, uint64, error) {
	c.Visit(instanceRows * state.CountInstances(c.View, q.Service))
	pick, err := healthPicker(c, &q)
	if err != nil {
		return nil, 0, err
	}
	all, index := state.ServiceHealth(c.View, q.Service)
	instances := pickAll(all, pick)
	sortNear(c, q.Near, instances, nodeOfInstance)
	return instances, index, nil
}

func healthPicker(c *dispatch.Context, q *calls.ServiceRequest) (func(model.CheckServiceNode) (model.CheckServiceNode, bool), error) {
	f, err := dispatch.Filter[model.CheckServiceNode](c, q.Filter)
	return func(in model.CheckServiceNode) (model.CheckServiceNode, bool) {
		return in, selectsInstance(c, q, in.Node, in.Service) && !belowFloor(in.Checks, q.Health, nil) && f.Match(in)
	}, err
}

func nodeOfInstance(in model.CheckServiceNode) string { return in.Node.Node }

// belowFloor reports whether a check whose ID is not among ignore is worse than floor allows.
func belowFloor(checks []*model.HealthCheck, floor calls.HealthFloor, ignore []string) bool {
	return floor != calls.AnyHealth && slices.ContainsFunc(checks, func(c *model.HealthCheck) bool {
		bad := c.Status == model.HealthCritical || (floor == calls.OnlyPassing && c.Status != model.HealthPassing)
		return bad && !slices.Contains(ignore, c.CheckID)
	})
}
