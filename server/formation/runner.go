package formation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/hashicorp/go-uuid"

	"example.com/muster/internal/notify"
)

const (
	tickInterval = 50 * time.Millisecond
	callTimeout  = maxProbeTicks * tickInterval
)

// ErrStopped is returned by calls to a Runner whose Run has returned.
var ErrStopped = errors.New("the server is shutting down")

// Store keeps a State across crashes.
type Store interface {
	// Load returns the zero State if none was ever saved.
	Load() (State, error)
	// Save returns nil only once the state is on disk.
	Save(State) error
}

// Sender carries a request to another server's HandlePledge. It is called
// concurrently, and must return when ctx ends.
type Sender interface {
	Pledge(ctx context.Context, to ServerID, req Request) (Answer, error)
}

// SenderFunc makes a Sender of a function.
type SenderFunc func(ctx context.Context, to ServerID, req Request) (Answer, error)

// Pledge calls f.
func (f SenderFunc) Pledge(ctx context.Context, to ServerID, req Request) (Answer, error) {
	return f(ctx, to, req)
}

// Options configure a Runner. Logger may be left out, and Claim if there is no Witness.
type Options struct {
	Config
	Store  Store
	Sender Sender
	// Commit is called once in each Run, as soon as the server has a cluster:
	// on forming, on adoption, and on every restart after either. It should
	// bootstrap raft with plan.Members unless raft has state (an adopted server
	// gets no members), start raft, and publish plan.ID as the cluster ID.
	// founder asks for an election at once; the other members have normally
	// returned from their Commit by then. An error ends Run.
	Commit func(plan Plan, founder bool) error
	// Claim takes the witness for a plan, in a bounded time.
	Claim  func(ctx context.Context, planID string) error
	Logger hclog.Logger
}

// Runner drives a Machine with a disk, a network and a clock. Its methods are
// safe for concurrent use.
type Runner struct {
	opts    Options
	view    atomic.Pointer[View] // not yet given to the machine
	status  atomic.Pointer[Status]
	wake    notify.Bell
	changed notify.Bell
	formed  chan struct{} // closed when Commit has returned nil
	stopped chan struct{}

	mu      notify.Mutex // held across saves, so nothing unsaved is ever seen
	machine *Machine
	unsaved *State
	outbox  []Request
	commit  *Commit
	claim   string
}

// NewRunner loads the saved state. Status is valid at once.
func NewRunner(opts Options) (*Runner, error) {
	if opts.Logger == nil {
		opts.Logger = hclog.NewNullLogger()
	}
	saved, err := opts.Store.Load()
	if err != nil {
		return nil, err
	}
	machine, err := NewMachine(opts.Config, saved, randomID)
	if err != nil {
		return nil, err
	}
	r := &Runner{
		opts: opts, machine: machine,
		wake: notify.NewBell(), changed: notify.NewBell(),
		formed: make(chan struct{}), stopped: make(chan struct{}),
	}
	r.status.Store(new(machine.Status()))
	return r, nil
}

func randomID() string {
	id, _ := uuid.GenerateUUID() // crypto/rand does not fail
	return id
}

// Run works until ctx ends, and then returns nil. It goes on after the commit,
// at no cost, because other members may still need to hear of it. Call it once.
func (r *Runner) Run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	var calls sync.WaitGroup
	defer func() {
		r.mu.Lock() // a save under way must end before the caller closes the store
		close(r.stopped)
		r.mu.Unlock()
		cancel()
		calls.Wait()
	}()

	var tick <-chan time.Time
	for ticked := false; ; {
		work, idle := r.collect(ticked)
		for _, req := range work.Send {
			calls.Go(func() { r.call(ctx, req) })
		}
		if work.Claim != "" {
			calls.Go(func() { r.runClaim(ctx, work.Claim) })
		}
		if work.Commit != nil {
			if err := r.runCommit(*work.Commit); err != nil {
				return err
			}
		}
		if tick == nil && !idle {
			tick = time.After(tickInterval)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-r.wake:
			ticked = false
		case <-tick:
			tick, ticked = nil, true
		}
	}
}

// SetView replaces the view. It never blocks.
func (r *Runner) SetView(v View) {
	v.Servers = slices.Clone(v.Servers)
	r.view.Store(&v)
	r.wake.Ring()
}

// HandlePledge serves the Pledge RPC. The answer is on disk when it returns.
func (r *Runner) HandlePledge(req Request) (answer Answer, err error) {
	if stepErr := r.step(func(m *Machine) { answer, err = m.HandlePledge(req) }); stepErr != nil {
		return Answer{}, stepErr
	}
	if answer.Verdict == Committed && req.From == req.Plan.Proposer {
		// The founder takes this answer as its cue to start the election.
		_ = r.awaitFormed()
	}
	return answer, err
}

// Adopt serves a leader's call to a late server. It returns nil once the
// cluster ID is on disk and Commit has returned, and may be repeated.
func (r *Runner) Adopt(clusterID string) (err error) {
	if stepErr := r.step(func(m *Machine) { err = m.Adopt(clusterID) }); stepErr != nil {
		return stepErr
	}
	if err != nil {
		return err
	}
	return r.awaitFormed()
}

// ForceLeft declares that a server is gone for good. It matters only while
// this server is pledged to a plan that names it. It may write to disk.
func (r *Runner) ForceLeft(id ServerID) {
	_ = r.step(func(m *Machine) { m.ForceLeft(id) }) // a failed save is retried
}

// ForceLeftName is ForceLeft for the awaited member with the given node name.
// Gossip forgets a server's ID when a wiped replacement takes its name.
func (r *Runner) ForceLeftName(name string) {
	for _, w := range r.Status().WaitingFor {
		if w.Name == name {
			r.ForceLeft(w.ID)
		}
	}
}

// Status never blocks. The caller must not change its slices.
func (r *Runner) Status() Status { return *r.status.Load() }

// Changed receives a value after Status has changed. It serves one reader.
func (r *Runner) Changed() <-chan struct{} { return r.changed }

func (r *Runner) call(ctx context.Context, req Request) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	answer, err := r.opts.Sender.Pledge(ctx, req.To, req)
	if err == nil && (answer.From != req.To || answer.PlanID != req.Plan.ID) {
		err = ErrWrongServer
	}
	r.opts.Logger.Trace("pledge call", "kind", req.Kind, "to", req.To, "plan", req.Plan.ID, "verdict", answer.Verdict, "reason", answer.Reason, "error", err)
	_ = r.step(func(m *Machine) {
		if err != nil {
			m.HandleFailure(req, err)
		} else {
			m.HandleAnswer(answer)
		}
	})
}

func (r *Runner) runClaim(ctx context.Context, planID string) {
	err := r.opts.Claim(ctx, planID)
	r.opts.Logger.Trace("claim of the witness", "plan", planID, "error", err)
	_ = r.step(func(m *Machine) { m.HandleClaim(planID, err == nil) })
}

func (r *Runner) runCommit(c Commit) error {
	// cluster_id may have been set while a pledge was open.
	if err := r.opts.checkPin(c.Plan.ID); err != nil {
		return err
	}
	if err := r.opts.Commit(c.Plan, c.Founder); err != nil {
		return fmt.Errorf("cannot start as a server of cluster %s: %w", c.Plan.ID, err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	status := r.Status()
	status.Phase = PhaseFormed
	r.publish(status)
	close(r.formed)
	return nil
}

func (r *Runner) awaitFormed() error {
	select {
	case <-r.formed:
		return nil
	case <-r.stopped:
		return ErrStopped
	case <-time.After(callTimeout):
		return errors.New("this server has joined the cluster, but is still starting raft")
	}
}

// step gives the machine one input. Unless it returns nil, the input's result
// must not leave this server.
func (r *Runner) step(input func(*Machine)) error {
	defer r.wake.Ring()
	r.mu.Lock()
	defer r.mu.Unlock()
	if closed(r.stopped) {
		return ErrStopped
	}
	r.applyView()
	input(r.machine)
	return r.flush()
}

// collect hands Run the work whose state is safely on disk.
func (r *Runner) collect(ticked bool) (work Output, idle bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.applyView()
	if ticked {
		r.machine.Tick()
	}
	if r.flush() != nil {
		return work, false
	}
	work = Output{Send: r.outbox, Commit: r.commit, Claim: r.claim}
	r.outbox, r.commit, r.claim = nil, nil, ""
	return work, r.machine.Idle()
}

func (r *Runner) applyView() {
	if v := r.view.Swap(nil); v != nil {
		r.machine.SetView(*v)
	}
}

// flush saves what the machine asks for. While that fails the server is
// silent, which the protocol treats like a lost network.
func (r *Runner) flush() error {
	out := r.machine.Output()
	if out.Persist != nil {
		r.unsaved = out.Persist
	}
	if out.Commit != nil {
		r.commit = out.Commit
	}
	if out.Claim != "" {
		r.claim = out.Claim
	}
	if r.unsaved != nil {
		if err := r.opts.Store.Save(*r.unsaved); err != nil {
			status := r.Status()
			status.StoreError = err.Error()
			r.publish(status)
			return fmt.Errorf("cannot save the formation state: %w", err)
		}
		r.unsaved = nil
	}
	r.outbox = append(r.outbox, out.Send...)
	status := r.machine.Status()
	if closed(r.formed) {
		status.Phase = PhaseFormed
	}
	r.publish(status)
	return nil
}

func (r *Runner) publish(s Status) {
	old := r.status.Swap(&s)
	if s.StoreError != "" && old.StoreError == "" {
		r.opts.Logger.Error("cannot save the formation state; retrying", "error", s.StoreError)
	}
	if s.Phase != old.Phase {
		r.opts.Logger.Debug("formation moved on", "phase", s.Phase, "cluster_id", s.ClusterID)
	}
	if s.Phase != old.Phase || s.Alive != old.Alive || s.StoreError != old.StoreError ||
		!slices.Equal(s.WaitingFor, old.WaitingFor) || !slices.Equal(s.Mismatch, old.Mismatch) {
		r.changed.Ring()
	}
}

func closed(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
