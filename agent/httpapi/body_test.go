package httpapi

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"example.com/muster/internal/acl"
)

func TestUploadsThatSendNothingHoldUpNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit = 512 << 10
		h := New(Options{ACL: acl.Fixed(true), DefaultToken: func() string { return "" }}, []Route{
			{http.MethodPut, "/v1/body", ByServer(), func(c *Call) error {
				body, err := c.Body(limit)
				if err != nil {
					return err
				}
				return c.Send(Reply{Status: http.StatusOK, Body: body})
			}},
		})
		defer h.Close()
		put := func(body io.Reader) *httptest.ResponseRecorder {
			w := httptest.NewRecorder()
			h.ServeHTTP(w, httptest.NewRequest(http.MethodPut, "/v1/body", body))
			return w
		}
		for range 2 * bodyBudget / limit {
			silent, sender := io.Pipe()
			defer sender.Close()
			go put(silent)
		}
		synctest.Wait()
		var text strings.Builder
		for i := 0; text.Len() <= limit; i++ {
			fmt.Fprint(&text, i)
		}
		for _, size := range []int{1, largeBody - 1, largeBody, largeBody + 1, limit, limit + 1} {
			sent := text.String()[:size]
			// A MultiReader hides the size, as chunks do.
			for _, body := range []io.Reader{strings.NewReader(sent), io.MultiReader(strings.NewReader(sent))} {
				w := put(body)
				if size > limit && w.Code != http.StatusRequestEntityTooLarge || size <= limit && w.Body.String() != sent {
					t.Errorf("%d bytes: status %d and %d bytes", size, w.Code, w.Body.Len())
				}
			}
		}
	})
}
