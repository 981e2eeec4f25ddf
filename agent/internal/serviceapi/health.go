package serviceapi

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"example.com/muster/agent/httpapi"
	"example.com/muster/internal/model"
)

// serviceHealth is one instance with the checks that decide its health.
type serviceHealth struct {
	AggregatedStatus string
	Service          *agentService
	Checks           []*model.HealthCheck
}

// worse returns the status that takes precedence.
func worse(a, b string) string {
	order := []string{model.HealthPassing, model.HealthWarning, model.HealthCritical, model.HealthMaint}
	return order[max(slices.Index(order, a), slices.Index(order, b))]
}

// health counts the node's checks even for a caller who may not see them.
func (a api) health(svc *model.NodeService, who caller) serviceHealth {
	h := serviceHealth{model.HealthPassing, present(svc), []*model.HealthCheck{}}
	for _, check := range a.state.ServiceChecks(svc.ID) {
		status := check.Status
		if check.Type == model.CheckMaintenance {
			status = model.HealthMaint
		}
		h.AggregatedStatus = worse(h.AggregatedStatus, status)
		if who.sees(check.ServiceName) {
			h.Checks = append(h.Checks, check)
		}
	}
	return h
}

func (a api) healthByID(c *httpapi.Call, who caller) error {
	if c.Rest == "" {
		return httpapi.BadRequest("Missing service ID")
	}
	svc, _ := a.state.Service(c.Rest)
	if svc == nil {
		return sendHealth(c, "ServiceId "+c.Rest+" not found", serviceHealth{AggregatedStatus: model.HealthCritical})
	}
	if err := who.mayRead(svc.Service); err != nil {
		return err
	}
	h := a.health(svc, who)
	return sendHealth(c, h.AggregatedStatus, h)
}

func (a api) healthByName(c *httpapi.Call, who caller) error {
	if c.Rest == "" {
		return httpapi.BadRequest("Missing service name")
	}
	if err := who.mayRead(c.Rest); err != nil {
		return err
	}
	instances, status := []serviceHealth{}, model.HealthPassing
	all := a.state.Services()
	for _, id := range slices.Sorted(maps.Keys(all)) {
		if all[id].Service == c.Rest {
			h := a.health(all[id], who)
			instances, status = append(instances, h), worse(status, h.AggregatedStatus)
		}
	}
	if len(instances) == 0 {
		status = "ServiceName " + c.Rest + " Not Found"
	}
	return sendHealth(c, status, instances)
}

// sendHealth answers with a code that a load balancer can act on. The reason
// is a status, or else says what was not found.
func sendHealth[T any](c *httpapi.Call, reason string, body T) error {
	code := http.StatusNotFound
	switch reason {
	case model.HealthPassing:
		code = http.StatusOK
	case model.HealthWarning:
		code = http.StatusTooManyRequests
	case model.HealthCritical, model.HealthMaint:
		code = http.StatusServiceUnavailable
	}
	c.Writer.Header().Set("X-Consul-Reason", strings.Map(printable, reason))
	if c.Query.Get("format") == "text" || !c.Query.Has("format") && strings.HasPrefix(c.Request.Header.Get("Accept"), "text/plain") {
		return c.Send(httpapi.Reply{Status: code, ContentType: "text/plain", Body: []byte(reason)})
	}
	return httpapi.SendStatus(c, code, body)
}

// printable keeps control characters, which make clients reject a reply, out of a header.
func printable(r rune) rune {
	if r < ' ' || r == 0x7f {
		return '?'
	}
	return r
}
