package retryjoin

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/fault"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/standing"
)

// Contact is the outcome of dialling an address.
type Contact struct {
	// Self says that the address leads back to this agent.
	Self bool
	// Name is the node that answered, if one did.
	Name string
	// Fault is nil if that node is now a member, or is this agent.
	Fault *fault.Fault
}

// Pool is the gossip pool that a Loop joins.
type Pool interface {
	// Join dials one address. With onlyCluster set, it leaves any other cluster alone.
	Join(ctx context.Context, addr netip.AddrPort, onlyCluster string) Contact
	// Alive reports whether the named node is a live member.
	Alive(name string) bool
	// Standing judges by membership whether the agent has joined.
	Standing() standing.Standing
	// Changed is closed when Standing may have changed.
	Changed() <-chan struct{}
	// Remembered returns where the cluster's servers were last seen, and its ID.
	Remembered() (addrs []netip.AddrPort, clusterID string)
}

// LoopOptions configure a Loop.
type LoopOptions struct {
	Pool    Pool
	Sources []*Source
	// Setting is the config key that the sources come from, for hints.
	Setting string
	// Port is given to addresses that have none.
	Port uint16
	// Interval caps the pause between look-ups.
	Interval time.Duration
	// Max, unless zero, makes Run fail after Max × Interval if no server was ever reached.
	Max int
	// Discovered is called once, when every source has been asked and every address tried. It must not block.
	Discovered func()
	Logger     hclog.Logger
}

// Loop looks for the cluster whenever the agent is not in it.
type Loop struct {
	opts    LoopOptions
	wake    notify.Bell
	changed notify.Signal
	wg      sync.WaitGroup

	// mu guards everything below. Look-ups and dials take it only to record their results.
	mu       sync.Mutex
	sources  []*sourceState
	dials    dialer
	standing standing.Standing
	story    story
	roll     roll

	// began is when the present sources were first given, which is where retry_max counts from.
	began      time.Time
	attempts   int
	lastError  string
	everMet    bool
	discovered bool
	failed     bool
}

// NewLoop returns a Loop that does nothing until Run.
func NewLoop(opts LoopOptions) *Loop {
	l := &Loop{opts: opts, wake: notify.NewBell(), dials: newDialer(), story: story{log: opts.Logger}}
	l.Reload(opts.Sources, opts.Interval)
	return l
}

// Reload replaces the sources. All are asked at once if the agent has not joined; otherwise the new
// ones are, and those that led to the reason now shown.
func (l *Loop) Reload(sources []*Source, interval time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	old := l.sources
	l.sources, l.opts.Interval = nil, interval
	for _, source := range sources {
		s := &sourceState{source: source, backoff: backoff{first: firstLookupPause}}
		if i := slices.IndexFunc(old, func(o *sourceState) bool { return o.source.Equal(source) }); i >= 0 {
			s = old[i]
			old = slices.Delete(old, i, i+1)
			s.doubted = slices.ContainsFunc(s.found.Addrs, func(addr netip.AddrPort) bool { return l.dials.addrs[addr].troubles() })
		} else {
			l.began = time.Now()
		}
		l.sources = append(l.sources, s)
	}
	for _, s := range old {
		if s.cancel != nil {
			s.cancel()
		}
	}
	l.lastError = ""
	l.restart(time.Now(), 0)
	l.wake.Ring()
}

// restart puts both clocks back to their beginnings.
func (l *Loop) restart(now time.Time, spread time.Duration) {
	for _, s := range l.sources {
		s.backoff.reset()
		s.next = now.Add(rand.N(spread + 1))
	}
	l.dials.backoff.reset()
	l.dials.next = now
}

// statusPause bounds how stale a fault that has no change signal of its own can be in the log.
const statusPause = time.Second

// Run works until ctx ends. It returns an error only when LoopOptions.Max runs out.
func (l *Loop) Run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer l.wg.Wait()
	defer cancel()
	timer := time.NewTimer(0)
	defer timer.Stop()
	l.mu.Lock()
	l.began = time.Now()
	l.mu.Unlock()
	for {
		changed := l.opts.Pool.Changed()
		pause, err := l.step(ctx)
		if err != nil {
			return err
		}
		timer.Reset(pause)
		if rest := l.rest(); rest > 0 {
			notify.Sleep(ctx, rest, nil)
		}
		select {
		case <-timer.C:
		case <-l.wake:
		case <-changed:
		case <-ctx.Done():
			return nil
		}
	}
}

// rest keeps a very long list from taking a core: a step walks every address, and each dial that ends asks for one.
func (l *Loop) rest() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Duration(len(l.dials.addrs)-maxDials) * restPerAddress
}

// step starts whatever is due, and returns the time until something next is.
func (l *Loop) step(ctx context.Context) (time.Duration, error) {
	st := l.opts.Pool.Standing()
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	switch was := l.standing; {
	case was.Phase == standing.Joined && st.Phase != standing.Joined:
		l.restart(now, min(time.Duration(was.Others)*spreadPerMember, l.opts.Interval))
	case st.Phase == standing.Joined && was.Phase != standing.Joined:
		l.lastError = ""
		l.dials.next, l.dials.recheck = now.Add(joinedDialPause), true
	case st.Phase == standing.Joined && st.ServersAlive > was.ServersAlive && !st.Server:
		// An address that failed may be the new server's. A large pool takes longer to find out.
		l.dials.next, l.dials.recheck = now.Add(firstDialPause+rand.N(time.Duration(st.Others)*spreadPerMember+1)), true
	case st.ServersAlive != was.ServersAlive && st.Phase != standing.Joined:
		l.dials.backoff.reset()
		l.dials.next = earliest(l.dials.next, now.Add(firstDialPause))
	}
	l.standing, l.everMet = st, l.everMet || st.Phase > standing.Searching

	next := earliest(l.startLookups(ctx, now), l.startDials(ctx, now))
	if !l.discovered && l.triedEverything() {
		l.discovered = true
		l.opts.Discovered()
		l.wake.Ring()
	}
	// Dividing, because Max × Interval overflows when a huge retry_max stands for "for ever".
	spent := l.opts.Max > 0 && now.Sub(l.began)/time.Duration(l.opts.Max) >= l.opts.Interval
	l.failed = spent && len(l.sources) > 0 && !l.everMet && l.discovered && !slices.ContainsFunc(l.sources, (*sourceState).unasked)
	l.roll.call(now, st)
	status := l.status(now)
	d := Diagnose(status)
	if l.story.tell(now, status, d, l.discovered) {
		l.changed.Fire()
	}
	if l.failed {
		return 0, fmt.Errorf("%s gave up after %s, as retry_max allows: %s: %s; %s",
			l.opts.Setting, time.Duration(l.opts.Max)*l.opts.Interval, d.Reason, d.Detail, d.Hint)
	}
	return earliest(next, now.Add(statusPause)).Sub(now), nil
}

// earliest treats the zero time as never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}

func (l *Loop) joined() bool { return l.standing.Phase == standing.Joined }

func (l *Loop) triedEverything() bool {
	return !slices.ContainsFunc(l.sources, (*sourceState).unasked) && l.dials.triedAll()
}

// Changed is closed at the next change of state or reason.
func (l *Loop) Changed() <-chan struct{} { return l.changed.C() }
