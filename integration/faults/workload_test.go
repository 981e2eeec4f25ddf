//go:build outside && linux

package faults

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"example.com/muster/internal/notify"
)

const (
	registers = 2
	// callWait is short, so that a caller stuck on one side of a partition soon tries again.
	callWait = 1500 * time.Millisecond
	meanGap  = 60 * time.Millisecond
)

// workload is one round of calls, on keys of its own.
type workload struct {
	prefix string
	client *http.Client
	began  time.Time
	stop   func()

	mu  sync.Mutex
	ops []op
	// ledger lists the keys that were written once, and acknowledged.
	ledger []string
}

// startWorkload gives each member one caller that does everything, and one that only reads: a
// deposed leader is then still asked while its writes hang.
func startWorkload(t *testing.T, rng *rand.Rand, prefix string, members []*member) *workload {
	w := &workload{prefix: prefix, client: &http.Client{Timeout: callWait, Transport: &http.Transport{}}, began: time.Now()}
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	for i, m := range slices.Concat(members, members) {
		own := rand.New(rand.NewPCG(rng.Uint64(), 0))
		wg.Go(func() { w.call(ctx, own, m, i < len(members)) })
	}
	w.stop = func() {
		cancel()
		wg.Wait()
		w.client.CloseIdleConnections()
	}
	return w
}

func (w *workload) key(i int) string { return fmt.Sprint(w.prefix, "register", i) }

func (w *workload) call(ctx context.Context, rng *rand.Rand, via *member, writes bool) {
	for n := 0; notify.Sleep(ctx, between(rng, 0, 2*meanGap), nil); n++ {
		key, value := w.key(rng.IntN(registers)), fmt.Sprint(via.Name, "-", n)
		switch choice := rng.IntN(4); {
		case !writes && choice == 0:
			w.read(via, consistentRead, key)
		case !writes:
			w.read(via, defaultRead, key)
		case choice == 0:
			if _, body, _, _ := w.send(via, http.MethodPut, w.prefix+"ledger/"+value, strings.Repeat("x", 1024)); body == "true" {
				w.mu.Lock()
				w.ledger = append(w.ledger, w.prefix+"ledger/"+value)
				w.mu.Unlock()
			}
		case choice == 1:
			w.write(via, op{verb: put, key: key, value: value}, "")
		default:
			if old, index, ok := w.read(via, consistentRead, key); ok {
				w.write(via, op{verb: cas, key: key, value: value, old: old}, "?cas="+index)
			}
		}
	}
}

func (w *workload) send(via *member, method, path, body string) (status int, reply, index string, err error) {
	req, err := http.NewRequest(method, "http://"+via.Addr(8500)+"/v1/kv/"+path, strings.NewReader(body))
	if err != nil {
		return 0, "", "", err
	}
	// Or the HTTP client might send a write twice.
	req.GetBody = nil
	resp, err := w.client.Do(req)
	if err != nil {
		return 0, "", "", err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	return resp.StatusCode, string(data), resp.Header.Get("X-Consul-Index"), err
}

func (w *workload) read(via *member, how verb, key string) (value, index string, ok bool) {
	began, query := time.Since(w.began), "?raw"
	if how == consistentRead {
		query += "&consistent"
	}
	status, value, index, err := w.send(via, http.MethodGet, key+query, "")
	if status == http.StatusNotFound {
		value, index = "", "0"
	} else if err != nil || status != http.StatusOK {
		return "", "", false
	}
	w.record(via, op{verb: how, key: key, value: value, outcome: done, began: began})
	return value, index, true
}

func (w *workload) write(via *member, o op, query string) {
	o.began, o.outcome = time.Since(w.began), unknown
	switch _, reply, _, err := w.send(via, http.MethodPut, o.key+query, o.value); {
	case errors.Is(err, syscall.ECONNREFUSED), strings.Contains(reply, "No cluster leader"):
		// It is promised to have had no effect. If a read returns its value, the check fails.
		return
	case reply == "true":
		o.outcome = done
	case reply == "false":
		o.outcome = rejected
	}
	w.record(via, o)
}

func (w *workload) record(via *member, o op) {
	o.via, o.ended = via.Name, time.Since(w.began)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ops = append(w.ops, o)
}

// verify reads each register a last time, and checks its history.
func (w *workload) verify(t *testing.T, via *member, counts *tally) {
	for i := range registers {
		began := time.Since(w.began)
		w.record(via, op{verb: consistentRead, key: w.key(i), value: via.Value(w.key(i)), outcome: done, began: began})
		ops := slices.DeleteFunc(slices.Clone(w.ops), func(o op) bool { return o.key != w.key(i) })
		if result := check(ops); result != porcupine.Ok {
			slices.SortFunc(ops, func(a, b op) int { return cmp.Compare(a.began, b.began) })
			for _, o := range ops {
				t.Log(o)
			}
			t.Fatalf("the history of %s, begun at %s, is %s", w.key(i), w.began.Format(time.StampMilli), result)
		}
	}
	for _, o := range w.ops {
		counts.add(fmt.Sprintf("calls: %s, %s", o.verb, o.outcome), 1)
	}
	counts.add("calls: put of a new key, done", len(w.ledger))
}
