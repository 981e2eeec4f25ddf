//go:build unix

package sim

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/datadir"
	"example.com/muster/internal/model"
	"example.com/muster/internal/notify"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/endpoint"
	"example.com/muster/server/internal/consensus"
	"example.com/muster/server/internal/raftstore"
	"example.com/muster/server/internal/replica"
	"example.com/muster/server/state"
)

const mostHosts = 5

// limits are tiny, so that a short run rotates, compacts and snapshots many times.
var limits = raftstore.Limits{Segment: 4 << 10, Log: 12 << 10, Brief: 512}

// dice is a seeded source that goroutines may share.
type dice struct {
	mu  sync.Mutex
	rng *rand.Rand
}

func newDice(seed, stream uint64) *dice { return &dice{rng: rand.New(rand.NewPCG(seed, stream))} }

func (d *dice) n(n int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.rng.IntN(n)
}

func (d *dice) oneIn(n int) bool { return d.n(n) == 0 }

func (d *dice) between(least, most time.Duration) time.Duration {
	return least + time.Duration(d.n(int(most-least)+1))
}

func pick[T any](d *dice, from ...T) T { return from[d.n(len(from))] }

// world is one cluster. plan decides the faults, and dice all that happens by chance along the way.
type world struct {
	plan, dice *dice
	without    consensus.Guard
	tuning     consensus.Tuning
	limits     raftstore.Limits
	latency    time.Duration
	// jitter is the most by which each packet is delayed besides.
	jitter atomic.Int64
	// wildClocks says that rates differ by more than default reads allow.
	wildClocks bool
	// beforeUpgrade makes an old image look as release 0.1.0 would have left it.
	beforeUpgrade bool
	// keepsDead turns cleanup_dead_servers off.
	keepsDead bool
	log       hclog.Logger

	hosts      []*host
	netChanged notify.Signal
	history    history
	began      time.Time
	wg         sync.WaitGroup

	mu       sync.Mutex
	story    []string
	failures []string
}

// host is a machine.
type host struct {
	index   int
	name    string
	expect  int
	rate    float64
	volume  *volume
	process atomic.Pointer[process]
	// dark says that it has no power. muted keeps clients away from it.
	dark, muted atomic.Bool
	skew        atomic.Int64
	// cut counts the faults that drop its packets to each other host, and refuses those that reject that host's connections.
	cut, refuses [mostHosts]atomic.Int32
}

// process is one run of a server.
type process struct {
	world   *world
	host    *host
	view    *view
	state   *state.Store
	began   time.Time
	replica *replica.Replica
	calls   *dispatch.Dispatcher

	close     func() error
	listening atomic.Bool
	paused    atomic.Int32
	life      context.Context
	die       context.CancelFunc

	mu    sync.Mutex
	conns []*conn
}

func (p *process) dead() bool { return p.life.Err() != nil }

// awake waits while the process is paused. Most of its timers run on, which a real pause would hold back.
func (p *process) awake() {
	for p.paused.Load() > 0 && !p.dead() {
		if changed := p.world.netChanged.C(); p.paused.Load() > 0 {
			notify.Sleep(p.life, time.Hour, changed)
		}
	}
}

func (p *process) note(c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns = append(p.conns, c)
}

// reset breaks the connections that others have made to the process.
func (p *process) reset(from *host) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.conns {
		if c.peer.host == from {
			// A reset comes from the firewall, so no cut holds it back.
			_ = c.Close()
			c.in.close()
		}
	}
}

func newWorld(seed uint64, servers int, without consensus.Guard, logs io.Writer) *world {
	plan := newDice(seed, 1)
	w := &world{
		plan: plan, dice: newDice(seed, 2), without: without, limits: limits, began: time.Now(), wildClocks: plan.oneIn(5), log: hclog.NewNullLogger(),
		latency: pick(plan, 200*time.Microsecond, 2*time.Millisecond, 15*time.Millisecond),
		tuning: consensus.Tuning{
			Multiplier: pick(plan, 1, 2, 2), SnapshotInterval: time.Second,
			SnapshotThreshold: pick[uint64](plan, 16, 1<<20), TrailingLogs: pick[uint64](plan, 0, 4, 1<<20),
		},
	}
	// The rest are as if the operator had set the multiplier.
	w.tuning.Adaptive = w.tuning.Multiplier == 2 && seed%8 != 0
	if logs != nil {
		w.log = hclog.New(&hclog.LoggerOptions{Output: logs, Level: hclog.Info, TimeFormat: "04:05.000"})
	}
	for i := range servers {
		h := &host{index: i, name: fmt.Sprint("s", i), expect: servers, rate: pick(plan, 0.92, 1, 1.08), volume: newVolume(w.dice)}
		never := w.newProcess(h)
		never.die()
		h.process.Store(never)
		w.hosts = append(w.hosts, h)
	}
	if w.wildClocks {
		w.hosts[0].rate = 0.4
	}
	return w
}

func (w *world) newProcess(h *host) *process {
	p := &process{world: w, host: h, state: state.New(), began: time.Now()}
	p.view = &view{process: p}
	p.life, p.die = context.WithCancel(context.Background())
	return p
}

func (w *world) tell(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	w.log.Info("=== " + text)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.story = append(w.story, fmt.Sprintf("%8.3f %s", time.Since(w.began).Seconds(), text))
}

func (w *world) fail(format string, args ...any) {
	w.tell("FAILED: "+format, args...)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.failures = append(w.failures, fmt.Sprintf(format, args...))
}

func (w *world) failed() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.failures) > 0
}

// cluster adds to a replica what the pipeline needs.
type cluster struct{ *replica.Replica }

func (cluster) ToDatacenter(context.Context, *rpc.Request) (*rpc.Response, error) {
	return nil, errNoRoute
}

// start runs a server on the host, unless one runs. As under a supervisor, one that cannot start is tried again.
func (w *world) start(h *host) {
	old, p := h.process.Load(), w.newProcess(h)
	if !old.dead() || !h.process.CompareAndSwap(old, p) {
		return
	}
	h.dark.Store(false)
	w.netChanged.Fire()
	w.wg.Go(func() {
		for !p.dead() && !w.run(p) {
			notify.Sleep(p.life, time.Second, nil)
		}
	})
}

func (w *world) run(p *process) (started bool) {
	h := p.host
	r, err := replica.Open(replica.Options{
		Dir: datadir.On(mount{h.volume, p}, "/data"), State: p.state, Peers: p.view, Name: h.name, Expect: h.expect, Mend: true,
		Tuning: w.tuning, Limits: w.limits, Logger: w.log.Named(h.name), Lead: func(ctx context.Context) { <-ctx.Done() },
		Autopilot: model.AutopilotConfig{
			CleanupDeadServers: !w.keepsDead, MinQuorum: uint(len(w.hosts)), MaxTrailingLogs: 250,
			LastContactThreshold: model.Duration(time.Second), ServerStabilizationTime: model.Duration(time.Second),
		},
		Fail:  func(err error) { w.fail("%s gave up: %v", h.name, err) },
		Trial: consensus.Trial{Rate: h.rate, Awake: p.awake, Without: w.without, Skew: func() time.Duration { return time.Duration(h.skew.Load()) }},
	})
	if err != nil {
		w.log.Named(h.name).Error("cannot start", "error", err)
		return false
	}
	p.replica, p.close = r, closeOnce(r)
	p.calls = dispatch.New(dispatch.Options{Datacenter: "dc1", Store: p.state, Cluster: cluster{r}, Hold: 2 * time.Second})
	r.Register(p.calls)
	endpoint.RegisterKV(p.calls, endpoint.KVOptions{})
	endpoint.RegisterCatalog(p.calls, endpoint.CatalogOptions{Datacenter: "dc1"})
	endpoint.RegisterSessions(p.calls, endpoint.SessionOptions{Renew: func(string) bool { return true }})
	p.listening.Store(true)
	p.view.Announce(r.ID(), r.Cluster())
	p.view.refresh()
	r.Start()
	r.Discovered()
	p.view.gossip()
	_ = p.close()
	return true
}

// closeOnce leaves the second caller free, since virtual time stands still for one that waits on a sync.Once.
func closeOnce(r *replica.Replica) func() error {
	var closed atomic.Bool
	return func() error {
		if closed.Swap(true) {
			return nil
		}
		return r.Close()
	}
}

// kill ends the host's process at once.
func (w *world) kill(h *host) {
	h.process.Load().die()
	w.netChanged.Fire()
}

// running returns the host's process, or nil.
func (h *host) running() *process {
	if p := h.process.Load(); !p.dead() && p.listening.Load() {
		return p
	}
	return nil
}

// leader returns the host that leads in the highest term, or nil.
func (w *world) leader() (leader *host) {
	var term uint64
	for _, h := range w.hosts {
		if p := h.running(); p != nil && p.replica.Leading() && p.replica.Term() > term {
			leader, term = h, p.replica.Term()
		}
	}
	return leader
}

// await polls until done returns nil, and fails the run if that takes longer than limit.
func (w *world) await(limit time.Duration, done func() error) bool {
	for began := time.Now(); !w.failed(); time.Sleep(100 * time.Millisecond) {
		err := done()
		if err == nil {
			return true
		}
		if time.Since(began) > limit {
			w.fail("after %v: %v", limit, err)
		}
	}
	return false
}

// whole returns nil once every server votes, follows the one leader, and reports no problem.
func (w *world) whole() error {
	leader := w.leader()
	var problems []string
	for _, h := range w.hosts {
		p := h.running()
		if p == nil {
			return errors.New(h.name + " does not run")
		}
		if leader == nil {
			problems = append(problems, "no leader")
		} else if l := leader.process.Load().replica; p.replica.Raft() == nil || p.replica.Leader() != l.ID() || !slices.Contains(p.replica.Voters(), p.replica.ID()) ||
			len(p.replica.Servers()) != len(w.hosts) || p.replica.End().Index+20 < l.End().Index || p.replica.End().Term != l.End().Term {
			problems = append(problems, fmt.Sprintf("%s is not in step (at %v, with %d servers)", h.name, p.replica.End(), len(p.replica.Servers())))
		}
		for _, f := range p.replica.Troubles() {
			if !f.Code.IsWarning() {
				problems = append(problems, f.Detail)
			}
		}
	}
	if len(problems) > 0 {
		return errors.New("the cluster is not whole: " + strings.Join(slices.Compact(problems), "; "))
	}
	return nil
}

// settle waits until the cluster has been whole for long enough that a survey would have said otherwise.
func (w *world) settle() bool {
	var since time.Time
	return w.await(90*time.Second, func() error {
		if err := w.whole(); err != nil {
			since = time.Time{}
			return err
		}
		if since.IsZero() {
			since = time.Now()
		}
		if time.Since(since) < 1200*time.Millisecond {
			return errors.New("the cluster does not stay whole")
		}
		return nil
	})
}
