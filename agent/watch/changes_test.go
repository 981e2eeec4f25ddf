package watch

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/model"
)

func TestAWatchOfChangesKeepsItsPlaceAndStartsOverWhenItMayHaveLostIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		replies := []struct {
			status int
			body   string
		}{{200, `[]`}, {200, `[1]`}, {200, `[]`}, {429, ``}, {200, `[1]`}, {410, ``}, {200, `[2]`}, {500, ``}, {200, `[3]`}}
		var asked, handled []string
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		api := InProcess(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if len(asked) == len(replies) || !r.URL.Query().Has("changes") {
				stop()
				return
			}
			reply := replies[len(asked)]
			asked = append(asked, r.URL.Query().Get("index"))
			w.Header().Set(changesHeader, "0")
			w.Header().Set("X-Consul-Index", fmt.Sprint(len(asked)))
			w.WriteHeader(reply.status)
			fmt.Fprint(w, reply.body)
		}))
		def := &model.WatchDefinition{Type: model.WatchKeyPrefix, Prefix: "app/", Changes: true}
		_ = Follow(ctx, api, def, hclog.NewNullLogger(), func(_ context.Context, u Update) error {
			handled = append(handled, string(u.JSON))
			return nil
		})
		want := []string{`{"Full":true,"Keys":[]}`, `{"Full":false,"Keys":[1]}`, `{"Full":false,"Keys":[1]}`, `{"Full":true,"Keys":[2]}`, `{"Full":true,"Keys":[3]}`}
		if !slices.Equal(asked, []string{"", "1", "2", "3", "3", "5", "", "7", ""}) || !slices.Equal(handled, want) {
			t.Errorf("it asked for %q and handled %q", asked, handled)
		}
		released := InProcess(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "[1]") }))
		if _, err := Fetch(t.Context(), released, def); err == nil || !strings.Contains(err.Error(), "upgrade") {
			t.Errorf("from an agent that ignores ?changes: %v", err)
		}
	})
}
