package ui

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"example.com/muster/agent/httpapi"
)

func get(t *testing.T, enabled bool, path, etag string) *httptest.ResponseRecorder {
	api := httpapi.New(httpapi.Options{}, Routes(enabled))
	t.Cleanup(api.Close)
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, path, nil)
	r.Header.Set("If-None-Match", etag)
	api.ServeHTTP(w, r)
	return w
}

func TestRoutes(t *testing.T) {
	for _, c := range []struct {
		enabled      bool
		path         string
		status       int
		header, want string
	}{
		{true, "/", 302, "Location", "ui/"},
		{true, "/ui", 302, "Location", "ui/"},
		{true, "/ui/", 200, "Content-Security-Policy", policy},
		{true, "/ui/main.js", 200, "Content-Type", "text/javascript; charset=utf-8"},
		{true, "/ui/../ui.go", 404, "Location", ""},
		{true, "/ui/dc1/services/web/instances", 302, "Location", "../../../#/services?dc=dc1&name=web"},
		{true, "/ui/dc1/kv/app/port/edit", 302, "Location", "../../../../#/kv?dc=dc1&key=app%2Fport"},
		{true, "/ui/dc1/kv/app/", 302, "Location", "../../../#/kv?dc=dc1&folder=app%2F"},
		{false, "/", 200, "Location", ""},
		{false, "/ui/main.js", 404, "Location", ""},
	} {
		w := get(t, c.enabled, c.path, "")
		if got := w.Header().Get(c.header); w.Code != c.status || got != c.want || (!c.enabled && !strings.Contains(w.Body.String(), "-ui")) {
			t.Errorf("%+v: got %d, %q, %.80q", c, w.Code, got, w.Body)
		}
	}
	if w := get(t, true, "/ui/", get(t, true, "/ui/", "").Header().Get("ETag")); w.Code != http.StatusNotModified {
		t.Errorf("an unchanged file: got %d", w.Code)
	}
}

func TestFilesParseNoMarkupAndNameNoOtherHost(t *testing.T) {
	banned := regexp.MustCompile(`innerHTML|outerHTML|insertAdjacentHTML|document\.write|\beval\(|https?://`)
	names, _ := fs.Glob(files, "static/*")
	if len(names) == 0 {
		t.Fatal("no files")
	}
	for _, name := range names {
		data, _ := files.ReadFile(name)
		if found := banned.FindString(strings.ReplaceAll(string(data), "http://www.w3.org/2000/svg", "")); found != "" {
			t.Errorf("%s has %s", name, found)
		}
	}
}
