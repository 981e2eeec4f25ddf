// Package fleet runs many real gossip pools, or plain serf, on a network in memory.
// It needs the virtual time of testing/synctest, in which no member ever waits for a processor.
package fleet

import (
	"context"
	"fmt"
	"math"
	"net/netip"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"example.com/muster/bench/internal/cluster"
)

// The products.
const (
	Muster = "muster"
	Serf   = "serf"
)

const (
	// startWindow is the time over which the clients start.
	startWindow = 10 * time.Second
	// quietRate is the bytes of UDP a second below which a member is passing on no news. Probes take a third of it.
	quietRate = 1000
)

// Plan is one run.
type Plan struct {
	Product string
	Members int
	// Timeout ends a phase, in virtual time.
	Timeout time.Duration
}

// Phase is what one event cost. It lasts until all agree and the news has died down.
type Phase struct {
	// Servers and All are the times until the servers, and all members, had every member's state right.
	// Quiet is the time until the news had died down too. Zero means never.
	Servers, All, Quiet time.Duration
	Lasted              time.Duration
	// Sent and CPU are means over the running members. ServerSent is the mean over the running servers.
	Sent, ServerSent int64
	CPU              time.Duration
	// FalseFailures counts each time that one running member declared another failed.
	FalseFailures int64
	// Troubled counts the members that found fault with their own network.
	Troubled int
}

// Outcome is a fleet's life: it starts, rests, and loses a third of its members at once.
type Outcome struct {
	Plan
	Cold, Idle, Loss Phase
	// Memory is the live heap and the stacks of an idle member.
	Memory int64
}

type fleet struct {
	Plan
	members       []*member
	named         map[string]*member
	falseFailures atomic.Int64
}

// Run calls report after each phase, since a large fleet takes long.
func (p Plan) Run(ctx context.Context, report func(name string, p Phase)) (Outcome, error) {
	start := map[string]func(*member) (agent, error){Muster: startMuster, Serf: startSerf}[p.Product]
	if start == nil || p.Members < Servers {
		return Outcome{}, fmt.Errorf("a fleet is of %s or %s, and has at least %d members", Muster, Serf, Servers)
	}
	f, hosts := &fleet{Plan: p, named: map[string]*member{}}, network{}
	for i := range p.Members {
		m := f.newMember(i, hosts)
		f.members, f.named[m.name] = append(f.members, m), m
	}
	var joins sync.WaitGroup
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		cancel()
		f.stop(func(*member) bool { return true })
		joins.Wait()
		// Virtual time ends with the caller, and serf leaves goroutines that only a timeout ends.
		time.Sleep(10 * time.Minute)
	}()

	o, empty := Outcome{Plan: p}, liveMemory()
	var seeds []netip.AddrPort
	for _, m := range f.members[:Servers] {
		seeds = append(seeds, m.host.addr)
	}
	// Each is made now and joins at its own time. Alone, it sends nothing.
	for i, m := range f.members {
		a, err := start(m)
		if err != nil {
			return o, err
		}
		m.agent = a
		joins.Go(func() {
			time.Sleep(startWindow * time.Duration(i) / time.Duration(p.Members))
			a.join(ctx, seeds[:min(i, Servers)])
		})
	}
	o.Cold = f.measure(0)
	report("cold start", o.Cold)
	o.Idle = f.measure(exchangeInterval(p.Members))
	o.Memory = (liveMemory() - empty) / int64(p.Members)
	report("idle", o.Idle)
	f.stop(func(m *member) bool { return m.doomed })
	o.Loss = f.measure(0)
	report("loss", o.Loss)
	return o, nil
}

func (f *fleet) stop(chosen func(*member) bool) {
	for _, m := range f.members {
		if chosen(m) {
			m.host.up.Store(false)
		}
	}
	var wg sync.WaitGroup
	for _, m := range f.members {
		if a := m.agent; a != nil && chosen(m) {
			wg.Go(func() { _ = a.Close() })
			m.agent = nil
		}
	}
	wg.Wait()
}

// exchangeInterval is how often memberlist swaps whole lists. A shorter rest would miss that cost.
func exchangeInterval(members int) time.Duration {
	return 30 * time.Second * time.Duration(1+max(0, math.Ceil(math.Log2(float64(members)/32))))
}

func liveMemory() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc + m.StackInuse)
}

// processTime is zero where there is no /proc.
func processTime() time.Duration {
	usage, _ := cluster.UsageOf(os.Getpid())
	return usage.CPU
}
