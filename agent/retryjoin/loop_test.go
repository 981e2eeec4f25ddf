package retryjoin

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/fault"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/standing"
)

// rig is a running Loop and its fake Pool. An address refuses until it is given a contact.
type rig struct {
	t       *testing.T
	loop    *Loop
	changed notify.Signal
	ended   chan error

	mu         sync.Mutex
	standing   standing.Standing
	contacts   map[string]Contact
	dialTakes  time.Duration
	remembered []netip.AddrPort
	// calls holds the times of dials, by IP address, and of look-ups, by the source's name.
	calls             map[string][]time.Time
	dialling, busiest int
	discovered        atomic.Int32
	log               bytes.Buffer
}

func inRig(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, &rig{t: t, ended: make(chan error, 1), contacts: map[string]Contact{}, calls: map[string][]time.Time{}})
	})
}

func (r *rig) start(interval time.Duration, most int, sources ...*Source) {
	r.loop = NewLoop(LoopOptions{
		Pool: r, Sources: sources, Setting: "retry_join", Port: 8301, Interval: interval, Max: most,
		Discovered: func() { r.discovered.Add(1) }, Logger: hclog.New(&hclog.LoggerOptions{Output: &r.log, Mutex: &r.mu}),
	})
	go func() { r.ended <- r.loop.Run(r.t.Context()) }()
	synctest.Wait()
}

func (r *rig) with(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

func (r *rig) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) become(st standing.Standing) {
	r.with(func() { r.standing = st })
	r.changed.Fire()
	synctest.Wait()
}

func (r *rig) answer(ip string, c Contact) { r.with(func() { r.contacts[ip] = c }) }

// take returns the calls since it was last asked.
func (r *rig) take(name string) (times []time.Time) {
	r.with(func() { times, r.calls[name] = r.calls[name], nil })
	return times
}

func (r *rig) logged(text string) (n int) {
	r.with(func() { n = strings.Count(r.log.String(), text) })
	return n
}

func (r *rig) source(name string, answer answerFunc) *Source {
	return sourceAnswering(r.t, name, func(ctx context.Context) (Result, error) {
		r.with(func() { r.calls[name] = append(r.calls[name], time.Now()) })
		return answer(ctx)
	})
}

func giving(addrs ...string) answerFunc {
	return func(context.Context) (Result, error) { return Result{Addrs: addrs}, nil }
}

func (r *rig) want(state State, reason Reason) {
	r.t.Helper()
	if s := r.loop.Status(); s.State != state || Diagnose(s).Reason != reason {
		r.t.Errorf("got %s and %+v, want %s and %q", s.State, Diagnose(s), state, reason)
	}
}

func (r *rig) Join(ctx context.Context, addr netip.AddrPort, onlyCluster string) Contact {
	ip := addr.Addr().String()
	r.mu.Lock()
	r.calls[ip+onlyCluster] = append(r.calls[ip+onlyCluster], time.Now())
	r.dialling++
	r.busiest = max(r.busiest, r.dialling)
	c, known := r.contacts[ip]
	takes := r.dialTakes
	r.mu.Unlock()
	notify.Sleep(ctx, takes, nil)
	r.with(func() { r.dialling-- })
	if !known {
		c.Fault = fault.New(fault.Refused, "%s refused", addr)
	}
	return c
}

func (r *rig) Alive(name string) bool { return name != "" }

func (r *rig) Standing() (st standing.Standing) {
	r.with(func() { st = r.standing })
	return st
}

func (r *rig) Changed() <-chan struct{} { return r.changed.C() }

func (r *rig) Remembered() ([]netip.AddrPort, string) { return r.remembered, " in old" }

func joinedAs(server bool) standing.Standing {
	return standing.Standing{Phase: standing.Joined, Server: server, ServersAlive: 3, Others: 3}
}

// checkPauses checks that the pauses double from first to limit, within the jitter, and are not all alike there.
func checkPauses(t *testing.T, times []time.Time, first, limit time.Duration) {
	t.Helper()
	capped := map[time.Duration]bool{}
	for i, want := 1, first; i < len(times); i, want = i+1, min(2*want, limit) {
		pause := times[i].Sub(times[i-1])
		if pause < want*8/10 || pause > min(want*12/10, limit) {
			t.Errorf("pause %d is %s, want about %s", i, pause, want)
		}
		if want == limit {
			capped[pause] = true
		}
	}
	if len(capped) < 3 {
		t.Errorf("the pauses at the limit are %v", capped)
	}
}

func TestLoopKeepsTwoClocks(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.start(30*time.Second, 0, r.source("cloud", giving("127.0.0.2")))
		r.pass(5 * time.Minute)
		checkPauses(t, r.take("cloud"), 250*time.Millisecond, 30*time.Second)
		dials := r.take("127.0.0.2")
		checkPauses(t, dials, 100*time.Millisecond, 2*time.Second)
		r.want(StateSearching, ReasonRefused)
		if s := r.loop.Status(); s.NextAttemptIn < 0 || s.NextAttemptIn > 2*time.Second || s.Attempts < len(dials)-1 || s.LastError == "" {
			t.Errorf("after %d dials: %+v", len(dials), s)
		}
	})
}

func TestLoopBacksAwayWhenThrottled(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		throttled := func(after time.Duration) answerFunc {
			return func(context.Context) (Result, error) {
				return Result{}, &Error{Reason: ReasonThrottled, RetryAfter: after, Err: errors.New("slow down")}
			}
		}
		r.start(30*time.Second, 0, r.source("quiet", throttled(0)), r.source("told", throttled(time.Minute)), r.source("absurd", throttled(time.Hour)))
		r.pass(11 * time.Minute)
		r.want(StateSearching, ReasonThrottled)
		for name, bounds := range map[string][2]time.Duration{
			"quiet": {1600 * time.Millisecond, 2400 * time.Millisecond}, "told": {time.Minute, time.Minute}, "absurd": {maxRetryAfter, maxRetryAfter},
		} {
			if times := r.take(name); times[1].Sub(times[0]) < bounds[0] || times[1].Sub(times[0]) > bounds[1] {
				t.Errorf("%s was first left alone for %s", name, times[1].Sub(times[0]))
			}
		}
	})
}

func TestLoopIsHeldUpByNoSource(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		hung := r.source("hung", func(context.Context) (Result, error) {
			<-t.Context().Done()
			return Result{}, nil
		})
		r.start(time.Second, 0, hung, r.source("panics", func(context.Context) (Result, error) { panic("oops") }), r.source("good", giving("127.0.0.2")))
		if len(r.take("127.0.0.2")) == 0 || r.discovered.Load() != 0 {
			t.Errorf("at the start, the good address was not dialled, or discovery ended (%d)", r.discovered.Load())
		}
		r.pass(time.Minute)
		if hangs, panics := len(r.take("hung")), len(r.take("panics")); hangs != 1 || panics < 50 || r.discovered.Load() != 1 {
			t.Errorf("%d calls hung, %d panicked, and discovery ended %d times", hangs, panics, r.discovered.Load())
		}
		r.want(StateSearching, ReasonRefused)
	})
}

func TestLoopKeepsDiallingWhileItsSourceIsDown(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		began := time.Now()
		r.start(time.Second, 0, r.source("cloud", func(ctx context.Context) (Result, error) {
			if time.Since(began) > 0 {
				return Result{}, errors.New("down")
			}
			return giving("127.0.0.2")(ctx)
		}))
		r.pass(time.Minute)
		r.want(StateSearching, ReasonSourceFailed)
		if n := len(r.take("127.0.0.2")); n < 50 {
			t.Errorf("%d dials", n)
		}
	})
}

func TestLoopOfAJoinedClientRestsUntilTheServersAreGone(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.remembered = []netip.AddrPort{netip.MustParseAddrPort("127.0.0.9:8301")}
		r.start(30*time.Second, 0, r.source("cloud", giving("127.0.0.2")))
		r.pass(time.Hour)
		r.become(joinedAs(false))
		r.pass(time.Minute)
		for _, name := range []string{"cloud", "127.0.0.2", "127.0.0.9 in old"} {
			r.take(name)
		}
		r.pass(time.Hour)
		r.want(StateJoined, "")
		if n := len(r.take("cloud")) + len(r.take("127.0.0.2")) + len(r.take("127.0.0.9 in old")); n != 0 {
			t.Errorf("a joined client made %d calls", n)
		}

		r.become(standing.Standing{})
		r.pass(time.Second)
		r.want(StateSearching, ReasonRefused)
		if lookups, old := len(r.take("cloud")), len(r.take("127.0.0.9 in old")); lookups < 3 || old == 0 {
			t.Errorf("a second after losing its servers: %d look-ups, and %d dials of where they were", lookups, old)
		}
	})
}

func TestLoopOfAJoinedClientRechecksWhenAServerArrives(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.standing = joinedAs(false)
		r.start(30*time.Second, 0, r.source("cloud", giving("127.0.0.2")))
		r.pass(time.Hour)
		r.answer("127.0.0.2", Contact{Name: "s4"})
		r.become(standing.Standing{Phase: standing.Joined, ServersAlive: 4, Others: 4})
		r.pass(time.Second)
		if line := r.loop.Status().Stats()["source_1"]; !strings.HasSuffix(line, "127.0.0.2:8301 ok") || len(r.take("cloud")) != 1 {
			t.Errorf("source_1 = %s", line)
		}
	})
}

func TestLoopOfAJoinedServerLooksEveryFewMinutes(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.standing = joinedAs(true)
		r.answer("127.0.0.2", Contact{Name: "s2"})
		r.start(30*time.Second, 0, r.source("cloud", giving("127.0.0.2", "127.0.0.3")))
		r.pass(time.Hour)
		if lookups, members := len(r.take("cloud")), len(r.take("127.0.0.2")); lookups < 15 || lookups > 21 || members != 1 {
			t.Errorf("in an hour: %d look-ups, and %d dials of a member", lookups, members)
		}
		r.want(StateJoined, "")
		r.answer("127.0.0.3", Contact{Fault: fault.New(fault.OtherCluster, "another")})
		r.pass(joinedDialPause)
		r.want(StateJoined, ReasonOtherCluster)
		r.answer("127.0.0.3", Contact{Name: "s3"})
		r.pass(joinedDialPause)
		r.want(StateJoined, "")
	})
}

func TestLoopGivesUpNoSoonerThanRetryMaxAllows(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.start(10*time.Second, 3, r.source("cloud", giving("127.0.0.2")))
		r.pass(30*time.Second - 1)
		r.want(StateSearching, ReasonRefused)
		r.pass(statusPause)
		r.want(StateFailed, ReasonRefused)
		if err := <-r.ended; err == nil || !strings.Contains(err.Error(), "after 30s") {
			t.Errorf("Run returned %v", err)
		}
	})
}

func TestLoopDoesNotGiveUp(t *testing.T) {
	for name, prepare := range map[string]func(*rig, *Source){
		"when retry_max is huge": func(r *rig, s *Source) { r.start(30*time.Second, math.MaxInt32, s) },
		"once it has joined": func(r *rig, s *Source) {
			r.start(time.Second, 1, s)
			r.become(joinedAs(false))
			r.become(standing.Standing{})
		},
		"on sources that a reload has only just given": func(r *rig, s *Source) {
			r.start(time.Minute, 2)
			r.pass(time.Hour)
			r.loop.Reload([]*Source{s}, time.Minute)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, func(_ *testing.T, r *rig) {
				prepare(r, r.source("cloud", giving("127.0.0.2")))
				r.pass(time.Minute)
				r.want(StateSearching, ReasonRefused)
			})
		})
	}
}

func TestLoopReload(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		cancelled := make(chan struct{})
		slow := r.source("slow", func(ctx context.Context) (Result, error) {
			<-ctx.Done()
			close(cancelled)
			return Result{}, ctx.Err()
		})
		wide := []string{"127.0.0.2", "127.0.0.3"}
		good, mixed := r.source("good", giving("127.0.0.2")), r.source("mixed", func(context.Context) (Result, error) { return Result{Addrs: wide}, nil })
		r.answer("127.0.0.2", Contact{Name: "s2"})
		r.answer("127.0.0.3", Contact{Fault: fault.New(fault.WrongDatacenter, "west")})
		r.standing = joinedAs(false)
		r.start(time.Minute, 0, slow, good, mixed)
		r.pass(time.Second)
		r.want(StateJoined, ReasonWrongDatacenter)

		wide = wide[:1]
		r.loop.Reload([]*Source{good, mixed, r.source("new", giving("127.0.0.4"))}, time.Minute)
		synctest.Wait()
		r.want(StateJoined, "")
		if got := []int{len(r.take("good")), len(r.take("mixed")), len(r.take("new")), len(r.take("127.0.0.4"))}; !slices.Equal(got, []int{1, 2, 1, 1}) {
			t.Errorf("the calls are %v", got)
		}
		select {
		case <-cancelled:
		default:
			t.Error("the look-up of a removed source still runs")
		}
	})
}

func TestLoopLogsEachChangeOnce(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.start(time.Second, 0, r.source("cloud", giving("127.0.0.2")))
		r.pass(50 * time.Second)
		r.answer("127.0.0.2", Contact{Fault: fault.New(fault.KeyMismatch, "keys\nforged line")})
		r.pass(time.Hour)
		r.answer("127.0.0.2", Contact{Name: "s2"})
		r.become(joinedAs(false))
		r.pass(time.Hour)
		// The reminders come after 1, 3, 7, 15, 30 and 45 minutes; joining changes the state before the redial clears the reason.
		got := []int{r.logged("reason=refused"), r.logged("state=searching reason=key_mismatch"), r.logged("cleared: was=key_mismatch"), r.logged("\nforged"), r.logged("joined: servers_alive")}
		if !slices.Equal(got, []int{1, 7, 1, 0, 1}) {
			t.Errorf("the counts are %v in:\n%s", got, &r.log)
		}
		if events := r.loop.Timeline(); len(events) > 5 || events[len(events)-1].State != StateJoined {
			t.Errorf("the timeline is %+v", events)
		}
	})
}

func TestLoopBoundsItsWorkOnALongList(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		var addrs []string
		for i := range 1000 {
			addrs = append(addrs, fmt.Sprintf("127.1.%d.%d", i/250, i%250+1))
			r.answer(addrs[i], Contact{Name: addrs[i]})
		}
		r.dialTakes = 10 * time.Millisecond
		r.start(time.Minute, 0, r.source("everyone", giving(addrs...)))
		r.pass(20 * time.Second)
		for _, addr := range addrs {
			if n := len(r.take(addr)); n != 1 {
				t.Fatalf("the member at %s was dialled %d times", addr, n)
			}
		}
		if line := r.loop.Status().Stats()["source_1"]; r.busiest != maxDials || len(line) > 500 {
			t.Errorf("%d dials ran at once, and source_1 = %s", r.busiest, line)
		}
	})
}

func BenchmarkStepWith10000Addresses(b *testing.B) {
	l := NewLoop(LoopOptions{Pool: &rig{}, Sources: []*Source{newSource()}, Interval: time.Minute, Discovered: func() {}, Logger: hclog.NewNullLogger()})
	s, later := l.sources[0], time.Now().Add(time.Hour)
	for i := range 10_000 {
		s.found.Addrs = append(s.found.Addrs, netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 1, byte(i >> 8), byte(i)}), 8301))
	}
	s.lookups, s.next, l.dials.next = 1, later, later
	l.refresh()
	for b.Loop() {
		if _, err := l.step(b.Context()); err != nil {
			b.Fatal(err)
		}
	}
}
