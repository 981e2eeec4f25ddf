//go:build outside && linux

package faults

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"example.com/muster/integration/harness"
)

func TestColdStartsFormOneCluster(t *testing.T) {
	if !alone(t) {
		return
	}
	counts := newTally(t)
	sideBySide(t, func(t *testing.T, cluster int) {
		hosts := newHosts(t, cluster, 7)
		for n := cluster; n < *coldStarts; n += *clusters {
			if !t.Run(fmt.Sprint("start", n), func(t *testing.T) { coldStart(t, rand.New(rand.NewPCG(*seed, uint64(n))), hosts, 3+n%5, counts) }) {
				return
			}
		}
	})
}

func coldStart(t *testing.T, rng *rand.Rand, hosts []*host, size int, counts *tally) {
	servers := place(hosts, size, harness.New(t).Servers(size, "bootstrap_expect = 3")...)
	// Six servers are enough for two clusters that never hear of each other. So they first meet in
	// gossip, with the port that founding needs shut, and then it opens on one after another.
	meetFirst := size >= 6
	if meetFirst {
		for _, s := range servers {
			s.filter(servers, "tcp dport 8300 reject with tcp reset")
			s.Launch()
		}
		for _, s := range servers {
			s.WaitJoin("servers_alive", fmt.Sprint(size))
		}
	}
	for _, s := range shuffled(rng, servers) {
		if s.unfilter(); !meetFirst {
			s.Launch()
		}
		time.Sleep(between(rng, 0, 20*time.Millisecond))
	}
	kinds := passingFaults()
	for range 1 + rng.IntN(3) {
		time.Sleep(between(rng, 0, 100*time.Millisecond))
		f, s := kinds[rng.IntN(len(kinds))], scene{rng: rng, members: shuffled(rng, servers)}
		t.Logf("%s %s at %s", time.Now().Format("15:04:05.000"), f.name, s.members[0].Name)
		end := f.start(s)
		time.Sleep(between(rng, 0, 700*time.Millisecond))
		end()
		counts.add("faults during cold starts", 1)
	}
	waitWhole(servers)
	servers[0].Put("founded", "yes")
	if got := servers[size-1].Value("founded"); got != "yes" {
		t.Errorf("the last server reads %q", got)
	}
	counts.add(fmt.Sprintf("cold starts of %d servers", size), 1)
	counts.add("cold starts", 1)
}

// A full disk makes the record of where the servers are stale, and must not keep it so.
func TestWritesResumeWhenAFullDiskIsCleared(t *testing.T) {
	t.Parallel()
	if !harness.Isolated(t) {
		return
	}
	c := harness.New(t)
	members := place(newHosts(t, 0, 3), 1, c.Server("s1", 1), c.Server("s2", 0), c.Node("c1"))
	first, late, client := members[0], members[1], members[2]
	harness.StartReady(first.Node, client.Node)
	client.Put("before", "1")
	saved := func(m *member, file string, want *member) {
		harness.Eventually(t, m.Name+" to save "+file, func() error {
			if data, err := os.ReadFile(filepath.Join(m.DataDir, file)); !strings.Contains(string(data), want.IP.String()) {
				return fmt.Errorf("it holds %q (%w)", data, err)
			}
			return nil
		})
	}
	saved(client, "serf/local.servers", first)

	freeServer, freeClient := first.fillDisk(), client.fillDisk()
	value, refused := strings.Repeat("x", 500<<10), false
	for i := 0; i < 64 && !refused; i++ {
		refused = client.HTTP("PUT", "/v1/kv/big", value).Body != "true"
	}
	if !refused {
		t.Fatal("a full disk took 32 MB")
	}
	late.Start()
	client.WaitJoin("servers_alive", "2")
	freeServer()
	freeClient()

	client.Put("after", value)
	saved(client, "serf/local.servers", late)
	saved(first, "server-names.json", late)
	waitWhole(members[:2])
	kill(first)()
	if client.Value("before") != "1" || client.Value("after") != value {
		t.Error("a value is lost after a restart")
	}
}
