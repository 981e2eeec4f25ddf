package migrate

import (
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"example.com/muster/integration/harness"
)

func TestRaisingTheIndexLosesNoWriteAndOwnershipSurvivesTheLeader(t *testing.T) {
	t.Parallel()
	servers := harness.New(t).Servers(3)
	harness.StartReady(servers...)
	leader, followers := harness.Leader(servers...)
	n := followers[0]
	harness.Eventually(t, "a migration", func() error {
		reply := n.HTTP(http.MethodPut, "/v1/operator/migration", `{"ID":"m","Begin":{"Servers":["a"],"Cuts":[{"Prefix":"mine/"}]}}`)
		return harness.Expect(reply.Status == http.StatusOK, "%s", reply.Body)
	})

	// Each attempt races with a few writes, and they end, so that one succeeds.
	var mu sync.Mutex
	var acknowledged []string
	var next atomic.Int64
	const lifts = 5
	for i := 1; i <= lifts; i++ {
		var writers sync.WaitGroup
		for range 3 {
			writers.Go(func() {
				for range 10 {
					key := fmt.Sprint("mine/", next.Add(1))
					if reply, _ := n.TryHTTP(http.MethodPut, "/v1/kv/"+key, ""); reply.Body == "true" {
						mu.Lock()
						acknowledged = append(acknowledged, key)
						mu.Unlock()
					}
				}
			})
		}
		harness.Eventually(t, "a higher index", func() error {
			reply := n.HTTP(http.MethodPut, fmt.Sprint("/v1/operator/migration/index?above=", i*1e9), "")
			return harness.Expect(reply.Status == http.StatusOK, "%s", reply.Body)
		})
		writers.Wait()
	}

	leader.Kill()
	n.Put("mine/last", "")
	last, _, err := n.API().KV().Get("mine/last", nil)
	if err != nil || last.ModifyIndex <= lifts*1e9 {
		t.Errorf("got %+v, %v", last, err)
	}
	stored, err := harness.Get[[]string](n, "/v1/kv/mine/?keys&consistent")
	if lost := slices.DeleteFunc(slices.Clone(acknowledged), func(key string) bool { return slices.Contains(stored, key) }); err != nil || len(lost) > 0 || len(acknowledged) == 0 {
		t.Errorf("of %d keys, %q were lost: %v", len(acknowledged), lost, err)
	}
	if reply := n.HTTP(http.MethodPut, "/v1/kv/theirs", ""); reply.Status != http.StatusConflict {
		t.Errorf("the new leader answers %d %s", reply.Status, reply.Body)
	}
}
