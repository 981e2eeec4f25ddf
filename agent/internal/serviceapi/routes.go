// Package serviceapi is the part of /v1/agent that reads and changes this
// node's services, checks and maintenance mode.
package serviceapi

import (
	"errors"
	"net/http"

	"example.com/muster/agent/httpapi"
	"example.com/muster/agent/internal/hostapi"
	"example.com/muster/agent/local"
	"example.com/muster/internal/acl"
	"example.com/muster/internal/model"
)

type api struct{ state *local.State }

// Routes returns the routes that serve state.
func Routes(state *local.State) []httpapi.Route {
	a := api{state}
	route := func(method, path string, handle func(*httpapi.Call, caller) error) httpapi.Route {
		return httpapi.Route{Method: method, Path: "/v1/agent/" + path, Access: httpapi.ByHandler(), Handle: func(c *httpapi.Call) error {
			authz, err := c.Authorizer()
			if err != nil {
				return err
			}
			err = handle(c, caller{authz, state.NodeName()})
			if err == nil && method == http.MethodPut {
				// Clients register a check and at once bind a session to it, or look the service up.
				state.AwaitSync(c.Context())
			}
			return withStatus(err)
		}}
	}
	return []httpapi.Route{
		hostapi.Route(),
		route(http.MethodGet, "services", a.services),
		route(http.MethodGet, "service/*", a.service),
		route(http.MethodGet, "checks", a.checks),
		route(http.MethodGet, "health/service/id/*", a.healthByID),
		route(http.MethodGet, "health/service/name/*", a.healthByName),
		route(http.MethodPut, "service/register", a.registerService),
		route(http.MethodPut, "service/deregister/*", a.deregisterService),
		route(http.MethodPut, "service/maintenance/*", a.serviceMaintenance),
		route(http.MethodPut, "maintenance", a.nodeMaintenance),
		route(http.MethodPut, "check/register", a.registerCheck),
		route(http.MethodPut, "check/deregister/*", a.deregisterCheck),
		route(http.MethodPut, "check/pass/*", a.heartbeat(model.HealthPassing)),
		route(http.MethodPut, "check/warn/*", a.heartbeat(model.HealthWarning)),
		route(http.MethodPut, "check/fail/*", a.heartbeat(model.HealthCritical)),
		route(http.MethodPut, "check/update/*", a.updateCheck),
	}
}

// withStatus makes a bad definition a 400. As in Consul, the state's other
// errors are a 500 unless a route says otherwise.
func withStatus(err error) error {
	if errors.Is(err, local.ErrInvalid) {
		return httpapi.BadRequest("%v", err)
	}
	return err
}

// caller answers what a request's token may do with a service, given by name,
// or with the node, given as "".
type caller struct {
	authz acl.Authorizer
	node  string
}

func (who caller) need(service string, level acl.Level) acl.Need {
	if service == "" {
		return acl.Need{Resource: acl.Node, Name: who.node, Level: level}
	}
	return acl.Need{Resource: acl.Service, Name: service, Level: level}
}

func (who caller) sees(service string) bool {
	return who.authz.Allows(who.need(service, acl.LevelRead))
}

func (who caller) mayRead(service string) error {
	return acl.Require(who.authz, who.need(service, acl.LevelRead))
}

func (who caller) mayWrite(service string) error {
	return acl.Require(who.authz, who.need(service, acl.LevelWrite))
}
