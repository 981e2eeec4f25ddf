// Package cloudmock stands in for the cloud APIs that discovery calls. Each mock listens on loopback
// until its test ends, can be changed while in use, can be made to fail, and counts its requests.
//
// It is not meant for outside programs. It is exported only because the integration tests share it.
package cloudmock

import (
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// Fault is a way for a request to fail. The zero value is none.
type Fault struct {
	// Status is answered in the API's own error format. The message repeats the caller's
	// Authorization header, as a careless service might.
	Status int
	// RetryAfter, in seconds, goes with Status.
	RetryAfter int
	// Silent never answers.
	Silent bool
	// CutOff sends half of the right reply and closes the connection.
	CutOff bool
	// Delay holds the reply back.
	Delay time.Duration
}

// Server is the part that all mocks share.
type Server struct {
	URL string

	t      testing.TB
	http   *httptest.Server
	closed chan struct{}

	// mu is held while a handler runs, so it guards the embedding mock's data too.
	mu       sync.Mutex
	handle   http.HandlerFunc
	refuse   func(w http.ResponseWriter, status int, message string)
	fault    Fault
	faults   int // how many requests are still to fail; negative for all
	only     func(*http.Request) bool
	requests int
	pageSize int
}

// Serve starts a mock of a JSON API. Calls of handle never overlap.
func Serve(t testing.TB, handle http.HandlerFunc) *Server {
	s := newServer(t)
	s.start(handle, (*httptest.Server).Start)
	return s
}

func newServer(t testing.TB) *Server {
	return &Server{t: t, closed: make(chan struct{}), refuse: func(w http.ResponseWriter, status int, message string) {
		w.WriteHeader(status)
		writeJSON(w, map[string]string{"message": message})
	}}
}

func (s *Server) start(handle http.HandlerFunc, listen func(*httptest.Server)) {
	s.handle = handle
	s.http = httptest.NewUnstartedServer(http.HandlerFunc(s.serve))
	listen(s.http)
	s.URL = s.http.URL
	s.t.Cleanup(func() {
		close(s.closed)
		s.http.Close()
	})
}

// RefuseWith sets the API's own error format, in which a Fault's Status is answered.
func (s *Server) RefuseWith(refuse func(w http.ResponseWriter, status int, message string)) {
	s.locked(func() { s.refuse = refuse })
}

// Fail makes every request fail, until Heal.
func (s *Server) Fail(fault Fault) { s.FailNext(-1, fault) }

// FailNext makes the next n requests fail.
func (s *Server) FailNext(n int, fault Fault) {
	s.locked(func() { s.fault, s.faults, s.only = fault, n, nil })
}

// FailIf makes the requests that match fail, until Heal.
func (s *Server) FailIf(match func(*http.Request) bool, fault Fault) {
	s.locked(func() { s.fault, s.faults, s.only = fault, -1, match })
}

// Heal ends all failures.
func (s *Server) Heal() { s.FailNext(0, Fault{}) }

// SetPageSize makes pages shorter than the caller asks for, as the real APIs may.
func (s *Server) SetPageSize(n int) { s.locked(func() { s.pageSize = n }) }

// Requests returns how many requests have arrived, failed ones included.
func (s *Server) Requests() (n int) {
	s.locked(func() { n = s.requests })
	return n
}

func (s *Server) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	var fault Fault
	reply := httptest.NewRecorder()
	s.locked(func() {
		s.requests++
		if s.faults != 0 && (s.only == nil || s.only(r)) {
			fault = s.fault
			s.faults--
		}
		if fault.Status != 0 {
			s.refuse(reply, fault.Status, "refused the caller with "+r.Header.Get("Authorization"))
		} else if !fault.Silent {
			s.handle(reply, r)
		}
	})
	if fault.Silent {
		_, _ = io.Copy(io.Discard, r.Body) // or the caller's going away is not noticed
		select {
		case <-r.Context().Done():
		case <-s.closed:
		}
		panic(http.ErrAbortHandler)
	}
	select {
	case <-time.After(fault.Delay):
	case <-s.closed:
	}
	for name, values := range reply.Header() {
		w.Header()[name] = values
	}
	if fault.RetryAfter > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(fault.RetryAfter))
	}
	body := reply.Body.Bytes()
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	if fault.CutOff {
		body = body[:len(body)/2]
	}
	w.WriteHeader(reply.Code)
	_, _ = w.Write(body)
}

// page returns the items from cursor on, and the next cursor.
func page[T any](s *Server, items []T, cursor string, asked int) ([]T, string) {
	size := cmp.Or(asked, len(items))
	size = min(size, cmp.Or(s.pageSize, size))
	start, _ := strconv.Atoi(cursor)
	start = min(start, len(items))
	if end := start + size; end < len(items) {
		return items[start:end], strconv.Itoa(end)
	}
	return items[start:], ""
}

// signedFor returns the region of a request's AWS signature, or "" if it is not one for the service.
func signedFor(r *http.Request, service string) (region string) {
	// AWS4-HMAC-SHA256 Credential=KEY/DATE/REGION/SERVICE/aws4_request, …
	if scope := strings.Split(r.Header.Get("Authorization"), "/"); len(scope) >= 5 && scope[3] == service {
		return scope[2]
	}
	return ""
}

// object is a JSON object in a reply.
type object = map[string]any

func writeJSON(w http.ResponseWriter, reply any) { _ = json.NewEncoder(w).Encode(reply) }

// Isolate keeps a test, and the programs that it starts, away from the developer's credentials and
// from every metadata service. Like t.Setenv, it rules out t.Parallel.
func Isolate(t testing.TB) {
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		switch prefix, _, _ := strings.Cut(name, "_"); prefix {
		case "AWS", "ECS", "ARM", "AZURE", "IDENTITY", "GOOGLE", "KUBECONFIG", "KUBERNETES", "HCLOUD", "DIGITALOCEAN", "OS", "LINODE":
			t.Setenv(name, "") // for its clean-up
			_ = os.Unsetenv(name)
		}
	}
	home := t.TempDir()
	const nobody = "127.0.0.1:0" // no server can listen here
	Setenv(t, "HOME="+home, "USERPROFILE="+home, "APPDATA="+home,
		"AWS_CONFIG_FILE="+filepath.Join(home, "aws-config"), "AWS_SHARED_CREDENTIALS_FILE="+filepath.Join(home, "aws-credentials"),
		"AWS_EC2_METADATA_DISABLED=true", "AWS_ENDPOINT_URL=http://"+nobody,
		"AWS_ENDPOINT_URL_STS=http://"+nobody, // the client that assumes a role is built before the general variable is read
		"GCE_METADATA_HOST="+nobody,
		"AZURE_POD_IDENTITY_AUTHORITY_HOST=http://"+nobody, "AZURE_AUTHORITY_HOST=http://"+nobody)
}

// Setenv sets NAME=VALUE entries, such as a mock's Env, for the rest of the test.
func Setenv(t testing.TB, entries ...string) {
	for _, entry := range entries {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
}
