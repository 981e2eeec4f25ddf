package httpapi_test

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"example.com/muster/agent/watch"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/servertest"
	"example.com/muster/server/state"
)

// storeMegabytes fills the prefix "big/".
func storeMegabytes(p *pair, n int) {
	for i := range 4 * n {
		p.key(model.KVSet, fmt.Sprintf("big/%03d", i), strings.Repeat("x", 250_000))
	}
}

// deaf is a client that reads nothing.
type deaf struct {
	*httptest.ResponseRecorder
	deadline time.Time
}

func (d *deaf) SetWriteDeadline(t time.Time) error {
	d.deadline = t
	return nil
}

func (d *deaf) Write(b []byte) (int, error) {
	if d.deadline.IsZero() {
		return d.ResponseRecorder.Write(b)
	}
	time.Sleep(time.Until(d.deadline))
	return 0, os.ErrDeadlineExceeded
}

func TestRepliesThatNobodyReadsAreBoundedAndDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const megabytes, clients = 8, 40
		p := newPair(t)
		storeMegabytes(p, megabytes)
		a := newAgent(p, rpc.Pieces)
		defer a.Close()
		var ended, refused atomic.Int64
		for i := range clients {
			go func() {
				defer ended.Add(1)
				w := &deaf{ResponseRecorder: httptest.NewRecorder()}
				if a.serve(t.Context(), w, rootToken, fmt.Sprint("kv/big/?recurse&unshared=", i)); w.Code == http.StatusTooManyRequests && w.Header().Get("Retry-After") != "" {
					refused.Add(1)
				}
			}()
		}
		time.Sleep(time.Second)
		if got := a.received.Load(); got > 70e6 || ended.Load() > 0 {
			t.Errorf("%d bytes were fetched for %d replies of %d MB, and %d have ended", got, clients, megabytes, ended.Load())
		}
		if got := a.get(t.Context(), rootToken, "kv/big/001"); got.status != http.StatusOK {
			t.Errorf("one key: %+v", got)
		}
		time.Sleep(time.Minute)
		if ended.Load() != clients || refused.Load() == 0 || refused.Load() == clients {
			t.Errorf("%d of %d have ended, %d of them refused", ended.Load(), clients, refused.Load())
		}
		if got := a.get(t.Context(), rootToken, "kv/big/?recurse"); strings.Count(got.body, `"Key"`) != 4*megabytes {
			t.Errorf("afterwards: status %d", got.status)
		}
	})
}

func TestAPathThatIsBackedUpRefusesOnlyItsNewReaders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, waiting := newPair(t), atomic.Int64{}
		p.key(model.KVSet, "app/key", strings.Repeat("v", 1000))
		a := newAgent(rpc.CallerFunc(func(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
			if req.Token != rootToken {
				waiting.Add(1)
				time.Sleep(time.Minute)
			}
			return p.Call(ctx, req)
		}), rpc.Pieces)
		a.get(t.Context(), rootToken, "kv/app/?recurse")
		for i := range 1000 {
			go a.get(t.Context(), fmt.Sprint("flood-", i), "kv/app/?recurse")
			time.Sleep(10 * time.Millisecond)
		}
		if synctest.Wait(); waiting.Load() != 256 {
			t.Errorf("%d reads wait", waiting.Load())
		}
		for path, want := range map[string]int{"app/?recurse": 200, "app/key": 200, "ap?recurse": 200, "app/?keys": 429} {
			if got := a.get(t.Context(), rootToken, "kv/"+path); got.status != want {
				t.Errorf("%s: %+v", path, got)
			}
		}
		time.Sleep(time.Minute)
		if got := a.get(t.Context(), rootToken, "kv/app/?keys"); got.status != http.StatusOK {
			t.Errorf("afterwards: %+v", got)
		}
	})
}

func TestAListTooLargeToKeepIsPassedOn(t *testing.T) {
	p := newPair(t)
	storeMegabytes(p, 37)
	a, plain := newAgent(p, rpc.Pieces), newAgent(p, rpc.Whole)
	defer a.Close()
	want := plain.get(t.Context(), rootToken, "kv/big/?recurse")
	for _, query := range []string{"", fmt.Sprint("&cached&wait=1ms&index=", want.index)} {
		if got := a.get(t.Context(), rootToken, "kv/big/?recurse"+query); got != want {
			t.Errorf("%q: status %d and %d bytes, want %d", query, got.status, len(got.body), len(want.body))
		}
	}
	a.tap = func(part []byte) error {
		if bytes.Contains(part, []byte("big/010")) {
			return rpc.Errorf(rpc.Interrupted, "lost")
		}
		return nil
	}
	if _, err := watch.Fetch(t.Context(), watch.InProcess(a), &model.WatchDefinition{Type: model.WatchKeyPrefix, Prefix: "big/", Token: rootToken}); err == nil || !strings.Contains(err.Error(), "EOF") {
		t.Errorf("a list that was cut short ended with %v", err)
	}
}

func TestAReadStartsAgainIfItsServerIsLostOnTheWay(t *testing.T) {
	p := newPair(t)
	storeMegabytes(p, 1)
	a, parts := newAgent(p, rpc.Pieces), 0
	a.tap = func([]byte) error {
		if parts++; parts == 2 {
			return rpc.Errorf(rpc.Interrupted, "lost")
		}
		return nil
	}
	if got := a.get(t.Context(), rootToken, "kv/big/?recurse"); strings.Count(got.body, `"Key"`) != 4 {
		t.Errorf("status %d: %.100s", got.status, got.body)
	}
}

func TestATransactionCannotReturnWithoutBound(t *testing.T) {
	p := newPair(t)
	storeMegabytes(p, 1)
	for trees, want := range map[int]int{3: http.StatusOK, 100: http.StatusRequestEntityTooLarge} {
		w, ops := httptest.NewRecorder(), strings.Repeat(`,{"KV":{"Verb":"get-tree","Key":"big/"}}`, trees)
		newAgent(p, rpc.Pieces).ServeHTTP(w, httptest.NewRequest(http.MethodPut, "/v1/txn?token="+rootToken, strings.NewReader("["+ops[1:]+"]")))
		if w.Code != want || (want == http.StatusOK && strings.Count(w.Body.String(), `"Key"`) != 4*trees) {
			t.Errorf("%d trees: status %d, %.100s", trees, w.Code, w.Body)
		}
	}
}

func TestAServerRefusesAFilterThatIsTooCostlyForItsData(t *testing.T) {
	p := newPair(t)
	p.register(func() model.RegisterRequest {
		return model.RegisterRequest{Node: "n", Address: "127.0.0.1", Check: &model.HealthCheck{Name: "c", Output: strings.Repeat("a", 100_000)}}
	})
	for field, want := range map[string]int{"Name": http.StatusOK, "Output": http.StatusBadRequest} {
		got := newAgent(p, rpc.Pieces).get(t.Context(), rootToken, "health/state/any?filter="+url.QueryEscape(field+` matches "(.?){1000}x"`))
		if got.status != want || strings.Contains(got.body, "the limit is 100000000 steps") != (want != http.StatusOK) {
			t.Errorf("%s: %+v", field, got)
		}
	}
}

func TestChangedKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPair(t)
		a := newAgent(p, rpc.Pieces)
		since := func(index uint64) seen {
			return a.get(t.Context(), rootToken, fmt.Sprint("kv/app/?recurse&changes&index=", index))
		}
		empty := since(0)
		p.key(model.KVSet, "app/gone", "")
		p.key(model.KVSet, "app/same", "")
		start := since(empty.index)
		p.key(model.KVSet, "app/new", "1")
		p.key(model.KVDelete, "app/gone", "")
		want := fmt.Sprintf(`[{"LockIndex":0,"Key":"app/gone","Flags":0,"Value":null,"CreateIndex":0,"ModifyIndex":%d,"Deleted":true},`+
			`{"LockIndex":0,"Key":"app/new","Flags":0,"Value":"MQ==","CreateIndex":%d,"ModifyIndex":%[2]d}]`, start.index+2, start.index+1)
		if got := since(start.index); empty.body != "[]" || got != (seen{http.StatusOK, start.index + 2, want}) {
			t.Errorf("got %+v, after %+v", got, empty)
		}
		// The other server has not been asked yet, and now has to search the prefix.
		for i := range 9000 {
			p.key(model.KVSet, fmt.Sprint("other/", i), "")
		}
		p.switchServers(t)
		quiet := since(start.index + 2)
		if got := since(start.index); got.body != want || quiet.body != "[]" || quiet.index != start.index+9002 {
			t.Errorf("after many other writes: %+v, and with no change %+v", got, quiet)
		}
		p.write(func(s *servertest.Server) error {
			_, err := state.TombstonesReap.Run(t.Context(), s, state.Reap{UpTo: quiet.index, Limit: 100})
			return err
		})
		for index, want := range map[uint64]int{start.index: http.StatusGone, quiet.index: http.StatusOK, quiet.index + 100: http.StatusGone} {
			if got := since(index); got.status != want {
				t.Errorf("since %d, once deletions are forgotten: %+v", index, got)
			}
		}
		for _, query := range []string{"changes", "recurse&changes&stale", "recurse&changes&cached", "recurse&changes&keys"} {
			if got := a.get(t.Context(), rootToken, "kv/app/?"+query); got.status != http.StatusBadRequest {
				t.Errorf("%s: %+v", query, got)
			}
		}
	})
}
