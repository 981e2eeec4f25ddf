package watch

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"slices"
	"sync"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/model"
	"example.com/muster/internal/notify"
)

// Set runs the watches of an agent's config.
type Set struct {
	api http.RoundTripper
	log hclog.Logger

	mu       sync.Mutex
	defs     []model.WatchDefinition
	reloaded notify.Bell
}

// NewSet returns a Set with no watches.
func NewSet(api http.RoundTripper, log hclog.Logger) *Set {
	return &Set{api: api, log: log, reloaded: notify.NewBell()}
}

// Reload replaces the watches. One that is unchanged carries on, and does not
// run its handler again. After an error nothing has changed.
func (s *Set) Reload(defs []model.WatchDefinition) error {
	for i, def := range defs {
		if err := def.Validate(); err != nil {
			return fmt.Errorf("watch %d: %w", i+1, err)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.defs = defs
	s.reloaded.Ring()
	return nil
}

type runningWatch struct {
	def  model.WatchDefinition
	stop context.CancelFunc
}

// Run runs the watches until ctx ends, and returns nil once their handlers have stopped.
func (s *Set) Run(ctx context.Context) error {
	var workers sync.WaitGroup
	defer workers.Wait()
	var running []runningWatch
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-s.reloaded:
		}
		s.mu.Lock()
		defs := s.defs
		s.mu.Unlock()

		var next []runningWatch
		for _, def := range defs {
			if i := slices.IndexFunc(running, func(w runningWatch) bool { return reflect.DeepEqual(w.def, def) }); i >= 0 {
				next = append(next, running[i])
				running = slices.Delete(running, i, i+1)
				continue
			}
			ctx, stop := context.WithCancel(ctx)
			next = append(next, runningWatch{def, stop})
			workers.Go(func() { s.follow(ctx, &def) })
		}
		for _, w := range running {
			w.stop()
		}
		running = next
	}
}

func (s *Set) follow(ctx context.Context, def *model.WatchDefinition) {
	log := s.log.With("type", def.Type)
	if subject := cmp.Or(def.Key, def.Prefix, def.Service, def.State, def.Name); subject != "" {
		log = log.With("of", subject)
	}
	// Follow fails only when its handler does, and this one never does.
	_ = Follow(ctx, s.api, def, log, func(ctx context.Context, update Update) error {
		// A script's output is dropped, since it may repeat the values being watched.
		if err := Handle(ctx, def, update, nil, nil); err != nil && ctx.Err() == nil {
			log.Error("the watch's handler failed; it runs again on the next change", "error", err)
		}
		return nil
	})
}

// InProcess lets watches query an API handler with no listener in between, so
// they work whatever ports, TLS and connection limits the agent has.
func InProcess(api http.Handler) http.RoundTripper { return inProcess{api} }

type inProcess struct{ api http.Handler }

func (t inProcess) RoundTrip(req *http.Request) (_ *http.Response, err error) {
	// This is how a handler tells net/http that its reply is cut short.
	defer func() {
		if p := recover(); p == http.ErrAbortHandler { //nolint:errorlint // net/http compares it so too.
			err = io.ErrUnexpectedEOF
		} else if p != nil {
			panic(p)
		}
	}()
	req = req.Clone(req.Context())
	req.RemoteAddr, req.Body = "127.0.0.1:0", http.NoBody
	reply := &recorder{header: http.Header{}, status: http.StatusOK}
	t.api.ServeHTTP(reply, req)
	return &http.Response{StatusCode: reply.status, Header: reply.header, Body: io.NopCloser(&reply.Buffer)}, nil
}

type recorder struct {
	bytes.Buffer
	header http.Header
	status int
}

func (r *recorder) Header() http.Header    { return r.header }
func (r *recorder) WriteHeader(status int) { r.status = status }
