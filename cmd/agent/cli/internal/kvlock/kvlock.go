// Package kvlock takes a lock or a semaphore's slot through the HTTP API. It keeps the keys that
// Consul's Go client keeps, so the two can contend with each other.
package kvlock

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/internal/model"
	"example.com/muster/internal/notify"
)

const (
	sessionTTL = 15 * time.Second
	// pause separates retries, and tries for a lock whose delay is running.
	pause       = time.Second
	watchTime   = 15 * time.Second
	releaseTime = 10 * time.Second
)

// ErrTimeout means that others held the lock for all of Options.Timeout.
var ErrTimeout = errors.New("timeout during lock acquisition")

// Options say what to take.
type Options struct {
	Prefix string
	// Limit above 1 makes a semaphore with that many slots.
	Limit int
	// Name is the session's.
	Name string
	// Timeout bounds the wait for other holders. Zero waits for ever.
	Timeout time.Duration
	// Retries is how many failed checks in a row a held lock survives.
	Retries int
}

// protocol is the way that a lock or a semaphore uses its keys.
type protocol interface {
	// read fetches the keys.
	read(ctx context.Context, query url.Values) ([]model.KVEntry, uint64, error)
	// try takes a place if the keys show a free one. With soon, failure may end without a change to them.
	try(ctx context.Context, keys []model.KVEntry) (taken, soon bool, err error)
	holds(keys []model.KVEntry) bool
	// release gives the place up, and removes keys that nobody uses.
	release(ctx context.Context) error
}

// Held is a lock, or a slot of a semaphore.
type Held struct {
	client
	protocol protocol
	// lost ends, with the reason, when the lock can no longer be trusted.
	lost    context.Context
	lose    context.CancelCauseFunc
	keepers sync.WaitGroup
}

// Acquire waits until it holds the lock. ctx ends only the wait; the caller must Release.
func Acquire(ctx context.Context, api *apiclient.Client, o Options) (*Held, error) {
	behavior := model.SessionRelease
	if o.Limit > 1 {
		behavior = model.SessionDelete
	}
	body := struct{ Name, TTL, Behavior string }{o.Name, sessionTTL.String(), behavior}
	began := time.Now()
	created, _, err := apiclient.Call[struct{ ID string }](ctx, api,
		apiclient.Request{Method: http.MethodPut, Path: "/v1/session/create", Body: apiclient.JSON(body)})
	if err != nil {
		return nil, fmt.Errorf("creating a session: %w", err)
	}
	h := &Held{client: client{api: api, session: created.ID}}
	h.lost, h.lose = context.WithCancelCause(context.WithoutCancel(ctx))
	h.keepers.Go(func() { h.lose(keepSession(h.lost, began, h.renew)) })
	folder := strings.TrimPrefix(strings.Trim(o.Prefix, "/")+"/", "/")
	if h.protocol = (&mutex{h.client, folder + lockName}); o.Limit > 1 {
		h.protocol = &semaphore{client: h.client, folder: folder, limit: o.Limit}
	}
	if err := h.wait(ctx, o.Timeout); err != nil {
		// An interrupted request may have taken the lock.
		_ = h.Release()
		return nil, err
	}
	h.keepers.Go(func() { h.lose(h.monitor(o.Retries)) })
	return h, nil
}

func (h *Held) wait(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(h.lost, func() { cancel(context.Cause(h.lost)) })()
	deadline := time.Now().Add(timeout)
	for query := (url.Values{}); ; {
		var taken, soon bool
		keys, index, err := h.protocol.read(ctx, query)
		if err == nil {
			taken, soon, err = h.protocol.try(ctx, keys)
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if taken || err != nil {
			return err
		}
		wait := watchTime
		if soon {
			wait = pause
		}
		if timeout > 0 {
			if wait = min(wait, time.Until(deadline)); wait <= 0 {
				return ErrTimeout
			}
		}
		query = blocking(index, wait)
	}
}

func blocking(index uint64, wait time.Duration) url.Values {
	return url.Values{"index": {strconv.FormatUint(index, 10)}, "wait": {fmt.Sprintf("%dms", wait.Milliseconds()+1)}}
}

// keepSession renews until lost ends, or returns why it could not. It gives up one TTL after the last renewal
// was sent, which is before the servers can give the lock to another.
func keepSession(lost context.Context, renewed time.Time, renew func(context.Context) error) error {
	for wait := sessionTTL / 3; notify.Sleep(lost, wait, nil); {
		began := time.Now()
		ctx, cancel := context.WithDeadline(lost, renewed.Add(sessionTTL))
		err := renew(ctx)
		cancel()
		switch {
		case err == nil:
			renewed, wait = began, sessionTTL/3
		case apiclient.IsStatus(err, http.StatusNotFound):
			return errors.New("its session has ended")
		case time.Since(renewed) >= sessionTTL:
			return fmt.Errorf("its session could not be renewed for %v: %w", sessionTTL, err)
		default:
			wait = pause
		}
	}
	return nil
}

// monitor returns why the lock is no longer held.
func (h *Held) monitor(retries int) error {
	for query, failures := (url.Values{}), 0; ; {
		query.Set("consistent", "")
		keys, index, err := h.protocol.read(h.lost, query)
		switch {
		case err == nil && !h.protocol.holds(keys):
			return errors.New("its key was released or deleted, or its session has ended")
		case err == nil:
			query, failures = blocking(index, watchTime), 0
		case failures >= retries || !notify.Sleep(h.lost, pause, nil):
			return fmt.Errorf("it could not be checked: %w", err)
		default:
			query, failures = url.Values{}, failures+1
		}
	}
}

// Lost returns a context that ends, with the reason as its cause, when the lock may no longer be held.
func (h *Held) Lost() context.Context { return h.lost }

// Release gives up the lock, with no lock delay, and ends its session.
func (h *Held) Release() error {
	h.lose(nil)
	h.keepers.Wait()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(h.lost), releaseTime)
	defer cancel()
	err := h.protocol.release(ctx)
	return errors.Join(err, h.api.Exec(ctx, apiclient.Request{Method: http.MethodPut, Path: "/v1/session/destroy/" + h.session}))
}

// client makes one session's KV requests.
type client struct {
	api     *apiclient.Client
	session string
}

func (c client) renew(ctx context.Context) error {
	return c.api.Exec(ctx, apiclient.Request{Method: http.MethodPut, Path: "/v1/session/renew/" + c.session})
}

func (c client) get(ctx context.Context, key string, query url.Values) ([]model.KVEntry, uint64, error) {
	keys, index, err := apiclient.Call[[]model.KVEntry](ctx, c.api, apiclient.Request{Method: http.MethodGet, Path: "/v1/kv/" + key, Query: query})
	if e, ok := errors.AsType[*apiclient.StatusError](err); ok && e.Status == http.StatusNotFound {
		return nil, e.Index, nil
	}
	return keys, index, err
}

// put writes a key on a condition, which is cas, acquire or release.
func (c client) put(ctx context.Context, key string, value []byte, flags uint64, condition, argument string) (bool, error) {
	query := url.Values{"flags": {strconv.FormatUint(flags, 10)}, condition: {argument}}
	ok, _, err := apiclient.Call[bool](ctx, c.api, apiclient.Request{Method: http.MethodPut, Path: "/v1/kv/" + key, Query: query, Body: bytes.NewReader(value)})
	return ok, err
}

// deleteIfUnchanged deletes the key unless it has been written since e was read.
func (c client) deleteIfUnchanged(ctx context.Context, e model.KVEntry) error {
	query := url.Values{"cas": {strconv.FormatUint(e.ModifyIndex, 10)}}
	return c.api.Exec(ctx, apiclient.Request{Method: http.MethodDelete, Path: "/v1/kv/" + e.Key, Query: query})
}
