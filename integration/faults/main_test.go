//go:build outside && linux

package faults

import (
	"flag"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"example.com/muster/integration/harness"
)

var (
	seed       = flag.Uint64("seed", 1, "decides the faults and their order")
	faultCount = flag.Int("faults", 24, "how many passing faults to inject, over all clusters")
	coldStarts = flag.Int("cold-starts", 5, "how many cold starts to make")
	clusters   = flag.Int("clusters", 2, "how many clusters run side by side in each test")
	slowFor    = flag.Duration("slow-for", 20*time.Second, "how long to write over slow links")
	overwrites = flag.Int("overwrites", 1200, "how often to overwrite one 400 KB key; the full runs are 3000 and 30000")
)

func run(t testing.TB, stdin string, argv ...string) {
	t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdin = strings.NewReader(stdin)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s%s", argv, err, stdin, out)
	}
}

// sideBySide runs one subtest for each cluster. They mostly wait, so -parallel does not bound them.
func sideBySide(t *testing.T, body func(t *testing.T, cluster int)) {
	var wg sync.WaitGroup
	for i := range *clusters {
		wg.Go(func() { t.Run(fmt.Sprint("cluster", i), func(t *testing.T) { body(t, i) }) })
	}
	wg.Wait()
}

// variants runs a test's variants side by side, each with a cluster number of its own.
func variants[V any](t *testing.T, all map[string]V, body func(t *testing.T, cluster int, v V)) {
	var wg sync.WaitGroup
	for i, name := range slices.Sorted(maps.Keys(all)) {
		wg.Go(func() { t.Run(name, func(t *testing.T) { body(t, i, all[name]) }) })
	}
	wg.Wait()
}

// alone reports whether the test has namespaces of its own. If not, it has just been run in some, beside other tests.
func alone(t *testing.T) bool {
	t.Parallel()
	return harness.Isolated(t)
}

// tally counts what a run did, for its summary.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

func newTally(t *testing.T) *tally {
	s := &tally{counts: map[string]int{}}
	t.Cleanup(func() {
		for _, what := range slices.Sorted(maps.Keys(s.counts)) {
			t.Logf("seed %d: %7d %s", *seed, s.counts[what], what)
		}
	})
	return s
}

func (s *tally) add(what string, n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counts[what] += n
}
