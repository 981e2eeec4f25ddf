package httpapi

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/agent/internal/auditlog"
	"example.com/muster/agent/internal/logging"
)

func TestACarelessRouteLeaksNothing(t *testing.T) {
	careless := func(c *Call) error {
		body, _ := io.ReadAll(c.Request.Body)
		return BadRequest("cannot use %s %s %s", c.Rest, c.Query.Get("key"), body)
	}
	var debug strings.Builder
	h := New(Options{Logger: hclog.New(&hclog.LoggerOptions{Level: hclog.Debug, Output: &debug})}, []Route{
		{Method: http.MethodPost, Path: "/v1/new/*", Access: ByServer(), Handle: careless},
		{Method: http.MethodPost, Path: "/v1/login", Access: ByServer(), Handle: careless},
	})
	defer h.Close()
	dir := t.TempDir()
	audit, err := auditlog.Open(auditlog.Options{File: logging.FileOptions{Path: dir}, Logger: hclog.NewNullLogger()})
	if err != nil {
		t.Fatal(err)
	}
	traced := h.Traced(h, Tracing{Audit: audit, Debugging: func() bool { return true }})
	requests := [][2]string{
		{"/v1/new/SECRET", ""}, {"/v1/login?key=SECRET", ""}, {"/v1/login", "SECRET"}, {"/v1/login?token=SECRET", ""}, {"/v1/SECRET", ""}, {"/v1/login?SECRET=%zz", ""},
	}
	for _, request := range requests {
		r := httptest.NewRequest(http.MethodPost, request[0], strings.NewReader(request[1]))
		r.Header.Set("Authorization", "Bearer SECRET")
		traced.ServeHTTP(httptest.NewRecorder(), r)
	}
	_ = audit.Close()
	files, _ := filepath.Glob(filepath.Join(dir, "audit-*.json"))
	trail, err := os.ReadFile(files[0])
	if err != nil || strings.Contains(string(trail)+debug.String(), "SECRET") ||
		strings.Count(string(trail), "OperationComplete") != len(requests) || strings.Count(debug.String(), "from=192.0.2.1:1234") != len(requests) {
		t.Errorf("%v\n%s\n%s", err, trail, &debug)
	}
}

func TestAnUnwantedTraceAllocatesNothing(t *testing.T) {
	h := New(Options{}, []Route{{Method: http.MethodGet, Path: "/v1/kv/*", Access: ByServer(), Handle: func(*Call) error { return nil }}})
	defer h.Close()
	r, w := httptest.NewRequest(http.MethodGet, "/v1/kv/k", nil), httptest.NewRecorder()
	cost := func(h http.Handler) float64 { return testing.AllocsPerRun(100, func() { h.ServeHTTP(w, r) }) }
	if bare, traced := cost(h), cost(h.Traced(h, Tracing{Debugging: func() bool { return false }})); traced != bare {
		t.Errorf("%v allocations, against %v", traced, bare)
	}
}
