package pprofapi

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"example.com/muster/agent/httpapi"
)

func TestProfiles(t *testing.T) {
	api := httpapi.New(httpapi.Options{}, Routes(true))
	defer api.Close()
	for _, c := range []struct {
		path   string
		status int
		want   string
	}{
		{"", 200, "goroutine"},
		{"goroutine?debug=2", 200, "TestProfiles"},
		{"heap?gc=1", 200, "\x1f\x8b"},
		{"trace", 200, " trace\x00"},
		{"cmdline", 404, "no profile"},
		{"profile?seconds=601", 400, "1 to 600"},
		{"heap?seconds=5", 400, "-base"},
	} {
		w := httptest.NewRecorder()
		api.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/debug/pprof/"+c.path, nil))
		if w.Code != c.status || !strings.Contains(w.Body.String(), c.want) {
			t.Errorf("%q: got %d %.80q", c.path, w.Code, w.Body)
		}
	}
}
