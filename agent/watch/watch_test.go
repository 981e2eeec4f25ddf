package watch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/model"
)

func TestTargets(t *testing.T) {
	for want, def := range map[string]model.WatchDefinition{
		"kv/a%20b/%3F?dc=dc2&stale=":               {Type: "key", Key: "/a b/?", Datacenter: "dc2", Stale: true},
		"kv/?recurse=":                             {Type: "keyprefix", Prefix: "/"},
		"catalog/services":                         {Type: "services"},
		"catalog/nodes?filter=a%3D%3Db":            {Type: "nodes", Filter: "a==b"},
		"health/service/web?passing=1&tag=a&tag=b": {Type: "service", Service: "web", Tags: []string{"a", "b"}, PassingOnly: true},
		"health/checks/web":                        {Type: "checks", Service: "web"},
		"health/state/any":                         {Type: "checks"},
		"health/state/warning":                     {Type: "checks", State: "warning"},
		"event/list?name=deploy":                   {Type: "event", Name: "deploy"},
	} {
		if got := target(&def, 0); got != "http://localhost/v1/"+want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

type reply struct {
	status, index int
	body          string
}

// follow plays the replies, and returns what was handled and the indexes asked for.
func follow(t *testing.T, def *model.WatchDefinition, replies ...reply) (handled, asked []string) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		api := InProcess(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if len(asked) == len(replies) {
				cancel()
				return
			}
			if got := r.Header.Get("X-Consul-Token"); got != def.Token {
				t.Errorf("the token is %q", got)
			}
			next := replies[len(asked)]
			asked = append(asked, r.FormValue("index"))
			w.Header().Set("X-Consul-Index", fmt.Sprint(next.index))
			w.WriteHeader(next.status)
			_, _ = io.WriteString(w, next.body)
		}))
		err := Follow(ctx, api, def, hclog.NewNullLogger(), func(_ context.Context, u Update) error {
			handled = append(handled, fmt.Sprintf("%d %s", u.Index, u.JSON))
			return nil
		})
		if err != nil {
			t.Error(err)
		}
	})
	return handled, asked
}

func TestFollowHandlesEachChangeOnce(t *testing.T) {
	handled, asked := follow(t, &model.WatchDefinition{Type: "key", Key: "k", Token: "t"},
		reply{404, 0, ""}, reply{200, 5, `[{"V":1}]`}, reply{200, 6, `[{"V":1}]`}, reply{500, 0, "No cluster leader"},
		reply{200, 6, `[{"V":1}]`}, reply{200, 2, `[{"V":2}]`}, reply{404, 0, "no such route"}, reply{200, 9, "<html>"}, reply{404, 3, ""})
	if want := []string{"0 null", `5 {"V":1}`, `2 {"V":2}`, "3 null"}; !slices.Equal(handled, want) {
		t.Errorf("handled %q", handled)
	}
	if want := []string{"", "1", "5", "6", "", "6", "2", "", ""}; !slices.Equal(asked, want) {
		t.Errorf("asked for %q", asked)
	}
}

func TestFollowHandlesEachEventOnce(t *testing.T) {
	handled, _ := follow(t, &model.WatchDefinition{Type: "event"},
		reply{200, 90, `[{"ID":"a"}]`}, reply{200, 7, `[{"ID":"a"},{"ID":"b"},{"ID":"c"}]`},
		reply{200, 7, `[{"ID":"b"},{"ID":"c"}]`}, reply{200, 30, `[{"ID":"c"},{"ID":"d"}]`})
	if want := []string{`90 [{"ID":"a"}]`, `7 [{"ID":"b"},{"ID":"c"}]`, `30 [{"ID":"d"}]`}; !slices.Equal(handled, want) {
		t.Errorf("handled %q", handled)
	}
}

func TestFollowDoesNotSpin(t *testing.T) {
	for status, most := range map[int]int{http.StatusOK: 801, http.StatusForbidden: 13} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			calls := 0
			api := InProcess(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				calls++
				w.WriteHeader(status)
				_, _ = io.WriteString(w, "[]")
			}))
			_ = Follow(ctx, api, &model.WatchDefinition{Type: "nodes"}, hclog.NewNullLogger(), func(context.Context, Update) error { return nil })
			if calls < 2 || calls > most {
				t.Errorf("status %d: %d calls in a minute", status, calls)
			}
		})
	}
}

// TestMain lets the test binary stand in for a handler on every platform.
func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == "handler" {
		input, _ := io.ReadAll(os.Stdin)
		fmt.Printf("%s %s", os.Getenv("CONSUL_INDEX"), input)
		return
	}
	os.Exit(m.Run())
}

func TestScriptHandler(t *testing.T) {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	line := "'" + self + "' handler"
	if runtime.GOOS == "windows" {
		line = `"` + self + `" handler`
	}
	for _, def := range []*model.WatchDefinition{{Args: []string{self, "handler"}}, {Handler: line}} {
		var out strings.Builder
		if err := Handle(t.Context(), def, Update{7, []byte("[1]")}, &out, nil); err != nil || out.String() != "7 [1]\n" {
			t.Errorf("got %q, %v", out.String(), err)
		}
	}
}

func TestHTTPHandlerErrorHidesTheURL(t *testing.T) {
	hook := httptest.NewServer(http.NotFoundHandler())
	defer hook.Close()
	for _, timeout := range []time.Duration{time.Minute, 1} {
		def := &model.WatchDefinition{HTTPHandlerConfig: &model.WatchHTTPHandler{Path: hook.URL + "/secret", Timeout: model.Duration(timeout)}}
		if err := Handle(t.Context(), def, Update{}, nil, nil); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v", err)
		}
	}
}

func TestSetReload(t *testing.T) {
	got := make(chan string, 10)
	hook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		got <- fmt.Sprint(r.Method, " ", r.Header.Get("X-Consul-Index"), " ", r.Header.Get("X-A"), " ", string(body))
	}))
	defer hook.Close()
	var fresh atomic.Int32
	set := NewSet(InProcess(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("index") != "" {
			got <- "waiting " + r.URL.Path
			<-r.Context().Done()
			got <- "stopped " + r.URL.Path
			return
		}
		fresh.Add(1)
		w.Header().Set("X-Consul-Index", "4")
		_, _ = io.WriteString(w, "[]")
	})), hclog.NewNullLogger())
	reload := func(types ...string) error {
		var defs []model.WatchDefinition
		for _, kind := range types {
			defs = append(defs, model.WatchDefinition{Type: kind, HandlerType: "http", HTTPHandlerConfig: &model.WatchHTTPHandler{
				Path: hook.URL, Header: map[string][]string{"x-a": {kind}}, Timeout: model.Duration(time.Minute),
			}})
		}
		return set.Reload(defs)
	}
	expect := func(err error, want ...string) {
		t.Helper()
		for _, line := range want {
			if next := <-got; next != line {
				err = errors.Join(err, fmt.Errorf("got %q, want %q", next, line))
			}
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = set.Run(ctx) })
	defer running.Wait()
	defer cancel()

	expect(reload("nodes"), "POST 4 nodes []\n", "waiting /v1/catalog/nodes")
	if reload("bogus") == nil {
		t.Error("an invalid watch was accepted")
	}
	expect(reload("event", "nodes"), "POST 4 event []\n", "waiting /v1/event/list")
	expect(reload("event"), "stopped /v1/catalog/nodes")
	if n := fresh.Load(); n != 2 {
		t.Errorf("%d watches were started, want 2", n)
	}
}
