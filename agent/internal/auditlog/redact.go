package auditlog

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
)

const (
	hidden = "<hidden>"
	// maxName bounds a path or a name, and maxText whatever else a caller chooses.
	maxName = 2048
	maxText = 256
)

// namesOnly reports whether the "*" of a route stands for a name that is no secret. Among those that are not: a join
// string, the ID of a prepared query, which lends its token, and that of a token, for which people paste its secret.
func namesOnly(pattern string) bool {
	switch strings.TrimPrefix(strings.TrimSuffix(pattern, "/*"), "/v1/") {
	case "kv", "event/fire", "coordinate/node", "acl/policy", "acl/role",
		"session/destroy", "session/renew", "session/info", "session/node",
		"catalog/service", "catalog/node", "catalog/node-services", "health/service", "health/checks", "health/node", "health/state",
		"agent/service", "agent/service/deregister", "agent/service/maintenance", "agent/health/service/id", "agent/health/service/name",
		"agent/check/deregister", "agent/check/pass", "agent/check/warn", "agent/check/fail", "agent/check/update",
		"agent/force-leave", "acl/auth-method", "acl/binding-rule", "operator/admission", "/ui", "/debug/pprof":
		return true
	}
	return false
}

// tokenSlot reports whether the path names one of the agent's own tokens, and nothing else.
func tokenSlot(path string) bool {
	slot, ok := strings.CutPrefix(path, "/v1/agent/token/")
	return ok && slices.Contains([]string{"default", "agent", "dns", "replication", "agent_recovery", "config_file_service_registration"}, slot)
}

func harmless(parameter string) bool {
	switch parameter {
	case "dc", "cas", "acquire", "release", "flags", "recurse", "keys", "raw", "changes", "separator", "index", "wait", "stale", "consistent",
		"cached", "passing", "tag", "prune", "wan", "enable", "global", "replace-existing-checks", "pretty":
		return true
	}
	return false
}

// Shown is what may be logged of a request. It is safe whatever the route.
type Shown struct {
	Method string
	// Path is percent-encoded.
	Path  string
	Query map[string]string
	// Whole says that nothing but the token was left out, so that an error which quotes the request is safe too.
	Whole bool
}

// Show takes the pattern of the route that the request matched, or "" if there is none.
func Show(r *http.Request, pattern string) Shown {
	s := Shown{Method: clip(r.Method, 16), Path: hidden}
	switch prefix, open := strings.CutSuffix(pattern, "*"); {
	case pattern == "":
	case !open || namesOnly(pattern) || tokenSlot(r.URL.Path):
		s.Path, s.Whole = clip((&url.URL{Path: r.URL.Path}).EscapedPath(), maxName), r.ContentLength == 0
	default:
		s.Path = prefix + hidden
	}
	query, err := url.ParseQuery(r.URL.RawQuery)
	s.Whole = s.Whole && err == nil
	for name, values := range query {
		if !harmless(name) {
			s.Whole = s.Whole && name == "token"
			continue
		}
		if s.Query == nil {
			s.Query = map[string]string{}
		}
		s.Query[name] = clip(values[0], maxText)
	}
	return s
}

// URL joins the path and the query.
func (s Shown) URL() string {
	if len(s.Query) == 0 {
		return s.Path
	}
	query := url.Values{}
	for name, value := range s.Query {
		query.Set(name, value)
	}
	return s.Path + "?" + query.Encode()
}

func clip(text string, most int) string {
	if len(text) <= most {
		return text
	}
	return text[:most] + "…"
}
