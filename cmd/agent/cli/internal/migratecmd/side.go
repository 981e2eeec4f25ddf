package migratecmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/safetext"
)

const (
	requestTime = 3 * time.Minute
	watchTime   = time.Minute
	retryPause  = time.Second
)

// side is the API of one of the two clusters.
type side struct {
	name string
	api  *apiclient.Client
}

// sideError says which cluster failed.
type sideError struct {
	side string
	err  error
}

func (e *sideError) Unwrap() error { return e.err }

func (e *sideError) Error() string {
	if down, ok := errors.AsType[*apiclient.UnreachableError](e.err); ok {
		return fmt.Sprintf("no answer from %s at %s (%v); check the address, and that it runs", e.side, down.Addr, down.Err)
	}
	if status, ok := errors.AsType[*apiclient.StatusError](e.err); ok {
		return fmt.Sprintf("%s answered %d: %.500s", e.side, status.Status, safetext.OneLine(status.Body))
	}
	return e.side + ": " + e.err.Error()
}

func (s side) blame(err error) error {
	if err == nil {
		return nil
	}
	return &sideError{s.name, err}
}

// get reads from the leader, confirmed by a majority, whatever the agent is set to allow.
func get[R any](ctx context.Context, s side, path string, flags ...string) (R, uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTime)
	defer cancel()
	query := url.Values{"consistent": {""}}
	for _, flag := range flags {
		parsed, _ := url.ParseQuery(flag)
		maps.Copy(query, parsed)
	}
	r, index, err := apiclient.Call[R](ctx, s.api, apiclient.Request{Method: http.MethodGet, Path: path, Query: query})
	if status, ok := errors.AsType[*apiclient.StatusError](err); ok {
		index = status.Index
	}
	return r, index, s.blame(err)
}

func put[R, Q any](ctx context.Context, s side, path string, query url.Values, body Q) (R, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTime)
	defer cancel()
	r, _, err := apiclient.Call[R](ctx, s.api, apiclient.Request{Method: http.MethodPut, Path: path, Query: query, Body: apiclient.JSON(body)})
	return r, s.blame(err)
}

// watch rings whenever the index of a read changes, until ctx ends. Failures are left to the rounds, which meet them too.
func (s side) watch(ctx context.Context, bell notify.Bell, path, params string) {
	query, _ := url.ParseQuery(params)
	query.Set("wait", watchTime.String())
	for last, pause := uint64(0), time.Duration(0); notify.Sleep(ctx, pause, nil); {
		query.Set("index", strconv.FormatUint(last, 10))
		index := s.awaitIndex(ctx, apiclient.Request{Method: http.MethodGet, Path: path, Query: query})
		if pause = minPause; index == 0 {
			pause = 5 * retryPause
		} else if index != last {
			bell.Ring()
		}
		last = index
	}
}

func (s side) awaitIndex(ctx context.Context, r apiclient.Request) uint64 {
	ctx, cancel := context.WithTimeout(ctx, 2*watchTime)
	defer cancel()
	resp, err := s.api.Do(ctx, r)
	if status, ok := errors.AsType[*apiclient.StatusError](err); ok {
		return status.Index
	} else if err != nil {
		return 0
	}
	defer resp.Body.Close()
	_, _ = io.Copy(io.Discard, resp.Body)
	index, _ := strconv.ParseUint(resp.Header.Get("X-Consul-Index"), 10, 64)
	return index
}
