package auditlog

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-uuid"

	"example.com/muster/internal/acl"
)

// Outcome says what came of a request. Its status alone does not: a write whose condition fails gets 200.
type Outcome string

// The outcomes.
const (
	Success Outcome = "success"
	// NotApplied is a write that changed nothing, because a condition did not hold.
	NotApplied Outcome = "not_applied"
	NotFound   Outcome = "not_found"
	Denied     Outcome = "denied"
	Failed     Outcome = "failed"
	// Unknown is a request that was cut short. A write may have been applied.
	Unknown Outcome = "unknown"
)

type payload struct {
	ID        string    `json:"id"`
	Version   string    `json:"version"`
	Type      string    `json:"type"`
	Timestamp time.Time `json:"timestamp"`
	Auth      auth      `json:"auth,omitzero"`
	Request   request   `json:"request"`
	Stage     string    `json:"stage"`
	Response  response  `json:"response,omitzero"`
	Outcome   Outcome   `json:"outcome,omitempty"`
	Targets   []Target  `json:"targets,omitempty"`
}

type request struct {
	Operation   string            `json:"operation"`
	Endpoint    string            `json:"endpoint"`
	QueryParams map[string]string `json:"query_params,omitempty"`
	RemoteAddr  string            `json:"remote_addr"`
	UserAgent   string            `json:"user_agent"`
	Host        string            `json:"host"`
	// Certificate is the subject of the caller's verified certificate.
	Certificate string `json:"client_certificate,omitempty"`
}

type response struct {
	Status string `json:"status"`
}

// Caller is a request's token, and the way to check it.
type Caller struct {
	Token string
	ACL   acl.Resolver
}

// Entry is one request, between its two events. A nil Entry records nothing.
type Entry struct {
	log      *Log
	caller   Caller
	patience time.Duration
	// readsToken is the ID in the path of a token's read. Only a success shows that it is an accessor, and no secret.
	readsToken string

	mu      sync.Mutex
	payload payload
}

// Begin writes the first event. It must come before the request acts, which may delete its own token.
// caller is zero for a request that was refused before its token was looked at.
func (l *Log) Begin(r *http.Request, s Shown, caller Caller) *Entry {
	// The system's random numbers do not fail.
	id, _ := uuid.GenerateUUID()
	e := &Entry{log: l, caller: caller, patience: writePatience, payload: payload{
		ID: id, Version: "1", Type: "HTTPEvent", Stage: "OperationStart",
		Request: request{
			Operation: s.Method, Endpoint: s.Path, QueryParams: s.Query,
			RemoteAddr: r.RemoteAddr, UserAgent: clip(r.UserAgent(), maxText), Host: clip(r.Host, maxText),
		},
	}}
	if r.TLS != nil && len(r.TLS.VerifiedChains) > 0 {
		e.payload.Request.Certificate = clip(r.TLS.VerifiedChains[0][0].Subject.String(), maxText)
	}
	if id, ok := strings.CutPrefix(r.URL.Path, "/v1/acl/token/"); ok && id != "self" && r.Method == http.MethodGet {
		e.readsToken = id
	}
	if reads(r) {
		e.patience = readPatience
	}
	e.identify()
	e.write()
	return e
}

// identify does not end with the request's context, or a caller could stay unnamed by hanging up.
func (e *Entry) identify() {
	if e.log.tokens == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), e.patience)
	defer cancel()
	e.payload.Auth = e.log.tokens.identify(ctx, e.caller)
}

func (e *Entry) write() {
	e.payload.Timestamp = time.Now().UTC()
	e.log.queue.add(encode(e.payload, e.payload.Timestamp))
}

// Concerns notes what the request is about, where neither its path nor its calls say so.
func (e *Entry) Concerns(targets ...Target) {
	if e == nil {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, t := range targets {
		t.Verb, t.Name, t.Node = clip(t.Verb, maxText), clip(t.Name, maxName), clip(t.Node, maxText)
		e.payload.Targets = append(e.payload.Targets, t)
	}
}

func (e *Entry) conclude(o Outcome) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.payload.Outcome = o
}

// End writes the second event. cutShort says that the caller left, or that the reply was abandoned.
func (e *Entry) End(status int, cutShort bool) {
	if e == nil {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	p := &e.payload
	p.Stage, p.Response.Status = "OperationComplete", strconv.Itoa(status)
	switch {
	case p.Outcome != "":
	case cutShort:
		p.Outcome = Unknown
	case status < http.StatusBadRequest:
		p.Outcome = Success
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		p.Outcome = Denied
	case status == http.StatusNotFound:
		p.Outcome = NotFound
	default:
		p.Outcome = Failed
	}
	if e.readsToken != "" && status == http.StatusOK && p.Outcome == Success {
		p.Targets = append(p.Targets, Target{Verb: "get", Kind: "token", Name: clip(e.readsToken, maxText)})
	}
	// The request may have outlasted an election that the check of its token did not.
	if p.Auth.Error == unchecked && p.Outcome != Failed {
		e.identify()
	}
	e.write()
}
