//go:build outside && linux

package faults

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"example.com/muster/integration/harness"
)

var (
	seed       = flag.Uint64("seed", 1, "decides the faults and their order")
	faultCount = flag.Int("faults", 18, "how many faults to inject, over all clusters")
	coldStarts = flag.Int("cold-starts", 5, "how many cold starts to make")
	clusters   = flag.Int("clusters", 2, "how many clusters run side by side in each test")
	slowFor    = flag.Duration("slow-for", 20*time.Second, "how long to write over slow links")
)

const sandboxed = "MUSTER_FAULTS_SANDBOX"

// sandbox reports whether this process has network and mount namespaces of its own. If not, it runs
// the calling test again in such a process. Links, rules and mounts then vanish however the test ends.
func sandbox(t *testing.T) bool {
	t.Parallel()
	if os.Getenv(sandboxed) != "" {
		run(t, "", "ip", "link", "set", "lo", "up")
		return true
	}
	args := []string{"-test.run=^" + t.Name() + "$"}
	flag.Visit(func(f *flag.Flag) {
		if !strings.HasPrefix(f.Name, "test.") || f.Name == "test.v" || f.Name == "test.timeout" {
			args = append(args, "-"+f.Name+"="+f.Value.String())
		}
	})
	cmd := exec.Command(os.Args[0], args...)
	cmd.Env = append(os.Environ(), sandboxed+"=1", "MUSTER_BINARY="+harness.Binary(t))
	cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Run(); err != nil {
		t.Fatalf("in namespaces of its own, which need root: %v", err)
	}
	return false
}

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
