// Package agent is a whole Muster node as an embeddable value: it wires the parts together, starts
// and stops them in order, and reloads them.
//
// It is meant for outside programs: [Start] runs a node inside one.
package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/memberlist"

	"example.com/muster/agent/config"
	"example.com/muster/agent/dnsapi"
	"example.com/muster/agent/internal/auditlog"
	"example.com/muster/agent/internal/autocert"
	"example.com/muster/agent/internal/autoconfig"
	"example.com/muster/agent/internal/events"
	"example.com/muster/agent/internal/httpguard"
	"example.com/muster/agent/internal/logging"
	"example.com/muster/agent/internal/telemetry"
	"example.com/muster/agent/internal/tokens"
	"example.com/muster/agent/local"
	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/watch"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/datadir"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/rpc"
	"example.com/muster/internal/standing"
	"example.com/muster/internal/tlsconf"
	"example.com/muster/internal/transport"
	"example.com/muster/server"
)

// Options configure an Agent. Only Config is required.
type Options struct {
	Config *config.Config
	// Warnings are those that came with Config. They are logged.
	Warnings []config.Warning
	// Providers reads the join strings that arrive through the API.
	Providers retryjoin.Registry
	// Load reads the config again, for Reload.
	Load func() (*config.Config, []config.Warning, error)
	// LogOutput is the console.
	LogOutput io.Writer
}

// node is a server or a client. Nothing above it needs to know which.
type node interface {
	rpc.Caller
	Standing() standing.Standing
	Troubles() []fault.Fault
	Changed() <-chan struct{}
	LAN() *gossip.Pool
	Conns() *transport.Pool
	Leave(ctx context.Context) error
	Close() error
}

// Agent is a running node.
type Agent struct {
	opts Options
	// config is as at the start, with the addresses from metadata filled in; latest is as last loaded.
	config *config.Config
	latest atomic.Pointer[config.Config]
	nodeID string

	log     *logging.Logger
	metrics *telemetry.Registry
	dir     *datadir.Dir
	tls     *tlsconf.Configurator
	tokens  *tokens.Store
	// keyring is the LAN pool's, which follows rotations. It is nil without encrypt.
	keyring *memberlist.Keyring
	// lanKeys and wanKeys are set where the cluster gives the keys, and attester and grantedACL with auto_config.
	lanKeys, wanKeys *gossip.GrantedKeys
	attester         *autoconfig.Client
	grantedACL       atomic.Pointer[calls.AttestACL]

	node node
	// server is nil on a client, and autocert without auto_encrypt.
	server   *server.Server
	autocert *autocert.Manager
	rpc      *limitedCaller
	// wan is nil where there is no WAN pool.
	lan, wan *joiner

	local   *local.State
	events  *events.Log
	watches *watch.Set
	guard   *httpguard.Guard
	// dns is nil with no DNS port, and audit unless it is enabled.
	dns   atomic.Pointer[dnsapi.Server]
	audit atomic.Pointer[auditlog.Log]

	// member ends when the agent stops acting as a member, which is before it stops answering.
	member *group
	// closers undo Start, last first.
	closers []func() error

	reloading sync.Mutex
	reloads   reloads
	leave     func() error
	close     func() error
	// life ends, with the cause, when the agent should be closed.
	life context.Context
	end  context.CancelCauseFunc
}

// Start brings a node up and returns while it looks for its cluster. ctx bounds the start only.
// A start that fails releases what it opened.
func Start(ctx context.Context, opts Options) (*Agent, error) {
	a := &Agent{opts: opts, config: opts.Config}
	a.latest.Store(opts.Config)
	a.life, a.end = context.WithCancelCause(context.Background())
	a.member = newGroup(a.end)
	a.leave, a.close = sync.OnceValue(a.leaveCluster), sync.OnceValue(a.releaseInTime)
	for _, step := range []func(context.Context) error{
		a.noteInputs, a.openLog, a.openDataDir, a.resolveAdvertise, a.loadCredentials, a.startNode, a.startLocal, a.startJoiners, a.startListeners,
		a.startSinks, a.startAutoReload,
	} {
		if err := step(ctx); err != nil {
			return nil, errors.Join(err, a.Close())
		}
	}
	a.announce()
	if err := a.join(ctx); err != nil {
		return nil, errors.Join(err, a.Close())
	}
	return a, nil
}

func (a *Agent) onClose(f func() error) { a.closers = append(a.closers, f) }

// Done is closed when the agent has left, or cannot go on. Close it then.
func (a *Agent) Done() <-chan struct{} { return a.life.Done() }

// Err says why the agent cannot go on. It is nil while it runs, and after a leave or a Close.
func (a *Agent) Err() error {
	if err := context.Cause(a.life); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// Config returns the settings as last loaded. Those that need a restart may differ from what is in force.
func (a *Agent) Config() *config.Config { return a.latest.Load() }

// Leave tells the cluster that this node is going for good, and then closes Done. A server also leaves raft.
func (a *Agent) Leave() error { return a.leave() }

func (a *Agent) leaveCluster() error {
	defer a.end(nil)
	a.log.Info("leaving the cluster")
	// Or the node would join, and register itself, again.
	a.member.stop()
	if !a.config.Leave.RejoinAfter {
		for _, j := range a.joiners() {
			j.memory.erase()
		}
	}
	return a.node.Leave(a.life)
}

// Close stops the node without leaving. When it returns nil, the ports and the data directory are free.
func (a *Agent) Close() error { return a.close() }

// stopGrace is what a stop may take beyond the time for draining calls.
const stopGrace = 20 * time.Second

// releaseInTime does not wait for ever on a disk that has stalled. What is left ends when the disk answers.
func (a *Agent) releaseInTime() error {
	released, limit := make(chan error, 1), 2*a.config.Leave.DrainTime+stopGrace
	go func() { released <- a.release() }()
	select {
	case err := <-released:
		return err
	case <-time.After(limit):
		a.end(nil)
		return fmt.Errorf("the agent did not stop within %v; the disk under %s may have stalled", limit, a.config.DataDir)
	}
}

func (a *Agent) release() (err error) {
	a.member.stop()
	for _, undo := range slices.Backward(a.closers) {
		err = errors.Join(err, undo())
	}
	a.end(nil)
	return err
}

// group is a set of loops that stop together. One that fails is fatal to the agent.
type group struct {
	ctx    context.Context
	cancel context.CancelFunc
	wg     sync.WaitGroup
	fail   func(error)
}

func newGroup(fail func(error)) *group {
	g := &group{fail: fail}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	return g
}

func (g *group) run(loop func(context.Context) error) {
	g.wg.Go(func() {
		if err := loop(g.ctx); err != nil && g.ctx.Err() == nil {
			g.fail(err)
		}
	})
}

func (g *group) stop() {
	g.cancel()
	g.wg.Wait()
}
