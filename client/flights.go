package client

import (
	"context"
	"sync"
	"time"

	"example.com/muster/internal/notify"
	"example.com/muster/internal/rpc"
	"example.com/muster/internal/transport"
)

const (
	patrolPause = 50 * time.Millisecond
	// slowAfter is the number of rounds after which a call that should return at once is looked into.
	slowAfter = 3
	// While such a call waits for a leader that still answers, the servers are asked who leads every askEvery rounds.
	askEvery = 5
)

// need is what a call asks of its server.
type need struct {
	leader, blocking bool
	// patient is for a call that must not change servers for a moment's silence.
	patient bool
}

// flight is a call on its way that could as well be sent to another server.
type flight struct {
	need
	target transport.Target
	recall context.CancelCauseFunc
	rounds int
}

// flights takes calls back from a server that has fallen silent or been deposed. The server is told, and the
// call is then sent afresh, so no read is ever being worked on for it twice.
type flights struct {
	chooser *chooser
	// hurry has the servers pinged.
	hurry func()
	wake  notify.Bell

	mu               sync.Mutex
	prompt, blocking map[*flight]struct{}
	patrolling       bool
}

func newFlights(c *chooser, hurry func()) *flights {
	return &flights{chooser: c, hurry: hurry, wake: notify.NewBell(), prompt: map[*flight]struct{}{}, blocking: map[*flight]struct{}{}}
}

var errRecalled = rpc.Errorf(rpc.Interrupted, "the server fell silent or lost its leadership before it answered; a write may or may not have been applied")

// fly runs call with a context that ends with errRecalled if another server becomes the better bet.
func (fs *flights) fly(ctx context.Context, t transport.Target, n need, call func(context.Context) (*rpc.Response, error)) (_ *rpc.Response, recalled bool, _ error) {
	ctx, recall := context.WithCancelCause(ctx)
	defer recall(nil)
	f, set := &flight{need: n, target: t, recall: recall}, fs.prompt
	if n.blocking {
		set = fs.blocking
	}
	fs.mu.Lock()
	if set[f] = struct{}{}; !n.blocking && !fs.patrolling {
		fs.patrolling = true
		fs.wake.Ring()
	}
	fs.mu.Unlock()
	resp, err := call(ctx)
	fs.mu.Lock()
	delete(set, f)
	fs.mu.Unlock()
	return resp, err != nil && context.Cause(ctx) == errRecalled, err //nolint:errorlint // It is this very value or none.
}

// run patrols until ctx ends. It has no timer while only blocking reads are open.
func (fs *flights) run(ctx context.Context) {
	var due <-chan time.Time
	for round := 0; ; {
		select {
		case <-fs.wake:
		case <-due:
		case <-ctx.Done():
			return
		}
		if round++; fs.patrol(round%askEvery == 0) {
			due = time.After(patrolPause)
		}
	}
}

// patrol reports whether there are calls left to watch.
func (fs *flights) patrol(ask bool) bool {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	hurry := false
	for f := range fs.prompt {
		if f.rounds++; f.rounds > slowAfter && !fs.examine(f) && f.leader {
			hurry = hurry || ask || !fs.chooser.leads(f.target)
		}
	}
	if hurry {
		fs.hurry()
	}
	fs.patrolling = len(fs.prompt) > 0
	return fs.patrolling
}

// review is called when there is news of the servers.
func (fs *flights) review() {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for f := range fs.prompt {
		if f.rounds > slowAfter {
			fs.examine(f)
		}
	}
	for f := range fs.blocking {
		fs.examine(f)
	}
}

func (fs *flights) examine(f *flight) (recalled bool) {
	if recalled = fs.chooser.stuck(f.target, f.need); recalled {
		f.recall(errRecalled)
	}
	return recalled
}
