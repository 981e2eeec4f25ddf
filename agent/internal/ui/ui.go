// Package ui serves the web UI: static files that call the /v1 API from the browser.
package ui

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"example.com/muster/agent/httpapi"
)

//go:embed static
var files embed.FS

// policy keeps the page to its own origin. With no trusted types, the browser refuses to parse any string as HTML.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Routes returns the UI's routes. When it is not enabled, they say how to turn it on.
func Routes(enabled bool) []httpapi.Route {
	enter, serve := func(c *httpapi.Call) error { return redirect(c, "ui/") }, serveFile
	if !enabled {
		enter, serve = sayOff, sayOff
	}
	open := httpapi.Open("the UI's files hold no data, and the sign-in form is one of them")
	var routes []httpapi.Route
	for _, method := range []string{http.MethodGet, http.MethodHead} {
		routes = append(routes,
			httpapi.Route{Method: method, Path: "/", Access: open, Handle: enter},
			httpapi.Route{Method: method, Path: "/ui", Access: open, Handle: enter},
			httpapi.Route{Method: method, Path: "/ui/*", Access: open, Handle: serve})
	}
	return routes
}

// sayOff answers / with 200, as Consul does, since load balancers probe it.
func sayOff(c *httpapi.Call) error {
	status := http.StatusNotFound
	if c.Request.URL.Path == "/" {
		status = http.StatusOK
	}
	return c.Send(httpapi.Reply{Status: status, ContentType: "text/plain; charset=utf-8", Body: []byte(
		"This is a Muster agent, and its web UI is off. To turn it on, restart the agent with -ui, or with ui_config { enabled = true }.\n")})
}

// redirect leaves the target relative, so that it holds behind a proxy that adds a path prefix.
func redirect(c *httpapi.Call, target string) error {
	c.Writer.Header().Set("Location", target)
	c.Writer.WriteHeader(http.StatusFound)
	return nil
}

func serveFile(c *httpapi.Call) error {
	name := c.Rest
	if name == "" {
		name = "index.html"
	}
	data, err := files.ReadFile("static/" + name)
	if err != nil {
		if page, ok := consulBookmark(name); ok {
			return redirect(c, strings.Repeat("../", strings.Count(c.Request.URL.EscapedPath(), "/")-2)+page)
		}
		return httpapi.Errorf(http.StatusNotFound, "the UI has no file %.200q; it starts at /ui/", name)
	}
	h := c.Writer.Header()
	h.Set("Content-Type", contentType(name))
	h.Set("Content-Security-Policy", policy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "no-referrer")
	// Asking every time keeps a browser from mixing the modules of two releases.
	h.Set("Cache-Control", "no-cache")
	sum := sha256.Sum256(data)
	h.Set("ETag", fmt.Sprintf(`"%x"`, sum[:12]))
	http.ServeContent(c.Writer, c.Request, "", time.Time{}, bytes.NewReader(data))
	return nil
}

// consulBookmark translates an address of Consul's UI, such as dc1/kv/app/port/edit.
func consulBookmark(name string) (page string, ok bool) {
	dc, rest, _ := strings.Cut(name, "/")
	section, rest, _ := strings.Cut(rest, "/")
	query := url.Values{"dc": {dc}}
	key, isKey := strings.CutSuffix(rest, "/edit")
	switch {
	case section != "kv" && section != "services" && section != "nodes":
		return "", false
	case rest == "":
	case section != "kv":
		item, _, _ := strings.Cut(rest, "/")
		query.Set("name", item)
	case isKey:
		query.Set("key", key)
	default:
		query.Set("folder", strings.TrimSuffix(rest, "/")+"/")
	}
	return "#/" + section + "?" + query.Encode(), true
}

// contentType does not ask package mime, which on Windows believes a registry that often calls .js plain text.
func contentType(name string) string {
	switch path.Ext(name) {
	case ".js":
		return "text/javascript; charset=utf-8"
	case ".css":
		return "text/css; charset=utf-8"
	case ".svg":
		return "image/svg+xml"
	}
	return "text/html; charset=utf-8"
}
