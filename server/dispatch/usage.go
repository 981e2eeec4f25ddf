package dispatch

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

const (
	// usagePeriod is how long one period of the ledger lasts. A report covers this one and the last.
	usagePeriod = 15 * time.Second
	// maxConsumers bounds each tally, and maxSecret the tokens that are told apart.
	maxConsumers = 1024
	maxSecret    = 128
)

// tally adds up costs by key. When it is full, its lighter half becomes part of others.
type tally[K comparable] struct {
	costs  map[K]*model.Cost
	others model.Cost
}

func (t *tally[K]) add(key K, cost model.Cost) {
	sum := t.costs[key]
	if sum == nil {
		if t.costs == nil {
			t.costs = map[K]*model.Cost{}
		}
		if len(t.costs) == maxConsumers {
			lightest := slices.SortedFunc(maps.Keys(t.costs), func(a, b K) int { return cmp.Compare(t.costs[a].Weight(), t.costs[b].Weight()) })
			for _, k := range lightest[:maxConsumers/2] {
				t.others.Add(*t.costs[k])
				delete(t.costs, k)
			}
		}
		sum = new(model.Cost)
		t.costs[key] = sum
	}
	sum.Add(cost)
}

func (t *tally[K]) appendTo(all []model.Consumer, name func(K) string) []model.Consumer {
	for key, cost := range t.costs {
		all = append(all, model.Consumer{Name: name(key), Cost: *cost})
	}
	return append(all, model.Consumer{Name: model.TopOthers, Cost: t.others})
}

type period struct {
	began         time.Time
	refused       int64
	agents        tally[netip.Addr]
	tokens, calls tally[string]
}

// ledger records what calls have lately cost.
type ledger struct {
	mu        sync.Mutex
	last, now period
}

// roll starts a new period if it is time. The caller holds mu.
func (l *ledger) roll() {
	switch age := time.Since(l.now.began); {
	case age >= 2*usagePeriod:
		now := time.Now()
		l.last, l.now = period{began: now.Add(-usagePeriod)}, period{began: now}
	case age >= usagePeriod:
		l.last, l.now = l.now, period{began: l.now.began.Add(usagePeriod)}
	}
}

func (l *ledger) add(req *rpc.Request, cost model.Cost) {
	token := req.Token
	if len(token) > maxSecret {
		token = "too long to be a token"
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.roll()
	l.now.refused += cost.Refused
	l.now.agents.add(agentOf(req), cost)
	l.now.tokens.add(token, cost)
	l.now.calls.add(req.Method, cost)
}

// ThisAgent is the name, in a report of Usage, of the server's own agent.
const ThisAgent = "(this server)"

// Usage reports what calls have lately cost this server, unranked. nameToken turns a secret into what may be shown.
func (d *Dispatcher) Usage(nameToken func(secret string) (name, description string)) model.Top {
	l, same := &d.usage, func(s string) string { return s }
	l.mu.Lock()
	l.roll()
	top := model.Top{Seconds: time.Since(l.last.began).Seconds()}
	for _, p := range []*period{&l.last, &l.now} {
		top.Agents = p.agents.appendTo(top.Agents, func(agent netip.Addr) string {
			if !agent.IsValid() {
				return ThisAgent
			}
			return agent.String()
		})
		top.Tokens, top.Calls = p.tokens.appendTo(top.Tokens, same), p.calls.appendTo(top.Calls, same)
	}
	l.mu.Unlock()
	for i, t := range top.Tokens {
		if t.Name != model.TopOthers {
			top.Tokens[i].Name, top.Tokens[i].Description = nameToken(t.Name)
		}
	}
	_, small := d.lanes.small.Load()
	_, large := d.lanes.large.Load()
	top.Waiting = small + large
	return top
}

// Refused counts the calls that were turned away for load in the span that Usage covers.
func (d *Dispatcher) Refused() int64 {
	d.usage.mu.Lock()
	defer d.usage.mu.Unlock()
	d.usage.roll()
	return d.usage.last.refused + d.usage.now.refused
}

func (d *Dispatcher) account(req *rpc.Request, began time.Time, resp *rpc.Response, err error) {
	cost := model.Cost{Calls: 1, Bytes: int64(len(req.Body))}
	if rpc.Shed(err) {
		cost.Refused = 1
	} else if err == nil {
		cost.Bytes += int64(len(resp.Body))
	}
	d.usage.add(req, cost)
	if o := d.observer.Load(); o != nil {
		o.Done(req, time.Since(began), err)
	}
}
