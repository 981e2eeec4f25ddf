package main

import (
	"context"
	"fmt"
	"net/netip"
	"runtime"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/bench/internal/stats"
	"example.com/muster/internal/gossip"
)

const (
	// seeds are the members that play servers, which the others join.
	seeds = 3
	// joiners is how many members join at a time.
	joiners = 8
	// membersPerCore is how many can gossip at the default pace while they all join.
	membersPerCore = 50
)

func (b *bench) gossip(ctx context.Context) error {
	machine := b.machine()
	t := table{{"Members", "Timers slowed by", "Converged in, s", "Heap and stacks each, MB", "Per member known, bytes", "Idle CPU each, % of a core"}}
	for _, size := range b.members {
		b.progress("starting %s members", whole(size))
		line, err := b.gossipAmong(ctx, size)
		if err != nil {
			return err
		}
		t = append(t, line)
	}
	fmt.Fprintln(b.out, machine)
	t.print(b.out)
	return nil
}

func (b *bench) gossipAmong(ctx context.Context, size int) ([]string, error) {
	var pools []*gossip.Pool
	defer func() {
		var wg sync.WaitGroup
		for _, p := range pools {
			wg.Go(func() { _ = p.Close() })
		}
		wg.Wait()
	}()
	before := liveMemory()
	for i := range size {
		p, err := startMember(i, slowdown(size))
		if err != nil {
			return nil, err
		}
		pools = append(pools, p)
	}
	began := time.Now()
	known := converge(ctx, pools, b.timeout)
	took, idle := stats.Format(time.Since(began).Seconds()), "–"
	if known < size*size {
		took = fmt.Sprintf("**did not converge** in %s: the average member knows %s", took, whole(known/size))
	} else {
		// The news of the joins is passed on for a while after everyone has it.
		_ = rest(ctx, b.duration)
		cpu, since := ownUsage().CPU, time.Now()
		_ = rest(ctx, b.duration)
		idle = stats.Format(100 * float64(ownUsage().CPU-cpu) / float64(time.Since(since)) / float64(size))
	}
	memory := max(0, liveMemory()-before)
	return []string{whole(size), fmt.Sprint(slowdown(size), "×"), took, stats.Format(megabytes(memory) / float64(size)), whole(int(memory) / max(known, 1)), idle}, ctx.Err()
}

// slowdown stretches the gossip timers of a pool whose members would otherwise starve one another of CPU,
// and so declare one another failed.
func slowdown(size int) int { return max(1, size/(membersPerCore*runtime.NumCPU())) }

func startMember(i, slower int) (*gossip.Pool, error) {
	addr := netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 3, byte(i / 250), byte(1 + i%250)}), 0)
	self := gossip.Member{Name: fmt.Sprint("m", i), ID: fmt.Sprintf("00000000-0000-4000-8000-%012d", i), Datacenter: "dc1", Addr: addr}
	second := time.Duration(slower) * time.Second
	timers := gossip.Tuning{GossipInterval: second / 5, ProbeInterval: second, ProbeTimeout: second / 2}
	return gossip.Start(gossip.Options{Self: self, Bind: addr, Tuning: timers, Logger: hclog.NewNullLogger()})
}

// converge joins the pools, and waits until each sees all alive or the time is up. It returns the sum of their sizes.
func converge(ctx context.Context, pools []*gossip.Pool, timeout time.Duration) (known int) {
	var wg sync.WaitGroup
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer wg.Wait()
	defer cancel()
	for first := range joiners {
		wg.Go(func() {
			for i := 1 + first; i < len(pools) && ctx.Err() == nil; i += joiners {
				// Like an agent, each member joins every server.
				for _, seed := range pools[:min(i, seeds)] {
					for pools[i].Join(ctx, seed.Self().Addr, "").Fault != nil {
						if rest(ctx, 100*time.Millisecond) != nil {
							return
						}
					}
				}
			}
		})
	}
	for {
		known = 0
		for _, p := range pools {
			known += p.Size()
		}
		if known == len(pools)*len(pools) || rest(ctx, 20*time.Millisecond) != nil {
			return known
		}
	}
}

func liveMemory() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc + m.StackInuse)
}
