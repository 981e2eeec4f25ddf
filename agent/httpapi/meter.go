package httpapi

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"
	"time"

	"example.com/muster/agent/internal/telemetry"
)

// statusClientGone is nginx's code for a request that its sender abandoned.
const statusClientGone = 499

// meter counts requests by their route's pattern, so that no caller can invent a label.
type meter struct {
	requests telemetry.Counter
	duration telemetry.Histogram
}

func newMeter(r *telemetry.Registry) meter {
	return meter{
		requests: r.Counter("http.requests", "HTTP requests answered.", "method", "route", "status"),
		duration: r.Histogram("http.request_duration", "Time to answer an HTTP request that does not block.", "method", "route"),
	}
}

func (m meter) record(r *http.Request, route *Route, status int, err error, began time.Time) {
	method, path := "other", "other"
	if route != nil {
		method, path = route.Method, route.Path
	}
	if err != nil && r.Context().Err() != nil {
		status = statusClientGone
	}
	code := "200"
	if status = cmp.Or(status, http.StatusOK); status != http.StatusOK {
		code = strconv.Itoa(status)
	}
	m.requests.Inc(method, path, code)
	if !blocks(r.URL.RawQuery) {
		m.duration.Observe(time.Since(began), method, path)
	}
}

func blocks(query string) bool {
	for param := range strings.SplitSeq(query, "&") {
		if index, ok := strings.CutPrefix(param, "index="); ok {
			return index != "" && index != "0"
		}
	}
	return false
}

// statusWriter notes the status of a response.
type statusWriter struct {
	http.ResponseWriter
	status int
}

func (w *statusWriter) WriteHeader(status int) {
	w.status = cmp.Or(w.status, status)
	w.ResponseWriter.WriteHeader(status)
}

// Unwrap serves http.ResponseController.
func (w *statusWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// Flush serves routes that stream.
func (w *statusWriter) Flush() { _ = http.NewResponseController(w.ResponseWriter).Flush() }
