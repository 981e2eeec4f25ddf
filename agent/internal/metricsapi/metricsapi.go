// Package metricsapi serves /v1/agent/metrics.
package metricsapi

import (
	"net/http"
	"strings"

	"example.com/muster/agent/httpapi"
	"example.com/muster/agent/internal/telemetry"
	"example.com/muster/internal/acl"
)

// Options say whose metrics to serve.
type Options struct {
	// Node is this agent's name. The caller needs agent:read on it.
	Node    string
	Metrics *telemetry.Registry
}

// Routes returns the metrics route.
func Routes(o Options) []httpapi.Route {
	return []httpapi.Route{{
		Method: http.MethodGet, Path: "/v1/agent/metrics", Access: httpapi.Needs(acl.Read(acl.Agent, o.Node)), Handle: o.serve,
	}}
}

func (o Options) serve(c *httpapi.Call) error {
	c.Writer.Header().Add("Vary", "Accept")
	switch format := c.Query.Get("format"); {
	case format == "prometheus" || (format == "" && fromScraper(c.Request.Header.Values("Accept"))):
		return c.Send(httpapi.Reply{Status: http.StatusOK, ContentType: telemetry.PrometheusType, Body: o.Metrics.Prometheus()})
	case format == "" || format == "json":
		return httpapi.SendJSON(c, o.Metrics.Summary())
	default:
		return httpapi.BadRequest("Invalid format %.40q: use json or prometheus", format)
	}
}

// fromScraper recognises Prometheus. A bare text/plain is not enough: many JSON clients list that too.
func fromScraper(accept []string) bool {
	types := strings.ReplaceAll(strings.Join(accept, ","), " ", "")
	return strings.Contains(types, "application/openmetrics-text") || strings.Contains(types, "text/plain;version=")
}
