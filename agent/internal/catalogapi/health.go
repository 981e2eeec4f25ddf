package catalogapi

import (
	"strconv"

	"example.com/muster/agent/httpapi"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
)

func (o Options) healthRoutes() []httpapi.Route {
	return []httpapi.Route{
		o.named("/v1/health/service/*", "service name", o.healthService),
		o.named("/v1/health/checks/*", "service name", func(c *httpapi.Call) error {
			return httpapi.ReadList(c, calls.HealthServiceChecks, o.serviceRequest(c), httpapi.JSON)
		}),
		o.named("/v1/health/node/*", "node name", func(c *httpapi.Call) error {
			return httpapi.ReadList(c, calls.HealthNodeChecks, nodeRequest(c), httpapi.JSON)
		}),
		o.named("/v1/health/state/*", "check state", func(c *httpapi.Call) error {
			return httpapi.ReadList(c, calls.HealthState, calls.StateRequest{State: c.Rest, Selection: o.selection(c)}, httpapi.JSON)
		}),
	}
}

func (o Options) healthService(c *httpapi.Call) error {
	if text := c.Query.Get("passing"); text != "" {
		if _, err := strconv.ParseBool(text); err != nil {
			return httpapi.BadRequest("Invalid value for ?passing")
		}
	}
	q := o.serviceRequest(c)
	if c.Flag("passing") {
		q.Health = calls.OnlyPassing
	}
	return httpapi.ReadList(c, calls.HealthService, q, addressed[model.CheckServiceNode](o, c))
}
