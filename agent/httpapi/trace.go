package httpapi

import (
	"cmp"
	"fmt"
	"net/http"
	"time"

	"example.com/muster/agent/internal/auditlog"
	"example.com/muster/internal/rpc"
	"example.com/muster/internal/safetext"
)

// Tracing says where requests leave a trace.
type Tracing struct {
	// Audit may be nil.
	Audit *auditlog.Log
	// Debugging reports whether anyone reads the debug log at present.
	Debugging func() bool
}

// Traced wraps front, which passes requests on to h or refuses them, so that both kinds leave a trace.
// While nobody wants one, a request passes untouched.
func (h *Handler) Traced(front http.Handler, o Tracing) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		audited, debugging := o.Audit.Covers(r), o.Debugging()
		if !audited && !debugging {
			front.ServeHTTP(w, r)
			return
		}
		t := &trace{statusWriter: statusWriter{ResponseWriter: w}, shown: auditlog.Show(r, h.router.pattern(r.URL.Path))}
		if audited {
			t.audit = o.Audit
		}
		// A handler abandons a reply with a panic.
		began, returned := time.Now(), false
		defer func() {
			status, left := cmp.Or(t.status, http.StatusOK), t.err != nil && r.Context().Err() != nil
			if left {
				status = statusClientGone
			}
			t.begin(r, auditlog.Caller{}).End(status, left || !returned)
			if debugging {
				h.logRequest(r, t, status, time.Since(began))
			}
		}()
		front.ServeHTTP(t, r)
		returned = true
	})
}

// trace travels as the request's writer, which costs a request with none nothing.
type trace struct {
	statusWriter
	shown auditlog.Shown
	audit *auditlog.Log
	entry *auditlog.Entry
	err   error
}

// SetReadDeadline serves the guard, which asks the writer itself.
func (t *trace) SetReadDeadline(at time.Time) error {
	return http.NewResponseController(t.ResponseWriter).SetReadDeadline(at)
}

// begin returns the audit log's entry, which the first call starts.
func (t *trace) begin(r *http.Request, caller auditlog.Caller) *auditlog.Entry {
	if t.audit != nil && t.entry == nil {
		t.entry = t.audit.Begin(r, t.shown, caller)
	}
	return t.entry
}

func (h *Handler) logRequest(r *http.Request, t *trace, status int, took time.Duration) {
	message, fields := "request finished", []any{"method", t.shown.Method, "url", t.shown.URL(), "from", r.RemoteAddr, "status", status, "latency", took.String()}
	if status >= http.StatusBadRequest && status != statusClientGone && t.err != nil {
		// An error may quote the request. Those about the cluster's state are made without a look at it.
		message = "request failed"
		if t.shown.Whole || rpc.Shed(t.err) || rpc.Is(t.err, rpc.NoLeader) || rpc.Is(t.err, rpc.Unreachable) || rpc.Is(t.err, rpc.Interrupted) {
			fields = append(fields, "error", safetext.OneLine(fmt.Sprintf("%.1000s", t.err.Error())))
		}
	}
	h.opts.Logger.Debug(message, fields...)
}

// Concerns tells the audit log what the body of a request to the agent itself is about. name must be no secret.
func (c *Call) Concerns(verb, kind, name string) {
	c.audit.Concerns(auditlog.Target{Verb: verb, Kind: kind, Name: name})
}
