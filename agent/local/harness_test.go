package local

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/internal/datadir"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

// fakeCatalog holds one node's entries, whatever node is asked for.
type fakeCatalog struct {
	mu       sync.Mutex
	node     *model.Node
	services map[string]*model.NodeService
	checks   map[string]*model.HealthCheck
	// log has a line for each write, and calls counts attempts of every kind.
	log   []string
	calls int
	// fail decides the error for a call; lose applies writes but reports an outage.
	fail func(token string) error
	lose bool
	// busy refuses the read with which a full sync begins.
	busy bool
	// refuseRemoval, if set, is told of each removal, which then fails.
	refuseRemoval func(token string)
}

var errOutage = errors.New("no leader")

func (f *fakeCatalog) begin(token string) error {
	f.calls++
	if f.fail != nil {
		return f.fail(token)
	}
	return nil
}

func (f *fakeCatalog) end(token string, parts ...string) error {
	if token != "" {
		parts = append(parts, "by "+token)
	}
	f.log = append(f.log, strings.Join(parts, " "))
	if f.lose {
		return errOutage
	}
	return nil
}

func (f *fakeCatalog) Register(_ context.Context, token string, req *model.RegisterRequest) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.begin(token); err != nil {
		return err
	}
	var parts []string
	for _, c := range req.Checks {
		if c.ServiceID != "" && f.services[c.ServiceID] == nil && req.Service == nil {
			return fmt.Errorf("%w: no such service", ErrRefused)
		}
		f.checks[c.CheckID] = c
		parts = append(parts, c.CheckID+"="+c.Status)
	}
	if req.Service != nil {
		f.services[req.Service.ID] = req.Service
		parts = append(parts, "+"+req.Service.ID)
	}
	if f.node == nil || !req.SkipNodeUpdate {
		f.node = &model.Node{ID: req.ID, Address: req.Address, Meta: req.NodeMeta, TaggedAddresses: req.TaggedAddresses}
	}
	if !req.SkipNodeUpdate {
		parts = append(parts, "node")
	}
	slices.Sort(parts)
	return f.end(token, parts...)
}

func (f *fakeCatalog) Deregister(_ context.Context, token string, req *model.DeregisterRequest) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.begin(token); err != nil {
		return err
	}
	if f.refuseRemoval != nil {
		f.refuseRemoval(token)
		return ErrRefused
	}
	if req.ServiceID == "" && req.CheckID == "" {
		panic("the agent deregistered its own node")
	}
	delete(f.services, req.ServiceID)
	maps.DeleteFunc(f.checks, func(id string, c *model.HealthCheck) bool {
		return id == req.CheckID || req.ServiceID != "" && c.ServiceID == req.ServiceID
	})
	return f.end(token, "-"+req.ServiceID+req.CheckID)
}

func (f *fakeCatalog) NodeServices(_ context.Context, token, _ string) (*model.NodeServices, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.busy {
		return nil, rpc.Errorf(rpc.RateLimited, "overloaded")
	}
	if err := f.begin(token); err != nil || f.node == nil {
		return nil, err
	}
	return &model.NodeServices{Node: f.node, Services: maps.Clone(f.services)}, nil
}

func (f *fakeCatalog) NodeChecks(ctx context.Context, token, _ string, minIndex uint64) ([]*model.HealthCheck, uint64, error) {
	if minIndex > 0 {
		select {
		case <-ctx.Done():
		case <-time.After(time.Second):
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Collect(maps.Values(f.checks)), 1, f.begin(token)
}

// node is a State in a synctest bubble, with its disk and its catalog.
type node struct {
	*State
	t       *testing.T
	opts    Options
	catalog *fakeCatalog
	stop    func()
}

func newNode(t *testing.T) *node {
	catalog := &fakeCatalog{services: map[string]*model.NodeService{}, checks: map[string]*model.HealthCheck{}}
	n := &node{t: t, catalog: catalog, stop: func() {}, opts: Options{
		NodeID: "id", NodeName: "n1", Address: "127.0.0.1", Dir: datadir.Memory(), Catalog: catalog, Logger: hclog.NewNullLogger(),
	}}
	t.Cleanup(func() { n.stop() })
	return n
}

// withNode runs test on a node that has finished its first sync.
func withNode(t *testing.T, config Config, test func(*testing.T, *node)) {
	synctest.Test(t, func(t *testing.T) {
		n := newNode(t)
		n.boot(config)
		n.writes()
		test(t, n)
	})
}

// boot starts the node, or restarts it.
func (n *node) boot(config Config) {
	n.t.Helper()
	n.stop()
	state, err := New(n.opts, config)
	n.must(err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { _ = state.Run(ctx) })
	n.State, n.stop = state, func() { cancel(); running.Wait() }
	synctest.Wait()
}

func (n *node) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
	synctest.Wait()
}

func anyone(string) error { return nil }

func parse[T any](text string) *T {
	v := new(T)
	if err := json.Unmarshal([]byte(text), v); err != nil {
		panic(err)
	}
	return v
}

func services(texts ...string) (defs []model.ServiceDefinition) {
	for _, text := range texts {
		defs = append(defs, *parse[model.ServiceDefinition](text))
	}
	return defs
}

func (n *node) addService(text string) {
	n.t.Helper()
	n.must(n.AddService(parse[model.ServiceDefinition](text), false, anyone))
}

func (n *node) addCheck(text string) {
	n.t.Helper()
	n.must(n.AddCheck(parse[model.CheckDefinition](text), anyone))
}

func (n *node) beat(id, status, output string) {
	n.t.Helper()
	n.must(n.UpdateTTL(id, status, output, anyone))
}

// pass advances the bubble's clock.
func (n *node) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (n *node) remote(edit func(*fakeCatalog)) {
	n.catalog.mu.Lock()
	defer n.catalog.mu.Unlock()
	edit(n.catalog)
}

// writes returns the catalog's writes since the last call.
func (n *node) writes() (log []string) {
	synctest.Wait()
	n.remote(func(f *fakeCatalog) { log, f.log = f.log, nil })
	return log
}

func (n *node) wantWrites(want ...string) {
	n.t.Helper()
	if got := n.writes(); !slices.Equal(got, want) {
		n.t.Errorf("writes are %q, want %q", got, want)
	}
}

func summary(services map[string]*model.NodeService, checks map[string]*model.HealthCheck) string {
	parts := slices.Sorted(maps.Keys(services))
	for _, id := range slices.Sorted(maps.Keys(checks)) {
		parts = append(parts, id+"="+checks[id].Status)
	}
	return strings.Join(parts, " ")
}

// want checks the node's entries, and that the catalog has the same.
func (n *node) want(want string) {
	n.t.Helper()
	synctest.Wait()
	var remote string
	n.remote(func(f *fakeCatalog) { remote = summary(f.services, f.checks) })
	if got := summary(n.Services(), n.Checks()); got != want || remote != want {
		n.t.Errorf("\nnode:    %s\ncatalog: %s\nwant:    %s", got, remote, want)
	}
}
