package metricsapi_test

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"example.com/muster/agent/httpapi"
	"example.com/muster/agent/internal/metricsapi"
	"example.com/muster/agent/internal/telemetry"
	"example.com/muster/internal/acl"
)

func handler(allow bool) http.Handler {
	r := telemetry.New("consul")
	return httpapi.New(httpapi.Options{ACL: acl.Fixed(allow), Metrics: r}, metricsapi.Routes(metricsapi.Options{Node: "n1", Metrics: r}))
}

func get(h http.Handler, target, accept string) *httptest.ResponseRecorder {
	w, req := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, target, nil)
	req.Header.Set("Accept", accept)
	h.ServeHTTP(w, req)
	return w
}

func TestFormats(t *testing.T) {
	h := handler(true)
	for _, tc := range []struct{ query, accept, prefix string }{
		{"", "application/json, text/plain, */*", `{"Timestamp":`},
		{"?format=prometheus", "", "# HELP"},
		{"", "application/openmetrics-text; version=0.0.1", "# HELP"},
		{"", "text/plain; version=0.0.4", "# HELP"},
		{"?format=xml", "", "Invalid format"},
	} {
		if body := get(h, "/v1/agent/metrics"+tc.query, tc.accept).Body.String(); !strings.HasPrefix(body, tc.prefix) {
			t.Errorf("%+v gave %.60s", tc, body)
		}
	}
}

func TestRequestsAreCountedByRoute(t *testing.T) {
	h := handler(true)
	for _, target := range []string{"/secret", "/v1/agent/metrics?format=xml", "/v1/agent/metrics", "/v1/agent/metrics?index=7"} {
		get(h, target, "")
	}
	text := get(h, "/v1/agent/metrics?format=prometheus", "").Body.String()
	for _, line := range []string{
		`consul_http_requests_total{method="other",route="other",status="404"} 1`,
		`consul_http_requests_total{method="GET",route="/v1/agent/metrics",status="400"} 1`,
		`consul_http_requests_total{method="GET",route="/v1/agent/metrics",status="200"} 2`,
		`consul_http_request_duration_seconds_count{method="GET",route="/v1/agent/metrics"} 2`,
	} {
		if !strings.Contains(text, line+"\n") {
			t.Errorf("%s is missing from:\n%s", line, text)
		}
	}
}

func TestNeedsAgentRead(t *testing.T) {
	if w := get(handler(false), "/v1/agent/metrics", ""); w.Code != http.StatusForbidden || !strings.Contains(w.Body.String(), `'agent:read' on "n1"`) {
		t.Errorf("got %d %s", w.Code, w.Body)
	}
}

func TestConsulsClientReadsIt(t *testing.T) {
	srv := httptest.NewServer(handler(true))
	defer srv.Close()
	client, err := api.NewClient(&api.Config{Address: srv.URL})
	if err != nil {
		t.Fatal(err)
	}
	info, err := client.Agent().Metrics()
	if err != nil || !slices.ContainsFunc(info.Gauges, func(g api.GaugeValue) bool { return g.Name == "consul.runtime.num_goroutines" && g.Value > 0 }) {
		t.Errorf("got %+v, %v", info, err)
	}
}
