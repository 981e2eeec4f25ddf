//go:build unix

package integration

import (
	"fmt"
	"net"
	"testing"
	"time"

	"example.com/muster/integration/harness"
)

func TestAClientFollowsServersThatAllMove(t *testing.T) {
	t.Parallel()
	for _, old := range []string{"refuse", "swallow"} {
		t.Run("the old addresses "+old, func(t *testing.T) {
			t.Parallel()
			c := harness.New(t)
			servers, next := c.Servers(3), c.Servers(3)
			// In one run gossip holds the old names for longer than the test waits. The other goes on until it catches up.
			client := c.Client("c1", append(servers[:3:3], next...), fmt.Sprintf("gossip_lan { suspicion_mult = %d }", map[string]int{"refuse": 200, "swallow": 4}[old]))
			harness.StartReady(append(servers[:3:3], client)...)
			client.Put("k", "before")
			for _, s := range servers {
				s.Kill()
			}
			for i, s := range servers {
				for _, port := range []uint16{8300, 8301} {
					if old == "swallow" {
						// A listener that never accepts is as silent as a host that is gone.
						hole, err := net.Listen("tcp", s.Addr(port))
						if err != nil {
							t.Fatal(err)
						}
						t.Cleanup(func() { _ = hole.Close() })
					}
				}
				s.IP, s.RetryJoin = next[i].IP, harness.Addrs(next...)
			}
			harness.StartReady(servers[:2]...)
			led := time.Now()
			client.Put("k", "after")
			t.Logf("the client was back %v after the leader", time.Since(led).Round(time.Millisecond))
			// The last comes after the dials that the others' arrival sets off, and no gossip tells of it.
			time.Sleep(time.Second)
			harness.StartReady(servers[2])
			client.WaitJoin("state", "joined", "servers_alive", "3", "reason", "")
			if old == "swallow" {
				harness.Eventually(t, "the exchange of members", func() error {
					mine, theirs := client.Members(), servers[0].Members()
					return harness.Expect(mine["s1"]+mine["s2"]+mine["s3"] == 3 && theirs["c1"] == 1, "the client sees %v, and a server %v", mine, theirs)
				})
			}
		})
	}
}
