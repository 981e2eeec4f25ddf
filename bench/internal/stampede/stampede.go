// Package stampede counts the cloud API calls of many real join loops, around a simulated cloud and pool.
// Its scenarios last many minutes, so its test runs them in virtual time.
package stampede

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/internal/notify"
)

// Scenario is what happens to clients that all start in the same instant.
type Scenario struct {
	Name string
	// Down is how long the servers are away.
	Down time.Duration
	// Lose says that the clients join first, and then all see the servers go at once. Counting starts there.
	Lose bool
	// Limit, unless zero, is how many calls the API answers each second.
	Limit int
}

// Scenarios lists those that the benchmark reports.
func Scenarios() []Scenario {
	return []Scenario{
		{Name: "Servers up"},
		{Name: "Servers down for ten minutes", Down: 10 * time.Minute},
		{Name: "API throttles above 20 calls a second", Limit: 20},
		{Name: "All lose their servers at once, for two minutes", Lose: true, Down: 2 * time.Minute},
	}
}

// Outcome is what the API saw.
type Outcome struct {
	Name string
	// Calls holds the number of calls in each second.
	Calls []int
	// Joined is how many clients had joined at the end, and Took how long after the servers were up that was.
	Joined int
	Took   time.Duration
}

// Run plays the scenario with the default retry_interval, for at most an hour after the servers are up.
func (s Scenario) Run(ctx context.Context, clients int) (Outcome, error) {
	w := &world{began: time.Now(), limit: s.Limit, clients: clients}
	w.up.Store(s.Lose || s.Down == 0)
	registry := retryjoin.NewRegistry(retryjoin.Spec{Name: "cloud", New: func(retryjoin.Args) (retryjoin.Provider, error) { return w, nil }})
	var wg sync.WaitGroup
	ctx, stop := context.WithCancel(ctx)
	defer wg.Wait()
	defer stop()
	pools := make([]*pool, clients)
	for i := range pools {
		source, err := registry.Parse("provider=cloud")
		if err != nil {
			return Outcome{}, err
		}
		pools[i] = &pool{world: w}
		loop := retryjoin.NewLoop(retryjoin.LoopOptions{
			Pool: pools[i], Sources: []*retryjoin.Source{source}, Setting: "retry_join", Port: 8301,
			Interval: 30 * time.Second, Discovered: func() {}, Logger: hclog.NewNullLogger(),
		})
		// Run fails only when Max is set.
		wg.Go(func() { _ = loop.Run(ctx) })
	}
	if s.Lose {
		notify.Sleep(ctx, 5*time.Second, nil)
		w.up.Store(false)
		w.mu.Lock()
		w.began, w.calls = time.Now(), nil
		w.mu.Unlock()
		for _, p := range pools {
			p.loseServers()
		}
	}
	notify.Sleep(ctx, s.Down, nil)
	w.up.Store(true)
	up := time.Now()
	for int(w.joined.Load()) < clients && time.Since(up) < time.Hour && ctx.Err() == nil {
		notify.Sleep(ctx, 100*time.Millisecond, nil)
	}
	outcome, err := Outcome{Name: s.Name, Joined: int(w.joined.Load()), Took: time.Since(up)}, ctx.Err()
	stop()
	wg.Wait()
	outcome.Calls = w.calls
	return outcome, err
}
