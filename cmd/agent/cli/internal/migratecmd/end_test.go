package migratecmd

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
)

func mockSide(t *testing.T, handler http.HandlerFunc) side {
	web := httptest.NewServer(handler)
	t.Cleanup(web.Close)
	api, err := apiclient.New(apiclient.Options{Addr: web.URL})
	if err != nil {
		t.Fatal(err)
	}
	return side{"mock", api}
}

func TestAConsulThatHidesItsServersIsNotGone(t *testing.T) {
	for _, c := range []struct {
		status int
		body   string
		gone   bool
	}{
		{http.StatusOK, `[{"ID":"a"}]`, false},
		{http.StatusOK, `[]`, false},
		{http.StatusForbidden, "ACL not found", false},
		{http.StatusOK, `[{"ID":"another"}]`, true},
		{http.StatusInternalServerError, "No known Consul servers", true},
	} {
		var seized atomic.Bool
		m := &mover{
			consul: mockSide(t, func(w http.ResponseWriter, _ *http.Request) {
				w.WriteHeader(c.status)
				_, _ = io.WriteString(w, c.body)
			}),
			muster: mockSide(t, func(w http.ResponseWriter, r *http.Request) {
				seized.Store(r.Method == http.MethodPut)
				_, _ = io.WriteString(w, `{"Migration":{"ID":"m","Servers":["a"]}}`)
			}),
		}
		if err := m.seize(t.Context(), io.Discard); seized.Load() != c.gone || (err == nil) != c.gone {
			t.Errorf("after %d %s, seized: %t, %v", c.status, c.body, seized.Load(), err)
		}
	}
}
