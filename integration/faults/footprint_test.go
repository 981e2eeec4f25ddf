//go:build outside && linux

package faults

import (
	"crypto/rand"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
	"time"

	"example.com/muster/integration/harness"
)

// The case reported as hashicorp/consul#21875. It runs on the real disk, which a small tmpfs would bound.
func TestTheDiskFollowsTheDataAndNotTheTraffic(t *testing.T) {
	if !alone(t) {
		return
	}
	const limit = 400e6
	servers := harness.New(t).Servers(3)
	harness.StartReady(servers...)
	leader, _ := harness.Leader(servers...)
	value, peaks, began := make([]byte, 400<<10), make([]int64, len(servers)), time.Now()
	for i := range *overwrites {
		_, _ = rand.Read(value)
		leader.Put("large", string(value))
		if i%10 == 9 {
			for j, s := range servers {
				peaks[j] = max(peaks[j], bytesUnder(s.DataDir))
			}
		}
	}
	t.Logf("%d writes took %.1fs", *overwrites, time.Since(began).Seconds())
	for i, s := range servers {
		harness.Eventually(t, "the last value on "+s.Name, func() error {
			return harness.Expect(s.HTTP("GET", "/v1/kv/large?raw&stale", "").Body == string(value), "it has another")
		})
		t.Logf("%s (leader: %t) peaked at %d MB on disk and %d MB resident", s.Name, s == leader, peaks[i]/1e6, peakResident(s)/1e6)
		if peaks[i] > limit {
			t.Errorf("%s used more than %d MB of disk", s.Name, int(limit/1e6))
		}
	}
}

// bytesUnder passes over files that are deleted meanwhile.
func bytesUnder(dir string) (total int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil {
			if info, err := entry.Info(); err == nil {
				total += info.Size()
			}
		}
		return nil
	})
	return total
}

func peakResident(n *harness.Node) int64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", n.PID()))
	found := regexp.MustCompile(`VmHWM:\s+(\d+) kB`).FindSubmatch(status)
	if found == nil {
		n.T.Fatalf("no peak resident size for %s: %v", n.Name, err)
	}
	kB, _ := strconv.ParseInt(string(found[1]), 10, 64)
	return kB << 10
}
