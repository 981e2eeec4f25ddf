package migratecmd

import (
	"context"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"example.com/muster/internal/consuldata"
	"example.com/muster/internal/model"
)

// catalogReaders is how many services are read from Consul at once.
const catalogReaders = 8

// catalog holds nodes by their names in lower case.
type catalog map[string]*model.WholeNode

func fold(name string) string { return strings.ToLower(name) }

func (m *mover) musterCatalog(ctx context.Context) (catalog, error) {
	nodes, _, err := get[[]*model.WholeNode](ctx, m.muster, migrationPath+"/catalog")
	all := catalog{}
	for _, n := range nodes {
		all[fold(n.Node.Node)] = n
	}
	return all, err
}

type consulInstance struct {
	Node    struct{ Node string }
	Service *consuldata.Service
}

// consulCatalog reads Consul's catalog, which no one request gives. It remembers the instances until their index moves.
type consulCatalog struct {
	consul    side
	index     uint64
	instances []consulInstance
	checks    []*model.HealthCheck
}

// read never shows a service healthier than it was. A check that went while the instances were being read is kept,
// since its service may have gone with it; settled is then false, and the next read drops it.
func (c *consulCatalog) read(ctx context.Context, report *consuldata.Report) (_ catalog, settled bool, err error) {
	names, index, err := get[map[string][]string](ctx, c.consul, "/v1/catalog/services")
	if err == nil && index != c.index {
		if c.checks, _, err = get[[]*model.HealthCheck](ctx, c.consul, "/v1/health/state/any"); err == nil {
			err = c.readInstances(ctx, names, index)
		}
	}
	if err != nil {
		return nil, false, err
	}
	checks, _, err := get[[]*model.HealthCheck](ctx, c.consul, "/v1/health/state/any")
	if err != nil {
		return nil, false, err
	}
	// Nodes come last, so that one that has left is seen to be gone, and not to be alive with nothing on it.
	nodes, _, err := get[[]model.Node](ctx, c.consul, "/v1/catalog/nodes")
	if err != nil {
		return nil, false, err
	}
	vanished := missingChecks(c.checks, checks)
	c.checks = checks
	return assemble(nodes, c.instances, slices.Concat(checks, vanished), report), len(vanished) == 0, nil
}

func (c *consulCatalog) readInstances(ctx context.Context, names map[string][]string, index uint64) error {
	var mu sync.Mutex
	var all []consulInstance
	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(catalogReaders)
	// Names that differ only in case are one service to a look-up.
	asked := map[string]bool{model.ConsulServiceName: true}
	for name := range names {
		if asked[fold(name)] {
			continue
		}
		asked[fold(name)] = true
		readers.Go(func() error {
			found, _, err := get[[]consulInstance](ctx, c.consul, "/v1/health/service/"+name)
			mu.Lock()
			defer mu.Unlock()
			all = append(all, found...)
			return err
		})
	}
	err := readers.Wait()
	if err == nil {
		c.instances, c.index = all, index
	}
	return err
}

func missingChecks(before, after []*model.HealthCheck) []*model.HealthCheck {
	present := map[[2]string]bool{}
	for _, c := range after {
		present[[2]string{c.Node, c.CheckID}] = true
	}
	return slices.DeleteFunc(slices.Clone(before), func(c *model.HealthCheck) bool { return present[[2]string{c.Node, c.CheckID}] })
}

func assemble(nodes []model.Node, instances []consulInstance, checks []*model.HealthCheck, report *consuldata.Report) catalog {
	all := catalog{}
	for _, n := range nodes {
		all[fold(n.Node)] = &model.WholeNode{Node: n}
	}
	for _, in := range instances {
		switch n := all[fold(in.Node.Node)]; {
		case n == nil || in.Service == nil:
		case in.Service.InMesh():
			report.Leave(consuldata.MeshServices, in.Service.Service)
		default:
			n.Services = append(n.Services, &in.Service.NodeService)
		}
	}
	for _, c := range checks {
		if n := all[fold(c.Node)]; n != nil {
			n.Checks = append(n.Checks, c)
		}
	}
	for _, n := range all {
		consuldata.DropOrphans(n)
	}
	return all
}
