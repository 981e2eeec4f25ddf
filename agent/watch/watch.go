// Package watch follows a query of the HTTP API and hands each new result to a
// handler. The watch command and the config's watches share it.
//
// The agent builds a Set with NewSet(InProcess(api), logger), where api is its
// httpapi.Handler, gives it the config's watches with Reload, at the start and
// on every reload, and runs Run until it stops.
//
// It is not meant for outside programs, which get it as a part of package agent.
package watch

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/model"
	"example.com/muster/internal/notify"
)

const (
	// minPause keeps an API that does not block from being polled in a tight loop.
	minPause = 100 * time.Millisecond
	maxPause = 15 * time.Second
	// queryTimeout outlasts the server's five minutes of blocking, and catches a dead connection.
	queryTimeout = 6 * time.Minute
)

var errSlowDown = errors.New("unexpected response code: 429")

// Update is one result of a watch.
type Update struct {
	Index uint64
	// JSON is what the handler gets. It is null for a missing key or prefix.
	JSON json.RawMessage
}

// Fetch returns the current result. api must send a request to the agent
// whatever host it names.
func Fetch(ctx context.Context, api http.RoundTripper, def *model.WatchDefinition) (Update, error) {
	return fetch(ctx, api, def, 0)
}

// Follow calls handle with the current result and then with each that differs,
// until ctx ends, when it returns nil, or handle fails. Changes made while
// handle runs arrive as one. Failed queries are logged and tried again.
func Follow(ctx context.Context, api http.RoundTripper, def *model.WatchDefinition, log hclog.Logger, handle func(context.Context, Update) error) error {
	var index uint64
	var last json.RawMessage
	var complaint string
	pause := minPause
	for {
		started := time.Now()
		update, err := fetch(ctx, api, def, index)
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, errTooOld):
			index = 0
		case err != nil:
			if err.Error() != complaint {
				complaint = err.Error()
				log.Warn("the watch's query failed; will keep trying", "error", err)
			}
			// The servers may come back with lower indexes or as another cluster, so the next query starts over.
			// A watch of changes that was only told to slow down keeps its place, since starting over costs more.
			if started, pause = time.Now(), min(2*pause, maxPause); !def.Changes || !errors.Is(err, errSlowDown) {
				index = 0
			}
		default:
			index, complaint, pause = max(update.Index, 1), "", minPause
			previous := last
			last = update.JSON
			if update.JSON = news(def, previous, last); update.JSON != nil {
				if err := handle(ctx, update); err != nil && ctx.Err() == nil {
					return err
				}
			}
		}
		if !notify.Sleep(ctx, pause-rand.N(pause/4)-time.Since(started), nil) {
			return nil
		}
	}
}

// news returns what the handler should get after previous, or nil for nothing.
func news(def *model.WatchDefinition, previous, current json.RawMessage) json.RawMessage {
	switch {
	case def.Changes:
		return current
	case bytes.Equal(previous, current):
		return nil
	case previous == nil || def.Type != model.WatchEvent:
		return current
	}
	// The agent lists all the events that it remembers; each is handled once.
	var before, now []json.RawMessage
	if json.Unmarshal(previous, &before) != nil || json.Unmarshal(current, &now) != nil {
		return current
	}
	seen := make(map[string]bool, len(before))
	for _, event := range before {
		seen[string(event)] = true
	}
	if now = slices.DeleteFunc(now, func(event json.RawMessage) bool { return seen[string(event)] }); len(now) == 0 {
		return nil
	}
	fresh, _ := json.Marshal(now) // just decoded, so valid
	return fresh
}

func fetch(ctx context.Context, api http.RoundTripper, def *model.WatchDefinition, index uint64) (Update, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, target(def, index), nil)
	if err != nil {
		return Update{}, err
	}
	if def.Token != "" {
		req.Header.Set("X-Consul-Token", def.Token)
	}
	resp, err := api.RoundTrip(req)
	if err != nil {
		return Update{}, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return Update{}, err
	}
	update := Update{JSON: bytes.TrimSpace(body)}
	update.Index, _ = strconv.ParseUint(resp.Header.Get("X-Consul-Index"), 10, 64)
	isKV := def.Type == model.WatchKey || def.Type == model.WatchKeyPrefix
	switch {
	case resp.StatusCode == http.StatusNotFound && isKV && len(update.JSON) == 0:
		update.JSON = json.RawMessage("null")
	case resp.StatusCode == http.StatusGone && def.Changes:
		return Update{}, errTooOld
	case resp.StatusCode == http.StatusTooManyRequests:
		return Update{}, fmt.Errorf("%w (%.500s)", errSlowDown, update.JSON)
	case resp.StatusCode != http.StatusOK:
		return Update{}, fmt.Errorf("unexpected response code: %d (%.500s)", resp.StatusCode, update.JSON)
	case !json.Valid(update.JSON):
		return Update{}, fmt.Errorf("the reply to %s is not JSON: is this an agent's HTTP address?", req.URL.Path)
	case def.Type == model.WatchKey:
		var entries []json.RawMessage
		if err := json.Unmarshal(body, &entries); err != nil || len(entries) != 1 {
			return Update{}, fmt.Errorf("the reply to %s is not one key", req.URL.Path)
		}
		update.JSON = entries[0]
	}
	if def.Changes {
		update.JSON, err = asChanges(resp, update.JSON, index)
	}
	return update, err
}

// target returns the URL of the watch's query.
func target(def *model.WatchDefinition, index uint64) string {
	var path string
	query := url.Values{"tag": def.Tags}
	set := func(name, value string, on bool) {
		if on {
			query.Set(name, value)
		}
	}
	switch def.Type {
	case model.WatchKey:
		path = "kv/" + strings.TrimPrefix(def.Key, "/")
	case model.WatchKeyPrefix:
		path = "kv/" + strings.TrimPrefix(def.Prefix, "/")
		query.Set("recurse", "")
	case model.WatchServices, model.WatchNodes:
		path = "catalog/" + def.Type
	case model.WatchService:
		path = "health/service/" + def.Service
	case model.WatchChecks:
		switch {
		case def.Service != "":
			path = "health/checks/" + def.Service
		case def.State != "":
			path = "health/state/" + def.State
		default:
			path = "health/state/" + model.HealthAny
		}
	case model.WatchEvent:
		path = "event/list"
	}
	set("changes", "", def.Changes)
	set("name", def.Name, def.Name != "")
	set("passing", "1", def.PassingOnly)
	set("filter", def.Filter, def.Filter != "")
	set("dc", def.Datacenter, def.Datacenter != "")
	set("stale", "", def.Stale)
	set("index", strconv.FormatUint(index, 10), index > 0)
	return (&url.URL{Scheme: "http", Host: "localhost", Path: "/v1/" + path, RawQuery: query.Encode()}).String()
}
