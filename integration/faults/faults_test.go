//go:build outside && linux

package faults

import (
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"example.com/muster/integration/harness"
)

const (
	// A round has each passing fault once, after damage to a minority of the servers.
	faultsPerRound = 12
	// Snapshots are frequent and the log is short, so that faults meet compaction and catching up by snapshot.
	oftenSnapshots = "raft_snapshot_threshold = 64\nraft_snapshot_interval = \"2s\"\nraft_trailing_logs = 32"
	// Half of the clusters have raft's shortest timers, and the rest the default, under which followers learn their wait.
	quickRaft = "performance { raft_multiplier = 1 }"
	profiles  = "enable_debug = true"
)

func TestHistoryIsLinearizableUnderFaults(t *testing.T) {
	if !alone(t) {
		return
	}
	counts := newTally(t)
	sideBySide(t, func(t *testing.T, cluster int) {
		rng, size := rand.New(rand.NewPCG(*seed, uint64(cluster))), 3+2*(cluster%2)
		c, timers := harness.New(t), [...]string{"", quickRaft, quickRaft, ""}[cluster%4]
		members := place(newHosts(t, cluster, size+1), size, append(c.Servers(size, "bootstrap_expect = 3", oftenSnapshots, timers, profiles), c.Node("c1", profiles))...)
		harness.StartReady(nodesOf(members)...)
		r := &rig{t: t, rng: rng, counts: counts, members: members, servers: members[:size], client: members[size], damaged: int(*seed) + cluster}
		_, r.clusterID = waitWhole(r.servers)
		before := peakUse(t, members)
		for round := 0; round*faultsPerRound**clusters < *faultCount; round++ {
			r.round(round)
		}
		r.checkLedger()
		checkGrowth(t, members, before)
	})
}

// rig is one cluster under test.
type rig struct {
	t                *testing.T
	rng              *rand.Rand
	counts           *tally
	members, servers []*member
	client           *member
	clusterID        string
	ledger           []string
	// damaged picks the next kind of damage.
	damaged int
}

func (r *rig) round(round int) {
	w := startWorkload(r.t, r.rng, fmt.Sprintf("round%d/", round), r.members)
	defer w.stop()
	r.damageMinority(round)
	kinds := append(passingFaults(), fullDisk(), handOver(), tamperedSyncs("stalled disk", (*member).stallDisk), tamperedSyncs("failing disk", (*member).failDisk))
	r.rng.Shuffle(len(kinds), func(i, j int) { kinds[i], kinds[j] = kinds[j], kinds[i] })
	for rest := kinds; len(rest) > 0; {
		// The pauses are the schedule: how long the cluster is left alone, and how long each fault lasts.
		time.Sleep(between(r.rng, 300*time.Millisecond, 1500*time.Millisecond))
		together := min(1+r.rng.IntN(3)/2, len(rest))
		lasts := between(r.rng, 50*time.Millisecond, 3500*time.Millisecond)
		if r.rng.IntN(12) == 0 {
			// Long enough for gossip to declare a failure, and for autopilot to act on it.
			lasts = 12 * time.Second
		}
		var ends []func()
		for _, f := range rest[:together] {
			s := r.scene()
			r.note(round, f.name, fmt.Sprint(s.members[0].Name, " for ", lasts.Round(time.Millisecond)))
			ends = append(ends, f.start(s))
		}
		time.Sleep(lasts)
		for _, end := range ends {
			end()
		}
		rest = rest[together:]
	}
	if _, id := waitWhole(r.servers); id != r.clusterID {
		r.t.Fatalf("cluster %s has become %s", r.clusterID, id)
	}
	w.stop()
	w.verify(r.t, r.client, r.counts)
	r.ledger = append(r.ledger, w.ledger...)
}

func (r *rig) note(round int, fault, where string) {
	r.t.Logf("%s round %d: %s at %s", time.Now().Format("15:04:05.000"), round, fault, where)
	r.counts.add("faults: "+fault, 1)
	r.counts.add("faults", 1)
}

// damageMinority leaves the victims to mend themselves among the round's other faults.
func (r *rig) damageMinority(round int) {
	victims := r.scene().mortal()[:len(r.servers)/2]
	marker := fmt.Sprint("marker of round ", round)
	var goBack []func()
	for _, m := range victims {
		goBack = append(goBack, m.copyData())
	}
	// These are the entries that a disk forgets, or in which it rots.
	for _, m := range victims {
		m.markLog(r.client, marker)
	}
	restart := kill(victims...)
	for i, m := range victims {
		d := damages()[r.damaged%len(damages())]
		r.damaged++
		r.note(round, d.name, m.Name)
		d.apply(m, goBack[i], marker)
	}
	restart()
}

// scene aims at the leader more often than chance would.
func (r *rig) scene() scene {
	members := shuffled(r.rng, r.servers)
	if r.rng.IntN(3) > 0 {
		for i, m := range members {
			if leads(m) {
				members[0], members[i] = m, members[0]
				break
			}
		}
	}
	return scene{rng: r.rng, members: append(members, r.client), spared: []*member{r.servers[0], r.client}}
}

// checkLedger looks for every acknowledged key in each server's own copy of the data.
func (r *rig) checkLedger() {
	if len(r.ledger) == 0 {
		r.t.Fatal("no write was acknowledged")
	}
	for _, s := range r.servers {
		harness.Eventually(r.t, "every acknowledged key on "+s.Name, func() error {
			keys, err := harness.Get[[]string](s.Node, "/v1/kv/?keys&stale")
			for _, key := range r.ledger {
				if _, found := slices.BinarySearch(keys, key); err == nil && !found {
					return fmt.Errorf("%s is lost", key)
				}
			}
			return err
		})
	}
}

// use counts the RPC port's idle workers apart: that pool keeps its high-water mark, up to a limit.
type use struct{ goroutines, idleWorkers, descriptors int }

func countGoroutines(profile string) (busy, idle int) {
	for _, group := range regexp.MustCompile(`(?m)^(\d+) @.*\n(.*)`).FindAllStringSubmatch(profile, -1) {
		if n, _ := strconv.Atoi(group[1]); strings.Contains(group[2], "(*workers).work+") {
			idle += n
		} else {
			busy += n
		}
	}
	return busy, idle
}

// peakUse gives the highest figures among the servers, since any may lead, and the client's.
func peakUse(t *testing.T, members []*member) (peaks [2]use) {
	for i, m := range members {
		goroutines, idle := countGoroutines(m.HTTP("GET", "/debug/pprof/goroutine?debug=1", "").Body)
		if goroutines == 0 {
			t.Fatalf("%s gives no goroutine profile", m.Name)
		}
		open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", m.PID()))
		if err != nil {
			t.Fatal(err)
		}
		peak := &peaks[i/(len(members)-1)]
		*peak = use{max(peak.goroutines, goroutines), max(peak.idleWorkers, idle), max(peak.descriptors, len(open))}
	}
	return peaks
}

func checkGrowth(t *testing.T, members []*member, before [2]use) {
	// Pools of connections fill with use. The allowance is the same however long the run.
	slack := 4 * len(members)
	var after [2]use
	defer func() {
		t.Logf("the busiest server and the client: %+v before, %+v after", before, after)
	}()
	harness.Eventually(t, "goroutines and descriptors to return to their level", func() error {
		after = peakUse(t, members)
		for i := range after {
			if after[i].goroutines > before[i].goroutines+slack || after[i].descriptors > before[i].descriptors+slack {
				return fmt.Errorf("%+v has grown to %+v", before[i], after[i])
			}
		}
		return nil
	})
}
