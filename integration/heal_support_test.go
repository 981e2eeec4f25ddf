package integration

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"example.com/muster/integration/harness"
	"example.com/muster/internal/notify"
)

// healSource is a join source that a test can change, as a cloud's inventory changes.
type healSource struct {
	t    *testing.T
	path string
}

func newHealSource(c *harness.Cluster, t *testing.T, listed ...*harness.Node) healSource {
	s := healSource{t, filepath.Join(c.Dir, "inventory")}
	s.list(listed...)
	return s
}

func (s healSource) list(nodes ...*harness.Node) {
	harness.WriteFile(s.t, s.path, strings.Join(harness.Addrs(nodes...), "\n"))
}

func (s healSource) serve(nodes ...*harness.Node) {
	for _, n := range nodes {
		n.RetryJoin = []string{fmt.Sprintf("provider=file path='%s'", filepath.ToSlash(s.path))}
		n.HCL = append(slices.Clone(n.HCL), `retry_interval = "1s"`)
	}
}

// healWriter writes new keys through one agent, each once, until it is stopped.
type healWriter struct {
	via    *harness.Node
	count  atomic.Int64
	stop   func()
	acked  []string
	failed []string
}

func startHealWriter(t *testing.T, via *harness.Node) *healWriter {
	w := &healWriter{via: via}
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	wg.Go(func() {
		for i := 0; notify.Sleep(ctx, 10*time.Millisecond, nil); i++ {
			key := fmt.Sprint("written/", i)
			if reply, err := via.TryHTTP("PUT", "/v1/kv/"+key, "x"); reply.Body == "true" {
				w.acked = append(w.acked, key)
				w.count.Add(1)
			} else {
				w.failed = append(w.failed, fmt.Sprint(time.Now().Format(time.StampMilli), " ", key, ": ", reply.Body, err))
			}
		}
	})
	w.stop = func() {
		cancel()
		wg.Wait()
	}
	t.Cleanup(w.stop)
	return w
}

// advance waits until n more writes have been acknowledged.
func (w *healWriter) advance(n int64) {
	w.via.T.Helper()
	want := w.count.Load() + n
	harness.Eventually(w.via.T, "more writes", func() error {
		return healExpect(w.count.Load() >= want, "%d of %d are done", w.count.Load(), want)
	})
}

func (w *healWriter) wantNoneLost() {
	t := w.via.T
	t.Helper()
	w.advance(3)
	w.stop()
	var keys []string
	harness.Eventually(t, "the keys", func() (err error) {
		keys, err = harness.Get[[]string](w.via, "/v1/kv/written/?keys&consistent")
		return err
	})
	for _, key := range w.acked {
		if _, found := slices.BinarySearch(keys, key); !found {
			t.Errorf("%s was acknowledged and is lost", key)
		}
	}
}

func (w *healWriter) wantNoneLostOrFailed() {
	w.via.T.Helper()
	if w.wantNoneLost(); len(w.failed) > 0 {
		w.via.T.Errorf("writes failed: %q", w.failed)
	}
}

func healExpect(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func healInfo(n *harness.Node, section, key string) string {
	n.T.Helper()
	info, err := n.TryInfo()
	if err != nil {
		n.T.Fatal(err)
	}
	return info[section][key]
}

// healWaitLog waits until the node has logged each part.
func healWaitLog(n *harness.Node, parts ...string) {
	n.T.Helper()
	for _, part := range parts {
		harness.Eventually(n.T, n.Name+" to log "+part, func() error { return healExpect(strings.Contains(n.Log(), part), "it has not") })
	}
}

func healWaitStatus(n *harness.Node, member string, status int) {
	n.T.Helper()
	harness.Eventually(n.T, fmt.Sprint(n.Name, " to give ", member, " status ", status), func() error {
		members := n.Members()
		return healExpect(members[member] == status, "it has %v", members)
	})
}

// healRefused runs a command that must fail, and checks what it says.
func healRefused(n *harness.Node, args []string, parts ...string) {
	n.T.Helper()
	r := n.TryCLI(args...)
	if r.Code == 0 {
		n.T.Errorf("%q succeeded: %s", args, r.Output())
	}
	harness.Contains(n.T, r.Stderr, parts...)
}

// Statuses in /v1/agent/members.
const healAlive, healLeft, healFailed = 1, 3, 4

// healQuickGossip shortens the wait for a dead member to be declared failed.
const healQuickGossip = `gossip_lan { probe_interval = "400ms" probe_timeout = "200ms" }`

// healPatientRaft keeps a starved machine from causing elections, in tests that allow no failed write.
const healPatientRaft = "performance {\nraft_multiplier = 10\nrpc_hold_timeout = \"25s\"\n}"

func healMentions(section harness.Section, text string) bool {
	return strings.Contains(fmt.Sprint(section), text)
}
