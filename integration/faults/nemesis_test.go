//go:build outside && linux

package faults

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"syscall"
	"time"

	"example.com/muster/integration/harness"
)

// scene is what a fault acts on. The victim comes first, and the rest are in random order.
type scene struct {
	rng     *rand.Rand
	members []*member
	// spared are never killed, so that a leak has the whole run to show in them.
	spared []*member
}

// fault starts some trouble and returns the function that ends it.
type fault struct {
	name  string
	start func(s scene) (end func())
}

func (s scene) mortal() []*member {
	return slices.DeleteFunc(slices.Clone(s.members), func(m *member) bool { return slices.Contains(s.spared, m) })
}

func (s scene) split() (few, rest []*member) {
	n := 1 + s.rng.IntN(len(s.members)/2)
	return s.members[:n], s.members[n:]
}

func (s scene) filter(at, from []*member, rule string) (end func()) {
	for _, m := range at {
		m.filter(from, rule)
	}
	return func() {
		for _, m := range s.members {
			m.unfilter()
		}
	}
}

func kill(members ...*member) (restart func()) {
	for _, m := range members {
		m.Kill()
	}
	return func() {
		for _, m := range members {
			if !m.Running() {
				m.Launch()
			}
		}
	}
}

// passingFaults lose no data, so any number of them may overlap.
func passingFaults() []fault {
	return []fault{
		{"partition", func(s scene) func() {
			few, rest := s.split()
			s.filter(few, rest, "drop")
			return s.filter(rest, few, "drop")
		}},
		{"one-way partition", func(s scene) func() {
			deaf, heard := s.split()
			if s.rng.IntN(2) == 0 {
				deaf, heard = heard, deaf
			}
			return s.filter(deaf, heard, "drop")
		}},
		{"one link cut", func(s scene) func() { return s.filter(s.members[:1], s.members[1:2], "drop") }},
		// To its followers, a leader behind such a firewall looks like one whose process is gone.
		{"connections reset", func(s scene) func() {
			return s.filter(s.members[:1], s.members[1:], "meta l4proto tcp reject with tcp reset")
		}},
		{"packet loss", func(s scene) func() {
			return s.filter(s.members, s.members, fmt.Sprintf("numgen random mod 100 < %d drop", 5+s.rng.IntN(30)))
		}},
		{"kill -9", func(s scene) func() { return kill(s.mortal()[0]) }},
		{"kill -9 of several", func(s scene) func() {
			mortal := s.mortal()
			return kill(mortal[:2+s.rng.IntN(len(mortal)-1)]...)
		}},
		{"SIGSTOP", func(s scene) func() {
			m := s.members[0]
			if !m.Running() {
				m.Launch()
			}
			m.Signal(syscall.SIGSTOP)
			return func() {
				if m.Running() {
					m.Signal(syscall.SIGCONT)
				}
			}
		}},
	}
}

func fullDisk() fault {
	return fault{"full disk", func(s scene) func() { return s.members[0].fillDisk() }}
}

func handOver() fault {
	return fault{"hand-over", func(s scene) func() {
		done, m := make(chan struct{}), s.members[0]
		go func() {
			defer close(done)
			// It may well fail among other faults. What counts is the history.
			_, _ = m.TryHTTP("POST", "/v1/operator/raft/transfer-leader", "")
		}()
		return func() { m.T.Cleanup(func() { <-done }) }
	}}
}

// tamperedSyncs stalls or fails the disk of a member that runs.
func tamperedSyncs(name string, start func(*member)) fault {
	return fault{name, func(s scene) func() {
		i := slices.IndexFunc(s.members, (*member).Running)
		start(s.members[i])
		return s.members[i].thaw
	}}
}

// damage is what may befall the files of a server while it is down. It costs a voter, so it is done
// only to a minority of a whole cluster.
type damage struct {
	name  string
	apply func(m *member, goBack func(), marker string)
}

func damages() []damage {
	return []damage{
		{"wiped server", func(m *member, _ func(), _ string) { m.Wipe() }},
		{"rotted log", func(m *member, _ func(), marker string) { m.rot(marker) }},
		{"rolled-back disk", func(_ *member, goBack func(), _ string) { goBack() }},
	}
}

func between(rng *rand.Rand, low, high time.Duration) time.Duration {
	return low + time.Duration(rng.Int64N(int64(high-low)))
}

func shuffled(rng *rand.Rand, members []*member) []*member {
	out := slices.Clone(members)
	rng.Shuffle(len(out), func(i, j int) { out[i], out[j] = out[j], out[i] })
	return out
}

// waitWhole waits until the servers are one cluster, whose voters are exactly they, and returns its leader.
func waitWhole(servers []*member) (leader *member, clusterID string) {
	t := servers[0].T
	t.Helper()
	harness.Eventually(t, "a whole cluster", func() error {
		var want, got []string
		leader, clusterID = nil, ""
		for _, s := range servers {
			if !s.Running() {
				t.Fatalf("%s has exited", s.Name)
			}
			info, err := s.TryInfo()
			if err != nil {
				return err
			}
			join := info["retry_join_lan"]
			if id := join["cluster_id"]; id != "" && clusterID != "" && id != clusterID {
				t.Fatalf("there are two clusters: %s is in %s, and another server in %s", s.Name, id, clusterID)
			}
			if join["state"] != "joined" || info["consul"]["leader_addr"] == "" {
				return fmt.Errorf("%s has %q and %q", s.Name, join, info["raft"])
			}
			if clusterID, want = join["cluster_id"], append(want, info["raft"]["id"]+" true"); info["consul"]["leader"] == "true" {
				leader = s
			}
		}
		if leader == nil {
			return fmt.Errorf("no server leads")
		}
		type peer struct {
			ID    string
			Voter bool
		}
		c, err := harness.Get[struct{ Servers []peer }](leader.Node, "/v1/operator/raft/configuration")
		for _, p := range c.Servers {
			got = append(got, fmt.Sprint(p.ID, " ", p.Voter))
		}
		slices.Sort(want)
		if slices.Sort(got); err == nil && !slices.Equal(got, want) {
			return fmt.Errorf("raft has %q, and the servers are %q", got, want)
		}
		return err
	})
	return leader, clusterID
}

// leads does not wait for a member that is suspended.
func leads(m *member) bool {
	client := http.Client{Timeout: 200 * time.Millisecond, Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Get("http://" + m.Addr(8500) + "/v1/status/leader")
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	return string(body) == strconv.Quote(m.Addr(8300))
}
