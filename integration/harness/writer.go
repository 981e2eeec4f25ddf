package harness

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"example.com/muster/internal/notify"
)

// Writer writes new keys through one agent, each once, and remembers which were acknowledged.
type Writer struct {
	via  *Node
	stop func()
	next int

	mu     sync.Mutex
	acked  []string
	failed []string
}

// StartWriter writes under written/ until WantNoneLost or the end of the test.
func StartWriter(via *Node) *Writer {
	w := &Writer{via: via}
	w.Resume()
	return w
}

// Resume goes on writing after WantNoneLost.
func (w *Writer) Resume() {
	ctx, cancel := context.WithCancel(w.via.T.Context())
	var wg sync.WaitGroup
	wg.Go(func() {
		for ; notify.Sleep(ctx, 20*time.Millisecond, nil); w.next++ {
			key := fmt.Sprint("written/", w.next)
			reply, err := w.via.TryHTTP(http.MethodPut, "/v1/kv/"+key, key)
			w.mu.Lock()
			if reply.Body == "true" {
				w.acked = append(w.acked, key)
			} else {
				w.failed = append(w.failed, fmt.Sprint(time.Now().Format(time.StampMilli), " ", key, ": ", reply.Body, " ", err))
			}
			w.mu.Unlock()
		}
	})
	w.stop = func() {
		cancel()
		wg.Wait()
	}
	w.via.T.Cleanup(w.stop)
}

func (w *Writer) results() (acked, failed []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.acked), slices.Clone(w.failed)
}

// Advance waits until n more writes have been acknowledged.
func (w *Writer) Advance(n int) {
	w.via.T.Helper()
	before, _ := w.results()
	Eventually(w.via.T, "more writes", func() error {
		acked, failed := w.results()
		return Expect(len(acked) >= len(before)+n, "%d of %d are done; the last failures: %q", len(acked)-len(before), n, failed[max(0, len(failed)-3):])
	})
}

// WantNoneLost stops the writer, and looks for every acknowledged key in each server's own copy of the data.
func (w *Writer) WantNoneLost(servers ...*Node) {
	t := w.via.T
	t.Helper()
	w.Advance(3)
	w.stop()
	acked, failed := w.results()
	t.Logf("%d writes were acknowledged, and %d failed: %q", len(acked), len(failed), failed[:min(3, len(failed))])
	for _, s := range servers {
		s.eventually("every acknowledged key", func() error {
			keys, err := Get[[]string](s, "/v1/kv/written/?keys&stale")
			for _, key := range acked {
				if _, found := slices.BinarySearch(keys, key); err == nil && !found {
					return fmt.Errorf("%s is lost", key)
				}
			}
			return err
		})
	}
}
