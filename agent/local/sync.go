package local

import (
	"cmp"
	"context"
	"errors"
	"math/bits"
	"math/rand/v2"
	"time"

	"example.com/muster/agent/checks"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
)

const (
	// antiEntropyInterval holds up to 128 nodes, and is added again each time
	// the cluster doubles.
	antiEntropyInterval = time.Minute
	minRetry            = 250 * time.Millisecond
	maxRetry            = 15 * time.Second
	callTimeout         = 30 * time.Second
	// resyncSpacing is the servers' time per node when all resync together.
	resyncSpacing = 5 * time.Millisecond
)

// ErrRefused marks an error from a Catalog that concerns one request alone,
// such as a denied token. Other errors are taken for an outage.
var ErrRefused = errors.New("refused by the servers")

// Catalog is the servers' side of a sync. NewCatalog returns the real one.
type Catalog interface {
	checks.Catalog
	Register(ctx context.Context, token string, req *model.RegisterRequest) error
	Deregister(ctx context.Context, token string, req *model.DeregisterRequest) error
}

// syncer writes the difference between the State and what it knows the catalog
// to hold. After any failure it reads the catalog again, since a write that
// timed out may still have been applied.
type syncer struct {
	state *State

	node     *model.Node
	services map[string]*model.NodeService
	checks   map[string]*model.HealthCheck
	// checksOf indexes checks by service ID.
	checksOf map[string]map[string]bool
	// sent holds the entries that this run of the agent has written.
	sent map[key]bool
	// outputDue is when each check's output may next be written for its own sake.
	outputDue map[string]time.Time
	// refused holds the requests that are not to be repeated before the next full sync.
	refused map[key]write
	// complaints holds the last refusal logged for each entry.
	complaints map[key]string
}

func newSyncer(s *State) *syncer {
	return &syncer{
		state:      s,
		services:   map[string]*model.NodeService{},
		checks:     map[string]*model.HealthCheck{},
		checksOf:   map[string]map[string]bool{},
		sent:       map[key]bool{},
		outputDue:  map[string]time.Time{},
		refused:    map[key]write{},
		complaints: map[key]string{},
	}
}

func (y *syncer) run(ctx context.Context) {
	log := y.state.log
	nextFull := time.Now()
	var nextOutput time.Time
	var outage error
	retry := minRetry
	for {
		wake, changed := nextFull, y.state.changed
		if outage != nil {
			changed = nil // back off; the full sync picks changes up
		} else if !nextOutput.IsZero() {
			wake = earlier(wake, nextOutput)
		}
		select {
		case <-ctx.Done():
			return
		case <-y.state.resync:
			nextFull = earlier(nextFull, time.Now().Add(rand.N(min(time.Duration(y.clusterSize())*resyncSpacing, antiEntropyInterval))))
			retry = minRetry
			continue
		case <-changed:
		case <-time.After(time.Until(wake)):
		}

		full := !time.Now().Before(nextFull)
		refusedBefore := len(y.refused)
		var err error
		y.state.beginPass()
		if full {
			err = y.read(ctx)
		}
		// Servers that are too busy for the comparison can still take the changes.
		postponed := rpc.Shed(err) && outage == nil && y.node != nil
		if postponed {
			err = nil
		}
		if err == nil {
			nextOutput, err = y.push(ctx)
		}
		y.state.endPass(err)
		if ctx.Err() != nil {
			return
		}
		interval := fullSyncInterval(y.clusterSize())
		switch {
		case err != nil:
			// Waiting for the cluster to form is normal, and the join loop explains it.
			if outage == nil && y.node != nil {
				log.Warn("cannot sync with the catalog; will keep trying", "error", err)
			} else {
				log.Debug("cannot sync with the catalog", "error", err)
			}
			retry = min(retry, maxRetry*(interval/antiEntropyInterval))
			nextFull = time.Now().Add(jitter(retry))
			retry *= 2
		case postponed:
			nextFull = time.Now().Add(jitter(maxRetry))
		case full && len(y.refused) > 0:
			nextFull = time.Now().Add(jitter(retry))
			retry = min(2*retry, interval)
		case full:
			nextFull, retry = time.Now().Add(jitter(interval)), minRetry
		case len(y.refused) > refusedBefore:
			// Perhaps someone changed the catalog behind this agent's back.
			nextFull = earlier(nextFull, time.Now().Add(jitter(retry)))
		}
		if err == nil && outage != nil {
			log.Info("synced with the catalog")
		}
		outage = err
	}
}

func (y *syncer) clusterSize() int {
	if size := y.state.opts.ClusterSize; size != nil {
		return max(size(), 1)
	}
	return 1
}

func fullSyncInterval(nodes int) time.Duration {
	return antiEntropyInterval * time.Duration(1+bits.Len(uint((nodes-1)/128)))
}

// jitter returns between three quarters of d and d.
func jitter(d time.Duration) time.Duration { return d - rand.N(d/4+1) }

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

// read replaces the syncer's picture of the catalog.
func (y *syncer) read(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	defer y.state.asking()()
	opts, token := y.state.opts, y.state.tokens().forNode()
	clear(y.refused)
	node, err := opts.Catalog.NodeServices(ctx, token, opts.NodeName)
	var found []*model.HealthCheck
	if err == nil {
		found, _, err = opts.Catalog.NodeChecks(ctx, token, opts.NodeName, 0)
	}
	// Without a working agent token, services that have their own can still be written.
	if err != nil && !errors.Is(err, ErrRefused) {
		return err
	}
	y.node = nil
	clear(y.services)
	clear(y.checks)
	clear(y.checksOf)
	if node != nil {
		y.node = node.Node
		for id, svc := range node.Services {
			y.services[id] = svc
		}
	}
	for _, c := range found {
		y.setCheck(c.CheckID, c)
	}
	y.adoptTags()
	return nil
}

// push writes what differs, and returns when held-back output is next due.
func (y *syncer) push(ctx context.Context) (time.Time, error) {
	writes, nextOutput := y.plan(y.state.tokens())
	for _, w := range writes {
		if last, ok := y.refused[w.key]; ok && last.repeatedBy(w) {
			continue
		}
		err := y.send(ctx, w)
		switch {
		case err == nil:
			y.wrote(w)
			delete(y.refused, w.key)
			delete(y.complaints, w.key)
		case errors.Is(err, ErrRefused) && w.register == nil && !y.sees(w.key):
			// The servers also refuse to remove what is already gone. If the entry is
			// only hidden, a full sync finds it once the agent's token can read it.
			y.state.log.Debug("a removal was refused, and the catalog does not show the entry", "error", err)
			y.wrote(w)
		case errors.Is(err, ErrRefused):
			y.refused[w.key] = w
			y.complain(w.key, err)
		default:
			return time.Time{}, err
		}
	}
	return nextOutput, nil
}

func (y *syncer) sees(k key) bool {
	return y.services[k.serviceID] != nil || y.checks[k.checkID] != nil
}

func (y *syncer) send(ctx context.Context, w write) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	defer y.state.asking()()
	opts := y.state.opts
	if w.register != nil {
		return opts.Catalog.Register(ctx, w.token, w.register)
	}
	req := &model.DeregisterRequest{Datacenter: opts.Datacenter, Node: opts.NodeName, ServiceID: w.key.serviceID, CheckID: w.key.checkID}
	err := opts.Catalog.Deregister(ctx, w.token, req)
	// A workload's token is often revoked as the workload ends.
	if agent := y.state.tokens().forNode(); errors.Is(err, ErrRefused) && agent != w.token {
		err = opts.Catalog.Deregister(ctx, agent, req)
	}
	return err
}

func (y *syncer) complain(k key, err error) {
	if y.complaints[k] == err.Error() {
		return
	}
	y.complaints[k] = err.Error()
	switch log := y.state.log; {
	case k.serviceID != "":
		log.Warn("cannot sync a service; with ACLs, its token needs service write", "service", k.serviceID, "error", err)
	case k.checkID != "":
		log.Warn("cannot sync a check; with ACLs, its token needs write on its service or node", "check", k.checkID, "error", err)
	default:
		log.Warn("cannot sync this node; with ACLs, acl.tokens.agent needs node write", "error", err)
	}
}

func (t Tokens) forNode() string { return cmp.Or(t.Agent, t.Default) }

// forEntry never lends the agent's own token to what came through the API.
func (t Tokens) forEntry(own string, fromConfig bool) string {
	if fromConfig {
		return cmp.Or(own, t.ConfigFile, t.Default, t.Agent)
	}
	return cmp.Or(own, t.Default)
}
