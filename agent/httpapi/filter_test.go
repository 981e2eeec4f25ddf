package httpapi

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
)

func TestTheAgentsOwnFiltersAreBoundedAndEndWithTheirClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type row struct{ Text string }
		matched := 0
		h := New(Options{}, []Route{{Method: http.MethodGet, Path: "/rows", Access: Open("a test"), Handle: func(c *Call) error {
			f, err := Filter[row](c)
			for matched = 0; err == nil && matched < 1000; matched++ {
				f.Match(row{strings.Repeat("a", 100)})
			}
			return err
		}}})
		get := func(ctx context.Context, pattern string) *httptest.ResponseRecorder {
			w := httptest.NewRecorder()
			h.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, "/rows?filter="+url.QueryEscape(`Text matches "`+pattern+`"`), nil))
			return w
		}
		const costly = `^b(.?){1000}`
		if w := get(t.Context(), "a+b"); w.Code != http.StatusOK || matched != 1000 {
			t.Errorf("a plain pattern: status %d after %d rows", w.Code, matched)
		}
		if w := get(t.Context(), costly); w.Code != http.StatusBadRequest || !strings.Contains(w.Body.String(), "the limit is") {
			t.Errorf("a costly one: status %d, %s", w.Code, w.Body)
		}
		gone, leave := context.WithCancel(t.Context())
		leave()
		if get(gone, costly); matched > 1 {
			t.Errorf("%d rows were matched for a client that had gone", matched)
		}
	})
}
