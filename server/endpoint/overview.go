package endpoint

import (
	"maps"
	"slices"
	"sort"
	"strings"

	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/server/dispatch"
	"example.com/muster/server/state"
)

// RegisterOverview adds the summary of services and the list of locks.
func RegisterOverview(d *dispatch.Dispatcher, o KVOptions) {
	coversCatalog := func(rpc.None) []acl.Need { return []acl.Need{readTree(acl.Node, ""), readTree(acl.Service, "")} }
	dispatch.List(d, calls.HealthSummary, dispatch.Filtered[rpc.None](), dispatch.Sharing[rpc.None, model.ServiceSummary]{Covers: coversCatalog}, healthSummary)

	coversLocks := func(prefix string) []acl.Need {
		return []acl.Need{readTree(acl.Key, prefix), readTree(acl.Session, "")}
	}
	dispatch.List(d, calls.KVLocks, dispatch.Check(o.mayList), dispatch.Sharing[string, model.Lock]{Covers: coversLocks}, kvLocks)
}

// serviceTally gathers the instances of one service.
type serviceTally struct {
	model.ServiceSummary
	names, tags map[string]bool
}

// healthSummary shows the names and tags that Catalog.Services would, and counts the instances that Health.Service would give.
func healthSummary(c *dispatch.Context, _ rpc.None) ([]model.ServiceSummary, uint64, error) {
	c.Visit(instanceRows * state.CountAllInstances(c.View))
	instances, index := state.AllHealth(c.View)
	tallies := map[string]*serviceTally{}
	for name, in := range instances {
		c.Visit(len(in.Checks) + len(in.Service.Tags))
		if !seesService(c, in.Service.Service) {
			continue
		}
		t := tallies[name]
		if t == nil {
			t = &serviceTally{names: map[string]bool{}, tags: map[string]bool{}}
			tallies[name] = t
		}
		t.names[in.Service.Service] = true
		for _, tag := range in.Service.Tags {
			t.tags[tag] = true
		}
		if seesNode(c, in.Node.Node) {
			t.count(in.Checks)
		}
	}
	summaries := make([]model.ServiceSummary, 0, len(tallies))
	for _, name := range slices.Sorted(maps.Keys(tallies)) {
		t := tallies[name]
		names := slices.Sorted(maps.Keys(t.names))
		t.Name, t.OtherNames, t.Tags = names[0], names[1:], append([]string{}, slices.Sorted(maps.Keys(t.tags))...)
		summaries = append(summaries, t.ServiceSummary)
	}
	return summaries, index, nil
}

func (t *serviceTally) count(checks []*model.HealthCheck) {
	switch t.Instances++; {
	case belowFloor(checks, calls.NotCritical, nil):
		t.Critical++
	case belowFloor(checks, calls.OnlyPassing, nil):
		t.Warning++
	default:
		t.Passing++
	}
}

func kvLocks(c *dispatch.Context, prefix string) ([]model.Lock, uint64, error) {
	held, index := state.HeldKeys(c.View)
	locks := []model.Lock{}
	for e := range held {
		if c.Visit(1); !strings.HasPrefix(e.Key, prefix) || !c.Sees(acl.Read(acl.Key, e.Key)) {
			continue
		}
		lock := model.Lock{Key: e.Key, Session: e.Session}
		// A session never changes, and its end changes its keys, so it need not be watched.
		if s := state.SessionByID(c.View.Untracked(), e.Session); s != nil && c.Sees(acl.Read(acl.Session, s.Node)) {
			lock.SessionName, lock.Node = s.Name, s.Node
		}
		locks = append(locks, lock)
	}
	sort.Slice(locks, func(i, j int) bool { return locks[i].Key < locks[j].Key })
	return locks, index, nil
}
