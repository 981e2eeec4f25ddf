// Package auditlog writes who asked the API for what, and what came of it, as lines of JSON in Consul's form.
//
// Nothing of a request is written unless it is listed: the paths and parameters in redact.go, and the names in
// targets.go. So a new route leaves a trail, and cannot leak what it carries.
package auditlog

import (
	"encoding/json"
	"fmt"
	"net/http"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/agent/internal/logging"
	"example.com/muster/agent/internal/telemetry"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/rpc"
)

// Options configure a Log.
type Options struct {
	File         logging.FileOptions
	IncludeReads bool
	// Tokens reaches the servers, for the descriptions of tokens. It is nil while ACLs are off.
	Tokens  rpc.Caller
	Logger  hclog.Logger
	Metrics *telemetry.Registry
}

// Log is an agent's audit log. A nil Log records nothing.
type Log struct {
	includeReads bool
	// tokens is nil while ACLs are off.
	tokens *tokenBook
	queue  *queue
}

// Open fails only for a path that waiting cannot mend. A disk that is full or has stalled is a Trouble.
func Open(o Options) (*Log, error) {
	return open(o, func() (destination, error) { return openDestination(o.File) })
}

func open(o Options, dial func() (destination, error)) (*Log, error) {
	q, err := startQueue(o.File.Path, dial, o.Logger)
	if err != nil {
		return nil, fmt.Errorf("cannot create the audit log: %w; set the sink's path to a place that this user may write to", err)
	}
	o.Metrics.Gauge("audit.lost_events", "Events since start that the audit log had no room for.", func() float64 { return float64(q.lostInAll()) })
	l := &Log{includeReads: o.IncludeReads, queue: q}
	if o.Tokens != nil {
		l.tokens = newTokenBook(o.Tokens)
	}
	return l, nil
}

// Covers reports whether the request is to be recorded. A snapshot is read, but holds every secret there is.
func (l *Log) Covers(r *http.Request) bool {
	return l != nil && (l.includeReads || !reads(r) || r.URL.Path == "/v1/snapshot")
}

func reads(r *http.Request) bool {
	return r.Method == http.MethodGet || r.Method == http.MethodHead || r.Method == http.MethodOptions
}

// Trouble says why events are not reaching the file, or is nil.
func (l *Log) Trouble() *fault.Fault {
	if l == nil {
		return nil
	}
	return l.queue.trouble()
}

// Close writes what is left, if the disk takes it within two seconds.
func (l *Log) Close() error {
	l.queue.close()
	return nil
}

// event is one line.
type event[P any] struct {
	CreatedAt time.Time `json:"created_at"`
	EventType string    `json:"event_type"`
	Payload   P         `json:"payload"`
}

func encode[P any](payload P, at time.Time) []byte {
	// Strings, numbers and the present time always encode.
	text, _ := json.Marshal(event[P]{at, "audit", payload})
	line := make([]byte, 0, len(text)+1)
	// JSON lets through characters that would steer a terminal, or turn the rest of the line around.
	for _, c := range string(text) {
		switch {
		case c < unicode.MaxASCII:
			line = append(line, byte(c))
		case unicode.IsPrint(c):
			line = append(line, string(c)...)
		default:
			for _, unit := range utf16.AppendRune(nil, c) {
				line = fmt.Appendf(line, `\u%04x`, unit)
			}
		}
	}
	return append(line, '\n')
}
