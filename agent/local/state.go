// Package local holds this node's services and checks, runs the checks, and
// keeps the catalog in step with them.
//
// The agent calls New with the data directory, NewCatalog and the config, runs
// Run until it stops (and ends it before leaving the cluster, or the node would
// register itself again), and calls Reload with each new config. It calls Resync
// when a server becomes reachable, a leader is elected or a token changes.
//
// It is not meant for outside programs, which get it as a part of package agent.
package local

import (
	"context"
	"crypto/tls"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/agent/checks"
	"example.com/muster/internal/datadir"
	"example.com/muster/internal/model"
	"example.com/muster/internal/notify"
)

// Options are fixed for the life of a State. Only the functions may be nil.
type Options struct {
	NodeID     string
	NodeName   string
	Datacenter string
	Address    string

	Dir     *datadir.Dir
	Catalog Catalog
	Logger  hclog.Logger

	// Tokens returns the agent's current ACL tokens.
	Tokens func() Tokens
	// ClusterSize returns the number of LAN members, which paces anti-entropy.
	ClusterSize func() int
	// CheckTLS is set for enable_agent_tls_for_checks. See checks.Options.
	CheckTLS func() *tls.Config
}

// Tokens are the agent's ACL tokens that syncing uses.
type Tokens struct {
	// Agent reads this node's entries and writes the node itself.
	Agent string
	// Default stands in wherever another token is empty.
	Default string
	// ConfigFile is acl.tokens.config_file_service_registration.
	ConfigFile string
}

// Config is what a reload can change. The State keeps its maps and slices.
type Config struct {
	Services        []model.ServiceDefinition
	Checks          []model.CheckDefinition
	NodeMeta        map[string]string
	TaggedAddresses map[string]string

	EnableScriptChecks      bool
	EnableLocalScriptChecks bool
	// CheckUpdateInterval is the longest that a change of output alone waits to
	// be synced. Zero syncs each at once.
	CheckUpdateInterval time.Duration
	CheckOutputMaxSize  int
	// DiscardCheckOutput keeps output out of the catalog.
	DiscardCheckOutput bool
}

// State is this node's services and checks. It is safe for concurrent use.
// The values it returns are shared and must not be modified.
type State struct {
	opts  Options
	log   hclog.Logger
	store store

	// edit serialises changes, disk writes included, so that readers and check
	// results never wait for the disk. Changing config or the maps below takes
	// both locks, so holding either is enough to read them.
	edit sync.Mutex
	mu   sync.Mutex

	config   Config
	services map[string]*service
	checks   map[string]*check
	// owned indexes checks by service ID; "" holds the node's own.
	owned map[string]map[string]*check
	// aliases holds the checks that mirror something on this node.
	aliases map[string]*check

	// The rest is guarded by mu.

	// removed has the token of each entry that may still be in the catalog.
	removed map[key]string
	// unsettled has the entries that may differ from the catalog's, so that a sync need not compare the others.
	// It is nil when any may.
	unsettled       map[key]bool
	servicesChanged notify.Signal
	running         context.Context // nil outside Run
	workers         sync.WaitGroup
	progress        progress

	changed notify.Bell
	resync  notify.Bell
}

type service struct {
	def        *model.ServiceDefinition // without its checks
	fromConfig bool

	// Guarded by mu.
	entry *model.NodeService // replaced, never modified
	// ownTags is set while the catalog has yet to get newly registered tags,
	// which enable_tag_override must not undo.
	ownTags bool
}

type check struct {
	def        *model.CheckDefinition
	fromConfig bool

	// Guarded by mu.
	entry *model.HealthCheck // replaced, never modified
	// unproven is set from the agent's start until the first result. Until then
	// the catalog's state stands, so a restart takes no service out of rotation.
	unproven      bool
	criticalSince time.Time
	beat          checks.Heartbeat
	savedBeat     checks.Heartbeat
	cancel        context.CancelFunc // nil unless the check is running
	expiry        *time.Timer
	reaper        *time.Timer
}

// key names a service, a check or, when zero, the node.
type key struct{ serviceID, checkID string }

// New restores what was registered through the API and adds the config to it.
// It fails only for a fault in the config; damaged files are logged and skipped.
func New(opts Options, config Config) (*State, error) {
	s := &State{
		opts:     opts,
		log:      opts.Logger,
		store:    store{dir: opts.Dir, log: opts.Logger, damaged: map[string]bool{}},
		services: map[string]*service{},
		checks:   map[string]*check{},
		owned:    map[string]map[string]*check{},
		aliases:  map[string]*check{},
		removed:  map[key]string{},
		changed:  notify.NewBell(),
		resync:   notify.NewBell(),
	}
	if err := s.restore(config); err != nil {
		return nil, err
	}
	return s, nil
}

// Run runs the checks and syncs the catalog until ctx ends. It returns nil
// once every check has stopped and the TTL states are on disk.
func (s *State) Run(ctx context.Context) error {
	s.mu.Lock()
	if s.running != nil {
		s.mu.Unlock()
		return errors.New("local: Run was called twice")
	}
	s.running = ctx
	for _, c := range s.checks {
		s.start(c)
	}
	s.refreshAliases()
	s.mu.Unlock()

	newSyncer(s).run(ctx)

	s.edit.Lock()
	s.mu.Lock()
	s.running = nil
	for _, c := range s.checks {
		c.stop()
	}
	s.mu.Unlock()
	for _, c := range s.checks {
		s.saveHeartbeat(c)
	}
	s.edit.Unlock()
	s.workers.Wait()
	return nil
}

// Resync asks for a full comparison with the catalog. It does not block.
func (s *State) Resync() { s.resync.Ring() }

// NodeName returns the name of this node.
func (s *State) NodeName() string { return s.opts.NodeName }

// OwnToken returns the token to store with a registration made with the given
// one. The default token is not stored, so that replacing it takes effect.
func (s *State) OwnToken(token string) string {
	if token == s.tokens().Default {
		return ""
	}
	return token
}

// NodeMeta returns the node's metadata.
func (s *State) NodeMeta() map[string]string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.config.NodeMeta
}

// Services returns the services by ID, in a new map.
func (s *State) Services() map[string]*model.NodeService {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := make(map[string]*model.NodeService, len(s.services))
	for id, svc := range s.services {
		all[id] = svc.entry
	}
	return all
}

// Service returns a service, or nil, and a channel that is closed when it may have changed.
func (s *State) Service(id string) (*model.NodeService, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if svc := s.services[id]; svc != nil {
		return svc.entry, s.servicesChanged.C()
	}
	return nil, s.servicesChanged.C()
}

// Checks returns the checks by ID, in a new map.
func (s *State) Checks() map[string]*model.HealthCheck {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := make(map[string]*model.HealthCheck, len(s.checks))
	for id, c := range s.checks {
		all[id] = c.entry
	}
	return all
}

// ServiceChecks returns the checks that decide a service's health, which are
// its own and the node's, in order of ID.
func (s *State) ServiceChecks(id string) []*model.HealthCheck {
	s.mu.Lock()
	defer s.mu.Unlock()
	var all []*model.HealthCheck
	for _, owner := range slices.Compact([]string{"", id}) {
		for c := range maps.Values(s.owned[owner]) {
			all = append(all, c.entry)
		}
	}
	slices.SortFunc(all, func(a, b *model.HealthCheck) int { return strings.Compare(a.CheckID, b.CheckID) })
	return all
}

func (s *State) tokens() Tokens {
	if s.opts.Tokens == nil {
		return Tokens{}
	}
	return s.opts.Tokens()
}
