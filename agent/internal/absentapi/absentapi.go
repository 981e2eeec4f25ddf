// Package absentapi answers the routes that Consul has and Muster lacks. It uses status 501,
// because Consul's clients take a 404 for an empty result.
package absentapi

import (
	"net/http"

	"example.com/muster/agent/httpapi"
)

// Routes returns the routes. Each matches a prefix, so a longer or an exact route elsewhere outranks it.
func Routes() (routes []httpapi.Route) {
	absent := func(message string, prefixes ...string) {
		refuse := func(*httpapi.Call) error { return httpapi.Errorf(http.StatusNotImplemented, "%s", message) }
		for _, prefix := range prefixes {
			for _, method := range []string{http.MethodGet, http.MethodPut, http.MethodPost, http.MethodDelete} {
				routes = append(routes, httpapi.Route{
					Method: method, Path: "/v1/" + prefix + "*", Access: httpapi.Open("it only says that the route is absent"), Handle: refuse,
				})
			}
		}
	}
	absent("Muster has no service mesh; use /v1/health/service to find a service's instances",
		"catalog/connect/", "catalog/gateway-services/", "health/connect/", "health/ingress/", "agent/connect/", "connect/", "discovery-chain/")
	absent("Muster has no service mesh, and so no config entries", "config")
	absent("Muster has no cluster peering; join datacenters with retry_join_wan", "peering", "exported-services", "imported-services")
	absent("Muster has none of Consul Enterprise's namespaces, partitions, areas, segments or licence reports",
		"namespace", "partition", "operator/area", "operator/segment", "operator/license", "operator/utilization", "operator/audit-hash")
	absent("Muster has no login through a browser; use an auth method of the type jwt", "acl/oidc/")
	absent("Muster does not stream metrics; poll /v1/agent/metrics", "agent/metrics/stream")
	absent("Muster lacks Consul's internal routes; use /v1/catalog and /v1/health", "internal/")
	return routes
}
