package model

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// The things that a watch can follow.
const (
	WatchKey       = "key"
	WatchKeyPrefix = "keyprefix"
	WatchServices  = "services"
	WatchNodes     = "nodes"
	WatchService   = "service"
	WatchChecks    = "checks"
	WatchEvent     = "event"
)

// WatchDefinition is one entry of `watches` in the config, or the flags of the
// watch command. The comments give config keys that are not the field's name
// in snake case.
type WatchDefinition struct {
	Type       string
	Datacenter string
	Token      string
	Stale      bool
	Filter     string

	Key         string
	Prefix      string
	Service     string
	Tags        []string // tag: one string or a list
	PassingOnly bool     // passingonly
	State       string
	Name        string
	// Changes gives the handler of a keyprefix watch only the keys that were written or deleted.
	Changes bool

	// HandlerType is "script", the default, or "http".
	HandlerType string
	// Args is a program and its arguments; Handler is a line for the shell.
	Args              []string
	Handler           string
	HTTPHandlerConfig *WatchHTTPHandler // http_handler_config
}

// WatchHTTPHandler is the endpoint to which a watch sends each result.
type WatchHTTPHandler struct {
	// Path is the whole URL.
	Path          string
	Method        string
	Header        map[string][]string
	Timeout       Duration
	TLSSkipVerify bool
}

// Validate reports the first fault in a watch that must have a handler.
func (w *WatchDefinition) Validate() error {
	if err := w.ValidateQuery(); err != nil {
		return err
	}
	script := len(w.Args) > 0 || w.Handler != ""
	switch w.HandlerType {
	case "", "script":
		switch {
		case w.HTTPHandlerConfig != nil:
			return errors.New(`http_handler_config needs handler_type = "http"`)
		case !script:
			return errors.New(`a watch needs a handler: set args, or handler_type = "http"`)
		case len(w.Args) > 0 && w.Handler != "":
			return errors.New("a watch takes args or handler, not both")
		case len(w.Args) > 0 && w.Args[0] == "":
			return errors.New("the first of args must name a program")
		}
	case "http":
		switch {
		case script:
			return errors.New(`handler_type = "http" takes neither args nor handler`)
		case w.HTTPHandlerConfig == nil || !httpURL(w.HTTPHandlerConfig.Path):
			return errors.New("an http handler needs a URL such as http://localhost:8080/hook in http_handler_config.path")
		case w.HTTPHandlerConfig.Timeout < 0:
			return errors.New("http_handler_config.timeout cannot be negative")
		}
	default:
		return fmt.Errorf("unknown handler_type %q: use script or http", w.HandlerType)
	}
	return nil
}

// ValidateQuery reports the first fault in what the watch follows.
func (w *WatchDefinition) ValidateQuery() error {
	var allowed []string
	switch w.Type {
	case WatchKey:
		allowed = []string{"key"}
	case WatchKeyPrefix:
		allowed = []string{"prefix", "changes"}
	case WatchServices, WatchNodes:
		allowed = []string{"filter"}
	case WatchService:
		allowed = []string{"service", "tag", "passingonly", "filter"}
	case WatchChecks:
		allowed = []string{"service", "state", "filter"}
	case WatchEvent:
		allowed = []string{"name"}
	default:
		return fmt.Errorf("unsupported watch type %q: use key, keyprefix, services, nodes, service, checks or event", w.Type)
	}
	for _, p := range []struct {
		name string
		set  bool
	}{
		{"key", w.Key != ""}, {"prefix", w.Prefix != ""}, {"service", w.Service != ""}, {"tag", len(w.Tags) > 0},
		{"passingonly", w.PassingOnly}, {"state", w.State != ""}, {"name", w.Name != ""}, {"filter", w.Filter != ""}, {"changes", w.Changes},
	} {
		if p.set && !slices.Contains(allowed, p.name) {
			return fmt.Errorf("a %s watch does not take %s; it takes %s", w.Type, p.name, strings.Join(allowed, ", "))
		}
	}
	switch {
	case w.Type == WatchKey && w.Key == "", w.Type == WatchKeyPrefix && w.Prefix == "", w.Type == WatchService && w.Service == "":
		return fmt.Errorf("a %s watch needs a %s", w.Type, allowed[0])
	case w.Changes && w.Stale:
		return errors.New("a watch takes changes or stale, not both: only the leader can say what has changed")
	case w.Service != "" && w.State != "":
		return errors.New("a checks watch takes service or state, not both")
	case w.State != "" && w.State != HealthAny && !ValidStatus(w.State):
		return fmt.Errorf("unknown state %q: use any, passing, warning or critical", w.State)
	}
	return nil
}
