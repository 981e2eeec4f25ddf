package migratecmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/internal/consuldata"
	"example.com/muster/internal/model"
)

// holdRounds allows for a machine whose checks keep changing.
const holdRounds = 3

// mirror keeps each cluster's nodes in the other's catalog.
type mirror struct {
	*mover
	source consulCatalog
}

func (m *mover) newMirror() *mirror {
	return &mirror{mover: m, source: consulCatalog{consul: m.consul}}
}

// catalogs reads Muster's after Consul's, so that a machine that moves in between is in both and not in neither.
func (m *mirror) catalogs(ctx context.Context) (consul, muster catalog, settled bool, err error) {
	migration, err := m.current(ctx)
	if err == nil {
		consul, settled, err = m.source.read(ctx, &consuldata.Report{})
	}
	if err == nil {
		err = m.checkSource(ctx, migration)
	}
	if err != nil {
		// The instances may be another cluster's.
		m.source = consulCatalog{consul: m.consul}
		return nil, nil, false, err
	}
	muster, err = m.musterCatalog(ctx)
	return consul, muster, settled, err
}

// apply goes on after a failure, so that one entry that a cluster refuses does not freeze the others.
func (m *mirror) apply(ctx context.Context, plan mirrorPlan) error {
	var failed error
	_ = inSteps(plan.toMuster, stepEdits, func(run []model.MirrorEdit) error {
		_, err := m.step(ctx, model.MigrationStep{Mirror: run})
		failed = cmp.Or(failed, err)
		return nil
	})
	return cmp.Or(failed, m.editConsul(ctx, plan.toConsul))
}

func (m *mover) editConsul(ctx context.Context, edits []model.MirrorEdit) (failed error) {
	for _, e := range edits {
		var err error
		if e.Register != nil {
			_, err = put[bool](ctx, m.consul, "/v1/catalog/register", nil, e.Register)
		} else {
			_, err = put[bool](ctx, m.consul, "/v1/catalog/deregister", nil, e.Deregister)
		}
		if _, answered := errors.AsType[*apiclient.StatusError](err); err != nil && !answered {
			return err
		}
		failed = cmp.Or(failed, err)
	}
	return failed
}

func (m *mover) hold(ctx context.Context, out io.Writer, node string, until time.Time) error {
	if _, err := m.attach(ctx); err != nil {
		return err
	}
	mirror, name := m.newMirror(), fold(node)
	for range holdRounds {
		consul, muster, _, err := mirror.catalogs(ctx)
		switch c := consul.own(name); {
		case err != nil:
			return err
		case alive(muster.own(name)):
			return fmt.Errorf("a node named %q is alive in Muster already", node)
		case !hasLiveAgent(c):
			return fmt.Errorf("no agent named %q is alive in Consul; 'consul members' lists them", node)
		case consul.own(name+inConsulSuffix) != nil:
			return fmt.Errorf("the name %q, which its mirror needs, is taken in Consul", node+inConsulSuffix)
		}
		plan := planMirrors(consul, muster, map[string]time.Time{name: until}, time.Now())
		if len(plan.toConsul)+len(plan.toMuster) == 0 {
			break
		}
		if err := mirror.apply(ctx, plan); err != nil {
			return err
		}
	}
	fmt.Fprintf(out, "The services of %s stay in both catalogs until %s. Stop Consul there, and start Muster.\n", node, until.Format(time.TimeOnly))
	return nil
}

// clearConsul removes the mirrors from Consul's catalog.
func (m *mover) clearConsul(ctx context.Context) (int, error) {
	nodes, _, err := get[[]model.Node](ctx, m.consul, "/v1/catalog/nodes")
	if err != nil {
		return 0, err
	}
	var edits []model.MirrorEdit
	for _, n := range nodes {
		if n.IsMirror(false) && strings.HasSuffix(n.Node, inConsulSuffix) {
			edits = append(edits, model.MirrorEdit{Deregister: &model.DeregisterRequest{Node: n.Node}})
		}
	}
	return len(edits), m.editConsul(ctx, edits)
}
